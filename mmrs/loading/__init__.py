"""From labelled images to batches: decoding, caching and augmentation."""
