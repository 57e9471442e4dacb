"""What every reader of labels builds on: text, XML, shapes and raw labels."""
