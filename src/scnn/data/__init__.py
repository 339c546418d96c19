"""Footage and labels, from the user's files to training batches."""
