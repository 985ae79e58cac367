"""What a compilation gives when it can make no segment."""

from collections.abc import Sequence
from typing import NamedTuple

from tracer.events import Stack
from tracer.ir.guards.predicates import Guard


class Failure(NamedTuple):
    """A failed compilation. Calls that pass its guards would fail in the same way, so they run natively."""

    error: Exception
    """An AbortTrace, with its reason. Anything else is a bug of ours."""
    guards: Sequence[Guard] = ()
    stack: Stack = ()
