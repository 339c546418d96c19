"""Each command as a function. The command line only parses its words and prints what these return."""
