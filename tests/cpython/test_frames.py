import inspect
import sys
import traceback
from types import CellType

import pytest

from tracer.cpython import frames
from tracer.cpython.decode import decode
from tracer.cpython.instructions import Marker, Op


def program(callee, unset, cell):
    return 1 + callee(lambda: cell)


ROUTINE = decode(program.__code__)
PC = next(pc for pc, each in enumerate(ROUTINE.instructions) if each.op is Op.CALL)


def caller(*args, **kwargs):
    frame = sys._getframe(1)
    info = inspect.getframeinfo(frame)
    return info.filename, info.function, info.positions, frame.f_code.co_qualname, frame.f_globals is globals()


def test_a_stand_in_looks_like_the_frame():
    seen = []
    program(lambda _: seen.append(inspect.getframeinfo(sys._getframe(1)).positions) or 0, 0, 0)
    found = frames.stand_in(ROUTINE, PC, globals())(caller, (1,), {"a": 2})
    assert found == (__file__, "program", seen[0], "program", True)


def test_locals_are_exactly_the_bound_variables():
    slots = [1, Marker.UNBOUND, CellType(3)]
    assert frames.call_with_locals([(ROUTINE, PC, {}, slots)], lambda: dict(sys._getframe(1).f_locals), (), {}) == {
        "callee": 1,
        "cell": 3,
    }
    assert frames.call_with_locals([(ROUTINE, PC, {"g": 5}, slots)], eval, ("callee + cell + g",), {}) == 9


def test_an_added_traceback_entry_prints_like_the_real_one():
    with pytest.raises(TypeError) as real:
        program(None, 0, 0)
    error = TypeError()
    frames.add_traceback(error, ROUTINE, PC, globals())
    assert traceback.format_tb(error.__traceback__) == traceback.format_tb(real.tb)[-1:]


@pytest.mark.parametrize("args", [(), (1,), (1, 2, 3, 4)])
@pytest.mark.parametrize("kwargs", [{}, {"k": 1}, {"k": 1, "a": 2}, {"k": 1, "b": 2}])
@pytest.mark.parametrize(
    "function",
    [lambda a, /, b=5, *rest, k, j=6, **more: (a, b, k, j, rest, more), lambda a, b=1, *, k: (a, b, k), lambda: ()],
)
def test_arguments_bind_like_a_real_call(function, args, kwargs):
    def attempt(call):
        try:
            return call()
        except TypeError as error:
            return str(error)

    parts = function.__code__, function.__qualname__, function.__defaults__, function.__kwdefaults__
    assert attempt(lambda: frames.bind_arguments(*parts, args, kwargs)) == attempt(lambda: function(*args, **kwargs))


def test_messages_for_unbound_variables():
    def read_free():
        return late

    for read, message in (read_free, frames.unbound_free_message), (None, frames.unbound_local_message):
        with pytest.raises(NameError) as error:
            read() if read else late  # noqa: F821
        assert str(error.value) == message("late")
    late = 1


def test_a_generator_is_started_by_its_first_step():
    generator = (x for x in "a")
    assert not frames.generator_is_started(generator)
    next(generator)
    assert frames.generator_is_started(generator)
