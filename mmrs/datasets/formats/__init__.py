"""One module per label format. Each turns a folder into drafts, and knows nothing of the rest."""
