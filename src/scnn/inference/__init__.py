"""Using a trained detector: streams, writers and export."""
