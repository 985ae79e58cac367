import gc
import operator
import pickle
import sys
import threading
import weakref
from collections import OrderedDict

import pytest

from tracer import _native
from tracer.ir.guards.predicates import Different, Distinct, Equal, Keys, Length, Same
from tracer.ir.guards.program import flatten
from tracer.ir.guards.sources import (
    MISSING,
    Argument,
    Attribute,
    Computed,
    Element,
    Entry,
    Formula,
    Inherited,
    Literal,
    Namespace,
    TypeOf,
)
from tracer.support.checker import load_checker, make_checker

X, Y = Argument(0, "x"), Argument(1, "y")


class Thing:
    pass


def holds(guard, *values):
    return make_checker([guard], [])(values) == ()


def value_of(source, *values):
    gathered = make_checker([], [source])(values)
    return "no value" if gathered is None else gathered[0]


def field(owner, name):
    return Entry(Namespace(owner), Literal(name))


def test_sources_are_evaluated_once_and_only_after_the_guards_before_them():
    calls = []

    def doubled():
        return Computed(record, (X,))

    def record(x):
        calls.append(x)
        return x * 2

    checker = make_checker([Same(TypeOf(X), Literal(int)), Equal(doubled(), 6)], [doubled(), X, Literal("k")])
    assert (checker(["3"]), checker([3]), checker((4,)), checker([])) == (None, (6, 3, "k"), None, None)
    assert calls == [3, 4]


def test_equal_recipes_and_guards_merge_but_lookalikes_do_not():
    assert len(flatten([Length(field(Argument(0, "x"), "a"), 0) for _ in range(5)], []).steps) == 4
    lookalikes = [1, 1.0, True, 0.0, -0.0, (1,), (1.0,), "1"]
    assert len(flatten([Equal(X, value) for value in lookalikes], []).steps) == 1 + len(lookalikes)
    first, second = int("1000"), int("1000")
    assert make_checker([Same(X, Literal(first)), Same(Y, Literal(second))], [])([first, second]) == ()


@pytest.mark.parametrize(
    "expected, same, other",
    [
        (1000, int("1000"), 1000.0),
        (1, 1, True),
        (0.0, float("0"), -0.0),
        (float("nan"), float("nan"), 0.0),
        (complex(0, 0), complex("0"), complex(0, -0.0)),
        ((1, (2.0,)), (1, (float(2),)), (1, (2,))),
        (slice(1, None), slice(1, None), slice(True, None)),
        (range(0), range(0), range(1, 1)),
        (frozenset([1]), frozenset([1]), frozenset([1.0])),
        (compile("x", "a.py", "eval"), compile("x", "a.py", "eval"), compile("x", "b.py", "eval")),
    ],
)
def test_equal_is_exact(expected, same, other):
    assert holds(Equal(X, expected), same)
    assert not holds(Equal(X, expected), other)


def test_no_override_is_run():
    def refuse(*args):
        raise SystemExit("the user's code ran")

    overrides = dict.fromkeys(["__len__", "__getitem__", "__iter__", "__getattr__", "__getattribute__"], refuse)
    items = type("Items", (list,), {**overrides, "__slots__": ("empty",)})([1, 2])
    table = type("Table", (OrderedDict,), {**overrides, "__missing__": refuse})()
    table["a"] = table["b"] = 1
    OrderedDict.move_to_end(table, "a")
    guards = [Length(X, 2), Length(Y, 2), Keys(Y, ("b", "a"))]
    gathered = [Element(X, Literal(-1)), Attribute(X, "empty"), Entry(Y, Literal("c")), field(Y, "z")]
    assert make_checker(guards, gathered)([items, table]) == (2, MISSING, MISSING, MISSING)
    assert not holds(Keys(X, ("a", "b")), table)


def test_absence_is_a_value_but_has_no_parts():
    cell = Attribute(X, "cell_contents")
    assert value_of(cell, type((lambda: cell).__closure__[0])()) is MISSING
    absent = field(X, "absent")
    assert value_of(absent, Thing()) is value_of(Inherited(TypeOf(X), "absent"), Thing()) is MISSING
    for source in [TypeOf(absent), Namespace(absent), Attribute(absent, "name"), Computed(id, (absent,))]:
        assert value_of(source, Thing()) == "no value"


@pytest.mark.parametrize("size", [1, 20, 100, 300, 50_000])
def test_names_are_found_in_dicts_of_any_size_with_deletions(size):
    names = [sys.intern(f"name{i}") for i in range(size)]
    table = dict.fromkeys(names, ())
    for name in names[1::3]:
        del table[name]
    asked = [*names[:400], "absent"]
    guards = [
        Length(Entry(X, Literal(n)), 0) if n in table else Same(Entry(X, Literal(n)), Literal(MISSING)) for n in asked
    ]
    checker = make_checker(guards, [])
    assert checker([table]) == checker([{"".join(name): () for name in table}]) == checker([{**table, 1: 1}]) == ()
    assert checker([{**table, "absent": None}]) is checker([{**table, "name0": (1,)}]) is None


def test_instances_that_share_keys_keep_their_own_values():
    first, second = Thing(), Thing()
    first.a, first.b, second.a = 1, 2, 3
    checker = make_checker([Same(field(X, "b"), Literal(MISSING))], [field(X, "a")])
    assert (checker([first]), checker([second])) == (None, (3,))
    del first.b
    second.__dict__ = {"b": 0}
    assert (checker([first]), checker([second])) == ((1,), None)


def test_distinct_finds_one_pair_among_many():
    things = [Thing() for _ in range(300)]
    guard = Distinct(tuple(Element(X, Literal(i)) for i in range(300)))
    assert holds(guard, things)
    assert not holds(guard, [*things[:-1], things[17]])


def test_an_exception_is_a_failure_but_an_interrupt_propagates():
    def throw(error):
        raise error

    checker = make_checker([], [Computed(throw, (X,))])
    assert checker([ValueError]) is None
    with pytest.raises(KeyboardInterrupt):
        checker([KeyboardInterrupt])
    with pytest.raises(KeyboardInterrupt):
        _native.first_match([(checker,)], [KeyboardInterrupt])


def test_a_deep_chain_runs_and_its_program_pickles():
    source = X
    for _ in range(10_000):
        source = Computed(operator.add, (source, Literal(1)))
    program = flatten([Different(X, Literal(MISSING))], [Formula("math.isqrt(s0 * s1)", (source, source))])
    assert load_checker(pickle.loads(pickle.dumps(program)))([5]) == (10_005,)


def test_guards_pickle():
    guards = pickle.loads(pickle.dumps([Same(field(X, "a"), Literal(MISSING)), Equal(Formula("s0 + 1", (Y,)), 3)]))
    checker = make_checker(guards, [])
    assert (checker([Thing(), 2]), checker([Thing(), 3])) == ((), None)


def test_no_reference_is_kept_whichever_step_fails():
    thing, value = Thing(), [Thing()]
    thing.items = value
    items = field(X, "items")
    guards = [Length(items, 1), Keys(Namespace(X), ("items",)), Equal(items, list(value)), Distinct((X, items))]
    gathered = [Element(items, Literal(0)), Computed(lambda *all: all, (items,) * 12), Attribute(X, "__class__")]
    watched = thing, value, value[0], vars(thing), Thing, MISSING
    for last in [Same(X, X), Same(X, items), Length(Computed(operator.neg, (items,)), 0), Same(field(X, "no"), X)]:
        checker = make_checker([*guards, last], gathered)
        before = list(map(sys.getrefcount, watched))
        for _ in range(50):
            assert (checker([thing]) is None) == (_native.first_match([(checker,)], [thing]) is None)
        assert list(map(sys.getrefcount, watched)) == before


def test_a_cycle_through_a_checker_is_collected():
    thing = Thing()
    thing.checker = make_checker([Same(X, Literal(thing))], [])
    alive = weakref.ref(thing)
    del thing
    gc.collect()
    assert alive() is None


def test_a_step_may_reenter_the_checker_and_drop_its_inputs():
    def descend(n):
        values.clear()
        candidates.clear()
        return n and checker([n - 1, Thing()])[0] + 1

    checker = make_checker([Different(Y, X)], [Computed(descend, (X,)), TypeOf(Y)])
    values, candidates = [20, Thing()], [(checker, "payload")]
    assert _native.first_match(candidates, values) == ((checker, "payload"), (20, Thing))


def test_threads_share_a_checker():
    together, results = threading.Barrier(3, timeout=60), {}
    checker = make_checker([], [X, Computed(lambda: together.wait() * 0, ()), Formula("s0 * 2", (X,))])
    threads = [threading.Thread(target=lambda n=n: results.update({n: checker([n])})) for n in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {n: (n, 0, n * 2) for n in range(3)}


def test_the_hook_does_not_see_a_checkers_functions():
    checker = make_checker([], [Formula("s0 + 1", (X,))])
    assert _native.call_hooked(lambda *_: "hooked", checker, ([1],), None) == (2,)


def test_first_match_takes_the_first():
    candidates = [(make_checker([Equal(X, value)], [X]), name) for value, name in [(1, "a"), (2, "b"), (2, "c")]]
    assert _native.first_match(candidates, [2]) == (candidates[1], (2,))
    assert _native.first_match(candidates, [3]) is _native.first_match([], []) is None


@pytest.mark.parametrize(
    "step, constant",
    [
        ("same", 0),
        ((), 0),
        (("unknown", -1), 0),
        (("same", -1), 0),
        (("same", -1, -2), 0),
        (("type_of", 0), 0),
        (("type_of", 2**80), 0),
        (("argument", -1), -1),
        (("attribute", -1, -1), 0),
        (("keys", -1, -1), []),
        (("computed",), 0),
        (("unshared",), 0),
        (("unshared", -1, -1), 2),
        (("tensor_like", -1, -1), ()),
        (("tensor_like", -1, -1), (0, 0, (1,), (), False, False)),
        (("tensor_like", -1, -1), (0, 0, ("1",), (1,), False, False)),
    ],
)
def test_a_malformed_program_is_refused(step, constant):
    with pytest.raises((TypeError, ValueError)):
        _native.Checker((step,), (constant,), (), MISSING)


def test_a_checker_refuses_other_arguments():
    checker = make_checker([], [])
    for call in (lambda: checker(), lambda: checker({}), lambda: checker([], values=[])):
        with pytest.raises(TypeError):
            call()
