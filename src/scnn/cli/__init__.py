"""The commands. Each module's docstring is its --help."""
