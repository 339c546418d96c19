"""The fast inference path and its timing."""
