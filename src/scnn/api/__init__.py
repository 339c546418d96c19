"""Each command as a function. The command line only parses its arguments and prints what these return."""
