"""`hf-han train` as a script, for `accelerate launch`. With no arguments it trains on a small bundled sample."""

import sys

from hf_han.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
