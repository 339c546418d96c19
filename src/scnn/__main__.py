"""`python -m scnn` is the `scnn` command."""

from scnn.cli.main import main

if __name__ == "__main__":
    main()
