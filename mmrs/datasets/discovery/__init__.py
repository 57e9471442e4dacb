"""Finding a dataset's files, which of them belong together, and their format."""
