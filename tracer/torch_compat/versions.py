"""The versions of torch whose private corners this package has been checked against."""

from __future__ import annotations

import functools
import re
import warnings

import torch

from tracer.errors import TracerWarning

OLDEST, NEWEST = (2, 10), (2, 14)
"""Installation asks for 2.11. The tests of Python 3.14 run on 2.10."""


@functools.cache
def warn_if_untested() -> None:
    """Once in a process."""
    version = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
    if not OLDEST <= version <= NEWEST:
        message = (
            f"tracer has not been tested with torch {torch.__version__}, and calls parts of torch that change between "
            f"versions. The newest that it knows is {NEWEST[0]}.{NEWEST[1]}. `verify=True` checks the compiled graphs."
        )
        warnings.warn(message, TracerWarning, stacklevel=4)
