"""Results as tables and figures, from the run folders alone."""
