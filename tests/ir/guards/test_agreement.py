"""The evaluator in C against the one in Python, on random programs over random values."""

import itertools
import operator
import sys
import types
from collections import OrderedDict, deque

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tracer.ir.guards import predicates, sources
from tracer.ir.guards.explain import first_failure
from tracer.ir.guards.reference import Evaluation, Unreachable, exactly_equal, true_keys, true_length
from tracer.ir.guards.render import describe, prologue_text
from tracer.ir.guards.sources import MISSING, Argument, Literal
from tracer.support.checker import make_checker


class Thing:
    shared = 1

    def __init__(self, fields):
        for name, value in fields.items():
            setattr(self, name, value)

    def __repr__(self):
        assert "hypothesis" in sys._getframe(1).f_code.co_filename, "the user's __repr__ ran"
        return f"Thing({vars(self).keys()})"


def reordered(fields):
    ordered = OrderedDict(fields)
    for name in list(fields)[:1]:
        ordered.move_to_end(name)
    return ordered


NAMES = ["a", "b", "shared", "real", "cell_contents", "__class__"]
ATOMS = [0, 1, -1, 2**70, True, None, 0.0, -0.0, 1.0, float("nan"), 1j, b"a", MISSING, int, Thing, range(2), *NAMES]
atoms = st.sampled_from(ATOMS)


def containers(inner):
    items, fields = st.lists(inner, max_size=3), st.dictionaries(st.sampled_from(NAMES[:3]), inner, max_size=3)
    return st.one_of(
        fields,
        fields.map(Thing),
        fields.map(reordered),
        items,
        items.map(tuple),
        items.map(deque),
        items.map(lambda found: types.CellType(*found[:1])),
        st.dictionaries(atoms, inner, max_size=3),
        st.frozensets(atoms, max_size=2),
    )


values = st.recursive(atoms, containers, max_leaves=8)
arguments = st.lists(containers(values), min_size=2, max_size=2)


def any_source(draw, known):
    base, other = draw(st.sampled_from(known)), draw(st.sampled_from(known))
    name, key = draw(st.sampled_from(NAMES)), Literal(draw(st.sampled_from(NAMES[:3]) | atoms))
    choices = [
        sources.Entry(base, key),
        sources.Entry(sources.Namespace(base), key),
        sources.Entry(base, other),
        sources.Element(base, Literal(draw(st.integers(-3, 3)))),
        sources.Element(base, other),
        sources.Attribute(base, name),
        sources.TypeOf(base),
        sources.Inherited(base, name),
        sources.Inherited(sources.TypeOf(base), name),
        sources.Computed(len, (base,)),
        sources.Computed(operator.is_, (base, key)),
        sources.Formula("s0 + s1", (base, other)),
        Argument(draw(st.integers(0, 2)), "x"),
    ]
    return draw(st.sampled_from(choices))


def any_guard(draw, source, found, known):
    """Most of them hold, so that programs run deep."""
    other = draw(st.sampled_from(known))
    choices = [
        predicates.Same(source, Literal(found)),
        predicates.Equal(source, found),
        predicates.Different(source, other),
        predicates.Distinct((source, other, known[0])),
    ]
    if (length := true_length(found)) is not None:
        choices += [predicates.Length(source, length)] * 2
    if (keys := true_keys(found)) is not None:
        choices += [predicates.Keys(source, keys)] * 2
    if draw(st.integers(0, 9)) == 9:
        choices = [
            predicates.Same(source, other),
            predicates.Equal(source, draw(atoms)),
            predicates.Length(source, 1),
            predicates.Keys(source, ("a", "b")),
        ]
    return draw(st.sampled_from(choices))


def outcome(source, call):
    try:
        return [Evaluation(call)(source)]
    except Unreachable:
        return None


def assert_agreement(guards, gathered, call):
    failure, expected = first_failure(guards, call), [outcome(source, call) for source in gathered]
    result = make_checker(guards, gathered)(call)
    assert (result is None) == (failure is not None or None in expected)
    if result is not None:
        assert exactly_equal(result, tuple(value for (value,) in expected))
    if failure is not None:
        index = failure[0]
        assert make_checker(guards[:index], [])(call) == () and make_checker(guards[: index + 1], [])(call) is None


@settings(max_examples=200, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(arguments, arguments, st.data())
def test_random_programs(call, other_call, data):
    known, guards = [Argument(0, "x"), Argument(1, "y")], []
    for _ in range(12):
        source = any_source(data.draw, known)
        assert_agreement([], [source], call)
        if found := outcome(source, call):
            known.append(source)
            guards.append(any_guard(data.draw, source, found[0], known[:-1]))
    gathered = data.draw(st.lists(st.sampled_from(known), max_size=3))
    for values in (call, other_call, [call[0], other_call[1]], call[::-1]):
        assert_agreement(guards, gathered, values)
    assert all(map(describe, guards))
    assert "Thing(" not in prologue_text({f"n{i}": source for i, source in enumerate(known)})


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.recursive(atoms, lambda inner: st.tuples(inner) | st.lists(inner, max_size=2), max_leaves=2), min_size=2
    )
)
def test_random_comparisons(items):
    for item in items:
        assert_agreement([predicates.Equal(Argument(0, "x"), items[0])], [], [item])


def test_the_runs_of_guards_that_the_evaluator_joins():
    table = Argument(0, "table")
    entry = sources.Entry(table, Literal("a"))
    steps = [
        predicates.Different(entry, Literal(MISSING)),
        predicates.Same(sources.TypeOf(entry), Literal(OrderedDict)),
        predicates.Same(sources.TypeOf(entry), sources.TypeOf(table)),
        predicates.Same(sources.TypeOf(entry), Literal(type(MISSING))),
        predicates.Length(entry, 0),
        predicates.Same(entry, Literal(MISSING)),
        predicates.Same(sources.Inherited(entry, "shared"), sources.Entry(table, Literal("b"))),
    ]
    contents = [OrderedDict(), OrderedDict(a=1), {}, [], Thing, MISSING]
    tables = [{}, [], *({"a": content, "b": 1} for content in contents)]
    for guards, found in itertools.product(itertools.permutations(steps, 3), tables):
        for gathered in ([], [entry]):
            assert_agreement(guards, gathered, [found])


def test_the_fields_of_functions():
    def function(a=1, *, b=2):
        return function

    for name in ("__code__", "__globals__", "__closure__", "__defaults__", "__kwdefaults__"):
        source = sources.Attribute(Argument(0, "f"), name)
        for owner in (function, lambda: None, types.MethodType(function, 1), len):
            assert make_checker([], [source])([owner])[0] is getattr(owner, name, MISSING)
