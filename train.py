"""`python train.py ...` is `scnn train ...`."""

import sys

from scnn.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
