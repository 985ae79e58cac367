import asyncio
import contextlib
import ctypes
import os
import subprocess
import sys
import textwrap
import threading
import warnings
import weakref

import pytest

from tracer._native import RUN_FRAME, RUN_UNHOOKED, call_hooked, call_unhooked

API = ctypes.PyDLL(None)
API.PyInterpreterState_Get.restype = API._PyInterpreterState_GetEvalFrameFunc.restype = ctypes.c_void_p
API._PyInterpreterState_GetEvalFrameFunc.argtypes = [ctypes.c_void_p]
DEFAULT = ctypes.cast(API._PyEval_EvalFrameDefault, ctypes.c_void_p).value


def evaluator():
    return API._PyInterpreterState_GetEvalFrameFunc(API.PyInterpreterState_Get())


@pytest.fixture(autouse=True)
def leaves_the_evaluator_as_it_was():
    before = evaluator()
    yield
    assert evaluator() == before


class Spy:
    """Records the frames of this file's functions, and gives each the same answer."""

    def __init__(self, answer=RUN_FRAME):
        self.answer, self.names = answer, []

    def __call__(self, function, values):
        if function.__code__.co_filename != __file__:
            return RUN_FRAME
        self.names.append(function.__name__)
        return self.answer


def leaf(x=1):
    return x + 1


def branch():
    return leaf() * 2


def run_script(source):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(source)], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_the_callback_gets_the_parameters_and_gives_the_result():
    def function(a, /, b, c=3, *rest, d, e=5, **more):
        return lambda: (a, d)

    def callback(*given):
        return given

    assert call_hooked(callback, function, (1, 2), {"d": 4}) == (function, [1, 2, 3, 4, 5, (), {}])
    assert call_hooked(callback, function, (1, 2, 0, 9), {"d": 4, "z": 8})[1] == [1, 2, 0, 4, 5, (9,), {"z": 8}]


@pytest.mark.parametrize("answer, names", [(RUN_FRAME, ["branch", "leaf"]), (RUN_UNHOOKED, ["branch"])])
def test_a_frame_can_run_as_it_is(answer, names):
    spy = Spy(answer)
    assert call_hooked(spy, branch, (), None) == 4
    assert spy.names == names


def test_frames_that_native_code_starts_are_offered():
    assert call_hooked(lambda function, values: -values[0], sorted, ([1, 3, 2],), {"key": leaf}) == [3, 2, 1]


def test_the_evaluator_is_installed_only_while_the_hook_is_on():
    assert call_hooked(Spy(), evaluator, (), None) != DEFAULT
    assert call_hooked(Spy(RUN_UNHOOKED), evaluator, (), None) == evaluator()
    assert call_hooked(lambda *_: evaluator(), leaf, (), None) == evaluator()


def test_only_fresh_frames_of_plain_functions_are_offered():
    def generator():
        yield 1
        yield leaf()

    async def coroutine():
        await asyncio.sleep(0)

    def program():
        class Body:
            x = 1

        exec(compile("x = 1", __file__, "exec"), {})
        running = coroutine()
        running.send(None)
        running.close()
        return list(generator())

    spy = Spy()
    assert call_hooked(spy, program, (), None) == [1, 2]
    assert spy.names == ["program", "leaf"]


def test_calls_nest():
    outer, inner = Spy(), Spy()

    def unhooked():
        leaf()
        return call_hooked(inner, branch, (), None)

    def program():
        return call_unhooked(unhooked, (), None) + leaf()

    assert call_hooked(outer, program, (), None) == 6
    assert (outer.names, inner.names) == (["program", "leaf"], ["branch", "leaf"])


def test_exceptions_propagate_and_leave_the_hook_as_it_was():
    def callback(function, values):
        if function is leaf:
            raise KeyError(*values)
        return RUN_FRAME

    def program():
        for x in range(3):
            with pytest.raises(KeyError, match=str(x)):
                leaf(x)
        with pytest.raises(TypeError, match="positional"):
            leaf(1, 2)
        return 1 / 0

    with pytest.raises(ZeroDivisionError):
        call_hooked(callback, program, (), None)
    assert leaf() == 2


@pytest.mark.parametrize("answer", [RUN_FRAME, RUN_UNHOOKED, "result", KeyError])
def test_no_reference_leaks(answer):
    def callback(function, values):
        if answer is KeyError:
            raise KeyError
        return answer

    def function(x, *rest, **more):
        return lambda: x

    value = Spy()
    watched = value, function, function.__code__, callback, answer
    before = list(map(sys.getrefcount, watched))
    for _ in range(200):
        with contextlib.suppress(KeyError):
            call_hooked(callback, function, (value, value), {"k": value})
    assert list(map(sys.getrefcount, watched)) == before


def test_a_replaced_frame_releases_its_arguments_at_once():
    def program():
        value = Spy()
        alive = weakref.ref(value)
        leaf(value)
        del value
        return alive()

    assert call_hooked(lambda function, _: None if function is leaf else RUN_FRAME, program, (), None) is None


def test_frames_are_replaced_at_every_depth_of_the_frame_stack():
    """Some of them open a new chunk of it."""
    scope = {}
    exec(f"def wide(n):\n    {' = '.join(f'v{i}' for i in range(700))} = 0", scope)
    wide = scope["wide"]

    def descend(n):
        return wide(n) + (descend(n - 1) if n else 0)

    for _ in range(3):
        assert call_hooked(lambda f, values: values[0] if f is wide else RUN_FRAME, descend, (100,), None) == 5050


def test_other_threads_see_nothing():
    spy, results = Spy(), []

    def program():
        thread = threading.Thread(target=lambda: results.append(branch()))
        thread.start()
        thread.join()

    call_hooked(spy, program, (), None)
    assert (results, spy.names) == ([4], ["program"])


def test_threads_have_their_own_callbacks():
    together, results = threading.Barrier(4, timeout=60), {}

    def program():
        together.wait()
        return {leaf() for _ in range(2000)}

    def work(number):
        results[number] = call_hooked(lambda f, _: number if f is leaf else RUN_FRAME, program, (), None)

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {number: {number} for number in range(4)}


def test_a_forked_child_forgets_the_hooks_of_other_threads():
    inside, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=call_hooked, args=(Spy(), lambda: (inside.set(), done.wait(60)), (), None))
    thread.start()
    inside.wait(60)
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if child == 0:
        works = False
        try:
            works = evaluator() == DEFAULT and call_hooked(Spy(7), leaf, (), None) == 7 and evaluator() == DEFAULT
        finally:
            os._exit(0 if works else 1)
    done.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_deep_recursion_does_not_crash():
    assert run_script("""
        import sys, threading
        from tracer._native import RUN_FRAME, call_hooked
        sys.setrecursionlimit(10**6)

        def depth(n):
            return n and 1 + depth(n - 1)

        def hooked(function, *args):
            return call_hooked(lambda *_: RUN_FRAME, function, args, None)

        def in_thread(function):
            thread = threading.Thread(target=function)
            thread.start()
            thread.join()

        def forever():
            return hooked(forever)

        print(hooked(depth, 100_000))
        threading.stack_size(512 * 1024)
        hooked(in_thread, lambda: print(depth(100_000)))
        in_thread(lambda: print(hooked(depth, 100_000)))
        try:
            forever()
        except RecursionError:
            print(call_hooked(lambda *_: "still-hooks", depth, (1,), None))
    """) == ["100000", "100000", "100000", "still-hooks"]


def test_the_hook_and_dynamos_nest_in_any_order():
    import torch

    graphs, x = [], torch.ones(2)

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    def replace_leaf(function, values):
        return 10 if function is leaf else RUN_FRAME

    @torch.compiler.disable(recursive=False)
    def hooks_again():
        return call_hooked(replace_leaf, branch, (), None)

    @torch.compile(backend=backend)
    def compiled(x):
        return x.sin() + hooks_again()

    def program():
        return compiled(x), leaf()

    expected, before = x.sin() + 20, evaluator()
    assert torch.equal(compiled(x), expected) and graphs
    assert evaluator() == before
    result, after = call_hooked(replace_leaf, program, (), None)
    assert torch.equal(result, expected) and after == 10
    torch.compiler.reset()
