"""A backbone, a task and a scheme as one detector, and that detector on disk."""
