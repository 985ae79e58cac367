"""Which model a callable gets doesn't depend on the order of imports."""

import pytest

from tracer.semantics import catalogue
from tracer.semantics.per_trace import PerTrace, once_per_trace
from tracer.semantics.registry import models
from tracer.semantics.space import ReadSpace


def test_a_second_model_for_a_callable_is_refused():
    first = catalogue.model_of(len)

    def length(space: ReadSpace) -> None: ...

    with pytest.raises(ValueError, match="len.* has a model already"):
        models(len)(length)
    assert catalogue.model_of(len) is first is not None


def test_each_trace_has_its_own_state():
    class Space:
        def __init__(self):
            self.model_state = {}

    asked = PerTrace(list)

    @once_per_trace
    def double(space, number):
        asked.of(space).append(number)
        return 2 * number

    first, second = Space(), Space()
    assert [double(first, 1), double(first, 2), double(first, 1), double(second, 1)] == [2, 4, 2, 2]
    assert (asked.of(first), asked.of(second)) == ([1, 2], [1])
