"""Runs the `tracer` command from a checkout: `python cli.py explain train.py`."""

import sys

from tracer.cli import main

if __name__ == "__main__":
    sys.exit(main())
