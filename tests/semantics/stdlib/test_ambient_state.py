"""State that is no argument: the random streams, the environment, the thread and the context."""

import contextvars
import importlib.util
import os
import random
import sys
import threading
from unittest import mock

import numpy as np
import torch

from differential import case, probe


@case(whole=True, compiles=1)
def test_drawn_numbers_are_inputs(jit):
    own = random.Random(3)

    @jit
    def f(x):
        return probe(x) * random.random() + random.randint(2, 99) + random.gauss(0, sigma=2) + own.uniform(1, 2)

    return [f(torch.ones(2)) for _ in range(9)], random.random(), own.getstate()


@case(whole=True)
def test_seeding_inside_restarts_the_stream(jit):
    @jit
    def f(x):
        before = random.random()
        random.seed(7)
        return probe(x) * before + random.choice([1, 2, 3]), random.getrandbits(70)

    return f(torch.ones(2)), f(torch.ones(2)), random.random()


@case(compiles=20)
def test_many_branches_on_draws_settle_on_breaks(jit):
    @jit
    def f(x):
        for layer in range(8):
            if random.random() < 0.5:
                x = probe(x) + layer
        return x

    return [f(torch.ones(2)) for _ in range(40)], random.random()


@case(whole=True)
def test_shuffles_and_numpy_draws_keep_their_streams(jit):
    @jit
    def f(x):
        order = [0, 1, 2]
        random.shuffle(order)
        return probe(x) * np.random.uniform() + random.random(), order, random.sample(range(9), 2)

    return [f(torch.ones(2)) for _ in range(4)], random.random(), np.random.rand()


@case(whole=True)
def test_the_environment_is_read_on_every_call(jit):
    f = jit(lambda x: (probe(x) * int(os.getenv("TRACER_TEST_SCALE", "1")), "TRACER_TEST_SCALE" in os.environ))
    with mock.patch.dict(os.environ, TRACER_TEST_SCALE="3"):
        during = f(torch.ones(2))
    return during, f(torch.ones(2))


@case(whole=True)
def test_questions_about_the_installation(jit):
    @jit
    def f(x):
        found = [importlib.util.find_spec(name) is not None for name in ("torch", "this", "no_such_module")]
        return probe(x), found, sys.version_info >= (3, 11), sys.float_info.epsilon, sys.getrecursionlimit()

    return f(torch.ones(2))


@case(whole=True)
def test_each_thread_has_its_own_locals(jit):
    class State(threading.local):
        depth = 0

        def __init__(self):
            self.log = []

    state, results = State(), []

    @jit
    def f(x):
        state.depth += 1
        state.log.append(state.depth)
        return probe(x) * state.depth, list(state.log), threading.current_thread() is threading.main_thread()

    results.append(f(torch.ones(2)))
    thread = threading.Thread(target=lambda: results.append(f(torch.ones(2))))
    thread.start()
    thread.join()
    return results, f(torch.ones(2)), vars(state)


@case(breaks=["native-call"])
def test_a_lock_is_really_held(jit):
    lock = threading.Lock()

    @jit
    def f(x):
        with lock:
            return probe(x), lock.locked()

    return f(torch.ones(2)), lock.locked()


@case(whole=True)
def test_context_variables(jit):
    scale, name = contextvars.ContextVar("scale", default=1), contextvars.ContextVar("name")

    @jit
    def f(x):
        token = scale.set(scale.get() + 1)
        x = probe(x) * scale.get()
        scale.reset(token)
        try:
            label = name.get()
        except LookupError:
            label = name.get("unset")
        return x * scale.get(), label, name.set("set")

    *first, token = f(torch.ones(2))
    scale.set(5)
    *second, _ = f(torch.ones(2))
    name.reset(token)
    return first, second, scale.get(), name.get(None)


@case(whole=True, compiles=2)
def test_a_stream_that_is_made_inside(jit):
    @jit
    def f(x, seed):
        one, other = random.Random(seed), random.Random(seed)
        return probe(x) * one.gauss(0, 1) + one.gauss(0, 1) + other.random(), one

    return [(result, stream.random()) for result, stream in (f(torch.ones(2), seed) for seed in range(4))]
