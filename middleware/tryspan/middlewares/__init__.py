"""A file or a folder for each middleware. None imports another, and each works without the others."""
