"""Corners of Python's data model, whole and across a break."""

import collections
import contextlib
import os
import sys
import traceback
import types

import torch
from pieces import fold, outcome, vec

import tracer
from differential import case, compare_with_eager, probe


class Base:
    def run(self, x):
        return probe(x) + 1


class Child(Base):
    def run(self, x):
        parent = super
        return parent().run(x) * 2

    def run_later(self, x):
        proxy = super()
        return proxy.run(fold(x))

    def run_after_indexing(self, x, index):
        parent = super
        tracer.graph_break()
        with contextlib.suppress(IndexError):
            x = x[index]
        return parent().run(x)


@case(whole=True)
def test_super_under_another_name(jit):
    return jit(Child().run)(vec())


def test_super_under_another_name_in_a_frame_that_is_finished_natively():
    capture = compare_with_eager(Child().run_after_indexing, vec(), torch.tensor([9]))
    assert capture.fallbacks == ["graph-failed"]


@case(breaks=["tensor-branch"])
def test_super_object_survives_a_break(jit):
    return jit(Child().run_later)(vec())


@case(whole=True)
def test_namespace_escapes_ahead_of_its_object(jit):
    @jit
    def f(x):
        state = types.SimpleNamespace(value=probe(x))
        return vars(state), state

    table, state = f(vec())
    return table, vars(state) is table


@case(whole=True)
def test_booleans_index_lists(jit):
    @jit
    def f(x, pair):
        pair[True] = probe(x)
        return pair[False], pair.pop(True)

    return f(vec(), [1, 2])


@case(breaks=["tensor-branch", "unsupported-arguments"])
def test_iterators_keep_their_place_across_a_break(jit):
    @jit
    def f(x):
        table = {"a": 1, "b": 2, "c": 3}
        queue = collections.deque([1, 2, 3])
        sources = "abc", b"abc", range(3), table, table.items(), queue, (1, 2, 3), [1, 2, 3]
        iterators = [start(source) for source in sources for start in (iter, reversed)]
        firsts = [next(iterator) for iterator in iterators]
        return fold(x), firsts, [list(iterator) for iterator in iterators]

    return f(vec())


@case(whole=True)
def test_deque_changed_while_it_is_iterated(jit):
    @jit
    def f(x, queue):
        for item in queue:
            if len(queue) < 5:
                queue.append(probe(x))

    return outcome(f, vec(), collections.deque([1, 2], maxlen=2))


@case(whole=True)
def test_metaclass_hooks(jit):
    class Registry(type):
        def __call__(cls, x):
            cls.made += 1
            return super().__call__(probe(x))

        def __getitem__(cls, key):
            return key * cls.made

        def __instancecheck__(cls, instance):
            return instance == 3

        @property
        def label(cls):
            return cls.__name__.lower()

    class Layer(metaclass=Registry):
        made = 0

        def __init__(self, x):
            self.x = x

    f = jit(lambda x: (Layer(x).x, Layer[2], isinstance(3, Layer), Layer.label))
    return f(vec()), f(vec())


@case(whole=True)
def test_subclasses_of_builtins(jit):
    class Stack(list):
        def append(self, item):
            super().append(item * 2)

    class Config(dict):
        __getattr__ = dict.__getitem__
        __setattr__ = dict.__setitem__

    class Pair(tuple):
        def __new__(cls, first, second):
            return super().__new__(cls, (first, second))

    class Count(int):
        def doubled(self):
            return Count(self * 2)

    @jit
    def f(x):
        stack, config = Stack([1]), Config(scale=2)
        stack.append(probe(x))
        stack.label = config.shift = Count(3).doubled()
        return stack, vars(stack), config, Pair(*stack), config.scale + config.shift

    return f(vec())


@case(whole=True)
def test_reflected_methods_and_their_priority(jit):
    class Number:
        def __add__(self, other):
            return "base"

        def __lt__(self, other):
            return NotImplemented

        def __gt__(self, other):
            return "greater"

        def __rmul__(self, other):
            return "times"

    class Special(Number):
        def __radd__(self, other):
            return "special"

    f = jit(lambda x, a, b: (probe(x), a + b, a < b, [1] * a, a == b, a != b))
    plain = Number()
    return f(vec(), plain, Special()), f(vec(), plain, Number()), f(vec(), plain, plain)


@case(breaks=["tensor-branch"])
def test_breaks_inside_special_methods(jit):
    class Lazy:
        def __new__(cls, x):
            fold(x)
            return super().__new__(cls)

        def __init__(self, x):
            self.x = x

        def __bool__(self):
            return bool(fold(self.x).sum() < 0)

        def __len__(self):
            return int(fold(self.x).sum() < 0) + os.getpid() * 0

        def __contains__(self, item):
            return fold(self.x).sum()

        def __getattr__(self, name):
            return fold(self.x)

        def __setitem__(self, key, value):
            self.x = fold(value)

        def __eq__(self, other):
            return fold(self.x).sum() < 0

        def __format__(self, spec):
            return str(fold(self.x).shape)

        def __iter__(self):
            return iter([fold(self.x), 1])

    @jit
    def f(x):
        lazy = Lazy(x)
        lazy[0] = x
        first, _ = lazy
        return not lazy, len(lazy), 1 in lazy, lazy.absent, [lazy] == [0], f"{lazy}", probe(first)

    return f(vec())


@case(breaks=["unsupported-arguments"])
def test_class_statements_and_imports_inside_a_function(jit):
    @jit
    def f(x, scale):
        import colorsys
        from os import path as paths

        class Plugin:
            def __init_subclass__(cls, factor):
                cls.factor = factor

        class Scaled(Plugin, factor=scale):
            def run(self, y):
                return probe(y) * self.factor

        return Scaled().run(x), colorsys.__name__, paths.sep, Scaled.__qualname__

    return f(vec(), 2), f(vec(), 3)


@case(whole=True)
def test_class_of_an_object_changes_inside(jit):
    @jit
    def f(x, layer):
        before = layer.run(x)
        layer.__class__ = Child
        return before, layer.run(x)

    return f(vec(), Base())


@case(whole=True)
def test_methods_patched_inside(jit):
    class Parent:
        def run(self, x):
            return probe(x)

    class Heir(Parent):
        pass

    @jit
    def f(x, heir):
        results = [heir.run(x)]
        Parent.run, original = lambda self, x: -x, Parent.run
        Parent.__len__ = lambda self: 0
        results += [heir.run(x), bool(heir)]
        Parent.run = original
        del Parent.__len__
        return results, heir.run(x), bool(heir)

    return f(vec(), Heir()), f(vec(), Heir())


@case(whole=True)
def test_one_container_by_two_paths(jit):
    @jit
    def f(x, owner, table, cell_reader):
        nonlocal shared
        table["scale"] = 5
        shared = 7
        return probe(x) * owner.scale + cell_reader()

    def make_reader(value):
        return lambda: value

    shared = 1
    first, second = types.SimpleNamespace(scale=2), types.SimpleNamespace(scale=2)
    return f(vec(), first, {}, make_reader(1)), f(vec(), second, vars(second), lambda: shared)


@case(whole=True)
def test_globals_written_through_their_module(jit):
    module = sys.modules[__name__]

    @jit
    def f(x):
        module.SETTING = 2
        before = SETTING  # noqa: F821
        globals()["SETTING"] = 3
        after = module.SETTING
        del module.SETTING
        return probe(x), before, after, "SETTING" in globals()

    return f(vec()), f(vec())


@case(whole=True)
def test_builtins_of_the_functions_own(jit):
    namespace = {"__builtins__": {"abs": lambda value: 100}, "probe": probe}
    exec("def f(x): return probe(x) * abs(-2)", namespace)
    return jit(namespace["f"])(vec())


@case(breaks=["frame-access", "native-call"])
def test_locals_and_eval_see_the_variables(jit):
    @jit
    def f(x, scale=2):
        y = probe(x) + 1
        names = sorted(locals())
        return probe(eval("y * scale")), names, sys._getframe().f_code.co_name

    return f(vec())


@case(breaks=["frame-access", "native-call"])
def test_callee_looks_up_a_variable_of_its_caller(jit):
    def look_up(name):
        return sys._getframe(1).f_locals[name]

    @jit
    def f(x):
        limit, scaled = 3, probe(x) * 2
        return probe(look_up("scaled")) + look_up("limit")

    return f(vec())


@case(breaks=["native-call", "untraceable-code"])
def test_coroutine_is_driven_natively(jit):
    async def scaled(x):
        return x * 2

    @jit
    def f(x):
        try:
            scaled(probe(x)).send(None)
        except StopIteration as stop:
            return probe(stop.value)

    return f(vec())


@case(whole=True)
def test_long_chain_of_new_objects(jit):
    @jit
    def f(x):
        chain = None
        for index in range(600):
            chain = [index, chain]
        return probe(x), chain

    chain, length = f(vec())[1], 0
    while chain:
        chain, length = chain[1], length + chain[0]
    return length


@case(whole=True, compiles=3)
def test_queue_from_outside_shrinks_without_recompiling(jit):
    f = jit(lambda x, stack, queue: probe(x) * stack.pop() + queue.popleft() + stack.pop(0))
    stack, queue = [1.5] * 90, collections.deque([2.5] * 50)
    return [f(vec(), stack, queue) for _ in range(40)], stack, list(queue)


@case(breaks=["tensor-branch"])
def test_dict_changed_under_its_iterator_ahead_of_a_break(jit):
    @jit
    def f(x, table, change):
        for key in table:
            change(table)
            x = fold(x)

    grow, reorder = (lambda table: table.update(new=1)), (lambda table: table.move_to_end("a"))
    return outcome(f, vec(), {"a": 1}, grow), outcome(f, vec(), collections.OrderedDict(a=1, b=2), reorder)


def test_keys_are_renamed_under_an_iterator():
    def rename(x, table):
        for key in table:
            if key == "a":
                table["z"] = table.pop("b")
        return x + 1

    assert compare_with_eager(rename, vec(), {"a": 1, "b": 2, "c": 3}).fallbacks == ["unsupported-arguments"]


@case(whole=True)
def test_nan_is_found_by_identity(jit):
    nan = float("nan")
    f = jit(lambda x, wanted, items: (probe(x), wanted in items, items.count(wanted)))
    return f(vec(), nan, [nan]), f(vec(), nan, [float("nan")]), f(vec(), 1.0, [1.0])


@case(whole=True)
def test_special_methods_that_are_not_functions(jit):
    class Left:
        def __sub__(self, other):
            return NotImplemented

    class Right:
        __rsub__ = staticmethod(lambda other: "reflected")
        __call__ = classmethod(lambda cls: cls.__name__)
        __getitem__ = {"key": 1}.__getitem__

    return jit(lambda x: (probe(x), Left() - Right(), Right()(), Right()["key"]))(vec())


@case(whole=True)
def test_the_length_hint_of_a_set_iterator_and_a_cleared_traceback(jit):
    @jit
    def f(x):
        next(members := iter({1, 2, 3}))
        try:
            {}["absent"]
        except KeyError as error:
            traceback.clear_frames(error.__traceback__)
        return probe(x) * members.__length_hint__()

    return f(vec())
