"""Exceptions keep their chain, their notes and their traceback, whole or across a break."""

import math
import sys
import traceback

import pytest
import torch
from pieces import fold, outcome, vec

import tracer
from differential import case, compare_scenario, probe


def describe(error):
    """What a report of the error would show, without the frames of the tracer and the test."""
    if error is None:
        return None
    frames = [(frame.name, frame.line) for frame in traceback.extract_tb(error.__traceback__)]
    own = [frame for frame in frames if frame[0] in ("f", "inner", "worker")]
    members = [describe(member) for member in getattr(error, "exceptions", ())]
    chain = describe(error.__cause__), describe(error.__context__), error.__suppress_context__
    return repr(error), getattr(error, "__notes__", None), own, members, chain


@case(whole=True)
def test_traceback_has_each_frame_and_their_locals_can_be_asked_for(jit):
    @jit
    def f(x):
        def inner():
            raise ValueError(len(x))

        probe(x)
        inner()

    error = outcome(f, vec())
    traceback.StackSummary.extract(traceback.walk_tb(error.__traceback__.tb_next), capture_locals=True)
    return describe(error)


@case(whole=True)
def test_traceback_is_an_object_like_any_other(jit):
    @jit
    def f(x):
        try:
            raise KeyError(1)
        except KeyError as error:
            entry = error.__traceback__
            facts = entry is sys.exc_info()[2], entry.tb_lineno, entry.tb_next
            error.__traceback__ = None
            return probe(x), facts, error.__traceback__ is None, ValueError().with_traceback(entry)

    *results, error = f(vec())
    return results, describe(error)


@case(whole=True)
def test_messages_and_notes(jit):
    @jit
    def f(x):
        try:
            {}["absent"]
        except KeyError as error:
            error.add_note("first")
            error.add_note(f"second, after {error}")
            return probe(x) * ("absent" in str(error)), repr(error) + repr(ValueError(1, "b")), error

    *results, error = f(vec())
    return results, describe(error)


@case(whole=True)
def test_groups_are_split_and_raised_again(jit):
    @jit
    def f(x, log):
        try:
            raise ExceptionGroup("outer", [KeyError(1), ExceptionGroup("nested", [ValueError(2), IndexError(3)])])
        except* KeyError as group:
            log.append(probe(x) * len(group.exceptions))
        except* ValueError:
            raise TypeError("replaced")

    log = []
    return describe(outcome(f, vec(), log)), log


@case(whole=True)
def test_lone_exception_is_wrapped_in_a_group(jit):
    @jit
    def f(x):
        try:
            raise KeyError(1)
        except* KeyError as group:
            caught = group
        return probe(x), caught

    return describe(f(vec())[1])


@case(breaks=["disabled"])
def test_handled_exception_is_forgotten_after_a_native_call_raises(jit):
    @tracer.disable
    def inner():
        raise IndexError

    @jit
    def f(x):
        try:
            try:
                raise KeyError
            finally:
                inner()
        except IndexError as error:
            return probe(x), error

    result, error = f(vec())
    return result, describe(error), sys.exception()


@case(whole=True)
def test_context_comes_from_the_caller(jit):
    @jit
    def f(x):
        raise ValueError(probe(x).shape)

    alone = outcome(f, vec())
    try:
        raise KeyError("outside")
    except KeyError:
        return describe(alone), describe(outcome(f, vec()))


@case(breaks=["tensor-branch"])
def test_raising_an_earlier_exception_makes_no_cycle_of_contexts(jit):
    @jit
    def f(x):
        try:
            raise KeyError
        except KeyError as first:
            try:
                raise ValueError
            except ValueError as second:
                fold(x)
                kept.append(second)
                raise first

    kept = []
    return describe(outcome(f, vec())), describe(kept[0])


@case(whole=True)
def test_exception_thrown_into_a_generator(jit):
    def worker():
        try:
            raise KeyError
        except KeyError:
            yield

    @jit
    def f(x, starts):
        stream = worker()
        if starts:
            next(stream)
        probe(x)
        stream.throw(ValueError("thrown"))

    return describe(outcome(f, vec(), True)), describe(outcome(f, vec(), False))


@case(whole=True)
def test_exception_from_a_great_depth(jit):
    def inner(x, depth):
        return inner(x, depth - 1) if depth else 1 / depth

    return describe(outcome(jit(lambda x: inner(probe(x), 300)), vec()))


class Opaque:
    pass


class BadIterable:
    def __iter__(self):
        return 1


MISTAKES = [
    *("Opaque() + 1", "1 - Opaque()", "[1] + Opaque()", "'a' * Opaque()", "Opaque() < Opaque()", "-Opaque()"),
    *("Opaque()[0]", "len(Opaque())", "Opaque()()", "1 in Opaque()", "iter(BadIterable())", "next([])", "[*1]"),
    *(
        "Opaque(1)",
        "Opaque().absent",
        "Opaque.absent",
        "torch.absent",
        "absent",
        "(1,)[True]",
        "[1][str(n)]",
        "{[]: 1}",
    ),
    *("n += 'a'", "n @= Opaque()", "a, b = 1", "a, b = range(3)", "a, *b, c = [1]", "del n; n", "raise 1", "raise"),
    *("raise KeyError from 1", "with n: pass", "int(**1)", "(lambda a: a)(1, a=2)", "f'{Opaque():>3}'"),
    *("for k in (s := {1, 2}): s.add(k + 5)", "for k in (d := {1: 2}): d[k + 5] = 0", "(k for k in 'a').throw(1)"),
]


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistake_has_the_message_of_plain_python(mistake):
    namespace = dict(globals())
    exec(f"def f(x, n):\n    probe(x)\n    {mistake}", namespace)
    capture = compare_scenario(lambda jit: outcome(jit(namespace["f"]), torch.ones(1), 1))
    assert isinstance(capture.result, Exception)
    assert not capture.probes_outside_graphs and not capture.fallbacks


@case(whole=True)
def test_error_in_arithmetic_on_a_tensors_value_shows_the_users_line(jit):
    @jit
    def f(x):
        return math.exp(probe(x).sum().item())

    return f(vec()), describe(outcome(f, vec() * 1000))
