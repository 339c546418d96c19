"""One reader for each way that a dataset lies on disk."""
