"""One module per label format. Each turns a folder into raw labels, and does no more."""
