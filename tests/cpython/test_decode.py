import argparse
import dataclasses
import dis
import gc
import inspect
import opcode
import weakref

import pytest
import syntax_samples

from tracer.cpython import decode as decoding
from tracer.cpython.decode import Unsupported, decode
from tracer.cpython.flow import stack_shapes
from tracer.cpython.instructions import Op
from tracer.cpython.liveness import live_slots
from tracer.cpython.lowering import LOWERINGS, values

NOT_DECODED = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def function_codes(code):
    if code.co_flags & inspect.CO_OPTIMIZED and not code.co_flags & NOT_DECODED:
        yield code
    for constant in code.co_consts:
        if inspect.iscode(constant):
            yield from function_codes(constant)


def check_stack(code):
    routine = decode(code)
    shapes = stack_shapes(routine.instructions)
    for pc, shape in shapes.items():
        instruction = routine.instructions[pc]
        assert instruction.op is not Op.RETURN or len(shape) == 1, code
        assert instruction.handler is None or instruction.handler.depth <= len(shape), code
        assert code.co_code[instruction.offset] != dis.EXTENDED_ARG


@pytest.mark.parametrize("module", [argparse, dataclasses, inspect, syntax_samples], ids=lambda each: each.__name__)
def test_stacks_agree_wherever_paths_meet(module):
    codes = list(function_codes(compile(inspect.getsource(module), module.__file__, "exec")))
    assert len(codes) > 30
    for code in codes:
        check_stack(code)


def test_every_opcode_is_lowered():
    """But for those that no plain function or class body has, and those that the lowering of another consumes."""
    never_lowered = """CACHE EXTENDED_ARG RESERVED ENTER_EXECUTOR EXIT_INIT_CHECK INTERPRETER_EXIT
        ASYNC_GEN_WRAP BEFORE_ASYNC_WITH END_ASYNC_FOR GET_AITER GET_ANEXT GET_AWAITABLE
        IMPORT_STAR PRINT_EXPR SET_FUNCTION_ATTRIBUTE""".split()
    real = {name for name, number in dis.opmap.items() if number < 256 and not name.startswith("INSTRUMENTED_")}
    assert sorted(real.difference(LOWERINGS, never_lowered)) == []


def test_the_tables_that_are_copied_from_cpython_are_complete():
    assert len(values._BINARY_OPERATORS) >= len(dis._nb_ops)
    assert len(values._COMMON_CONSTANTS) >= len(getattr(opcode, "_common_constants", ()))


def test_code_that_is_not_a_plain_function_is_refused():
    async def coroutine():
        pass

    async def generator():
        yield

    for code in coroutine.__code__, generator.__code__, compile("a = 1", "", "exec"):
        with pytest.raises(Unsupported):
            decode(code)


def test_routines_are_cached_by_identity_and_let_go():
    code = (lambda: 1).__code__.replace()
    assert decode(code) is decode(code) is not decode(code.replace())
    live_slots(decode(code), 0)
    reference = weakref.ref(code)
    del code
    decoding._latest.clear()
    gc.collect()
    assert reference() is None


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_only_handlers_under_an_except_clause_catch():
    def program():
        with manager:  # noqa: F821
            try:
                in_finally  # noqa: F821
            finally:
                pass
        try:
            with manager:  # noqa: F821
                in_nested  # noqa: F821
        except KeyError as error:
            in_clause  # noqa: F821
        try:
            in_bare  # noqa: F821
        except:
            raise KeyError

    namespace = {}
    exec("def swallow():\n try: in_swallowed\n finally: return", namespace)
    instructions = decode(program.__code__).instructions + decode(namespace["swallow"].__code__).instructions
    loads = [each for each in instructions if str(each.arg).startswith("in_")]
    assert {each.arg for each in loads if each.handler.catches} == {"in_nested", "in_bare", "in_swallowed"}


def test_a_method_called_eval_does_not_read_the_frame():
    assert not decode((lambda model: model.eval()).__code__).reads_own_frame
    assert decode((lambda text: eval(text)).__code__).reads_own_frame


def test_a_variable_that_only_a_handler_reads_is_live():
    def program(dead, rescued, overwritten):
        try:
            overwritten = len("")
        except KeyError:
            return rescued
        return overwritten

    routine = decode(program.__code__)
    assert {routine.slot_names[slot] for slot in live_slots(routine, 0)} == {"rescued"}
