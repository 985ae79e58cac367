"""Capture goes on around a break in `try` and `with`, and exceptions cross resumed frames."""

import contextlib
import os
import sys
import traceback
import zlib

import torch
from pieces import fold, vec

from differential import case, probe


@case(breaks=["tensor-branch"])
def test_in_try_except_else_and_finally(jit):
    @jit
    def f(x, fail):
        try:
            x = fold(x)
            if fail:
                raise KeyError("k")
        except KeyError:
            x = fold(x) + 1
        else:
            x = fold(x) + 2
        finally:
            x = fold(x) + 3
        return probe(x)

    return f(vec(), False), f(vec(), True)


@case(breaks=["tensor-branch"])
def test_handled_exception_survives_a_break(jit):
    @jit
    def f(x):
        try:
            try:
                raise ValueError("first")
            except ValueError:
                x = fold(x)
                active = repr(sys.exception())
                raise
        except ValueError as error:
            return probe(x), active, error.args

    return f(vec()), sys.exception()


@case(breaks=["tensor-branch"])
def test_pending_return_survives_a_break_in_finally(jit):
    @jit
    def f(x, log):
        try:
            return probe(x) * 2
        finally:
            log.append(fold(x))

    log = []
    return f(vec(), log), log


@case(breaks=["tensor-branch"])
def test_exception_crosses_resumed_frames(jit):
    def inner(x):
        if probe(x).sum() > 0:
            raise OverflowError(probe(x) * 2)
        return x

    def middle(x, log):
        try:
            return probe(inner(x + 1))
        finally:
            log.append(probe(x))

    @jit
    def f(x):
        log = []
        try:
            return middle(x, log), log
        except OverflowError as error:
            return probe(error.args[0]) - 1, log

    return f(vec()), f(vec() - 9)


@case(breaks=["native-call"])
def test_opaque_call_raises_into_a_handler(jit):
    @jit
    def f(x, data):
        try:
            x = probe(x) + 1
            x = x * len(zlib.decompress(data))
        except zlib.error:
            x = probe(x) - 1
        return probe(x)

    return f(vec(), zlib.compress(b"four")), f(vec(), b"not compressed")


@case(breaks=["tensor-branch"], fallbacks=["graph-failed"])
def test_traceback_points_at_the_raising_line(jit):
    def check(x):
        if probe(x).sum() > 0:
            raise ValueError("positive")

    try:
        jit(lambda x: check(fold(x) * -1))(vec())
    except ValueError as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return frame.filename == __file__, frame.line


@case(breaks=["tensor-branch"])
def test_under_no_grad(jit):
    @jit
    def f(x):
        with torch.no_grad():
            frozen = fold(x)
            with torch.enable_grad():
                live = fold(x)
        return frozen, live, probe(x)

    return f(vec().requires_grad_())


@case(whole=True)
def test_under_autocast_in_a_callee(jit):
    def half(x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            y = probe(x) @ x
            os.getpid()
            return y, probe(x) @ x

    return jit(lambda x: (half(x), probe(x) @ x))(torch.eye(2))


@case(breaks=["tensor-branch"])
def test_user_manager_is_entered_once(jit):
    log = []

    class Scope:
        def __enter__(self):
            log.append("enter")
            return 2

        def __exit__(self, *error):
            log.append("exit")

    @jit
    def f(x):
        with Scope() as k:
            x = fold(x) * k
            log.append("body")
            x = fold(x)
        return probe(x)

    return f(vec()), f(vec()), log


@case(breaks=["tensor-branch"])
def test_inside_a_generator_based_manager(jit):
    @contextlib.contextmanager
    def staged(x, log):
        try:
            yield fold(x)
        finally:
            log.append(fold(x * 2))

    @jit
    def f(x):
        log = []
        with staged(x, log) as y:
            y = fold(y)
        return probe(y), log

    return f(vec())
