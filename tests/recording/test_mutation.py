"""Each change happens once, on the right object, and results keep their identity."""

import collections
import functools
import types

import torch
from pieces import vec

from differential import case, probe

LAST = None


@case(whole=True)
def test_tensor_argument_mutated_through_a_view(jit):
    @jit
    def f(x):
        before = probe(x)
        x[1:].mul_(2)
        x += 1
        return before

    x = vec()
    return f(x), f(x), x


@case(whole=True)
def test_list_argument_mutated(jit):
    @jit
    def f(items, x):
        items.insert(0, probe(x))
        items.reverse()
        items += [items.pop(0)]
        del items[0]

    items = [1, 2, 3]
    return f(items, vec()), f(items, -vec()), items


@case(whole=True)
def test_dict_argument_reordered(jit):
    @jit
    def f(d, x):
        d["a"] = d.pop("a") + 1
        del d["b"]
        d["new"] = probe(x)

    d = {"a": 1, "b": 2, "c": 3}
    keys = d.keys()
    return f(d, vec()), d, list(keys)


@case(whole=True)
def test_set_deque_and_defaultdict_arguments(jit):
    @jit
    def f(x, seen, recent, counts):
        seen.add(len(recent))
        recent.appendleft(probe(x))
        counts["calls"] += 1
        return counts["read only"]

    seen, recent, counts = {9}, collections.deque([0], maxlen=2), collections.defaultdict(int)
    return [f(vec() * k, seen, recent, counts) for k in range(3)], seen, list(recent), counts


@case(whole=True)
def test_attributes_set_and_deleted(jit):
    @jit
    def f(state, x):
        state.old, state.new = state.new, probe(x) + state.new
        del state.scratch
        state.scratch = "last"

    state = types.SimpleNamespace(scratch="first", new=1)
    return f(state, vec()), f(state, vec()), vars(state)


@case(whole=True)
def test_class_level_state(jit):
    class Recorder:
        outputs = []
        calls = 0

        def record(self, x):
            Recorder.outputs.append(probe(x))
            type(self).calls += 1

    f = jit(lambda x: Recorder().record(x * 2))
    return f(vec()), f(-vec()), Recorder.outputs, Recorder.calls


@case(whole=True)
def test_global_and_cell_hold_tensors(jit):
    global LAST
    LAST, previous = vec(), None

    @jit
    def f(x):
        global LAST
        nonlocal previous
        previous, LAST = LAST, probe(x) + LAST

    return f(vec()), f(vec()), previous, LAST


@case(whole=True)
def test_mutable_default_accumulates(jit):
    def remember(x, memory=[]):
        memory.append(x)
        return sum(memory)

    f = jit(lambda x: remember(probe(x)))
    return f(vec()), f(vec()), remember(vec())


@case(whole=True, compiles=3)
def test_history_grows_without_recompiling(jit):
    history = []
    f = jit(lambda x: history.append(probe(x).sum()))
    for k in range(20):
        f(vec() * k)
    return history


@case(whole=True)
def test_results_keep_their_identity(jit):
    @jit
    def f(x, items):
        y, fresh = probe(x), []
        return x, x.contiguous(), items, y, y, fresh, {"again": fresh}

    x, items = vec(), [1]
    same, still_same, returned, y, z, fresh, holder = f(x, items)
    return same is x, still_same is x, returned is items, y is z, holder["again"] is fresh


@case(whole=True)
def test_results_are_fresh_on_every_call(jit):
    f = jit(lambda x: (probe(x), [1, 2], {"k": []}, torch.tensor([1.0, 2.0]), torch.zeros(2)))
    first = f(vec())
    first[1].append(3)
    first[2]["k"].append(4)
    first[3].add_(5)
    first[4].add_(6)
    return f(vec()), first


@case(whole=True)
def test_results_alias_their_base(jit):
    @jit
    def f(x):
        y = probe(x)
        return x[:2], y, y.view(3, 1)

    x = vec()
    head, y, column = f(x)
    head.zero_()
    column.add_(1)
    return x, y


@case(whole=True)
def test_cyclic_result(jit):
    class Node:
        pass

    @jit
    def f(x):
        parent, child = Node(), Node()
        parent.children, child.parent, child.value = [child], parent, probe(x)
        return parent

    parent = f(vec())
    return parent.children[0].parent is parent, parent.children[0].value


@case(breaks=["native-call"])
def test_iterator_argument_is_advanced(jit):
    f = jit(lambda x, stream: probe(x) * next(stream) + next(stream))
    streams = iter([1, 2, 3, 4, 5]), iter(range(5)), (k * k for k in range(5))
    return [(f(vec(), stream), f(vec(), stream), list(stream)) for stream in streams]


@case(whole=True)
def test_lru_cache_runs_its_function_once(jit):
    misses = []

    @functools.lru_cache
    def table(n):
        misses.append(n)
        return torch.arange(n)

    f = jit(lambda x: probe(x) + table(3))
    return f(vec()), f(vec()), misses
