"""`functools`. Caches hold and count just what they would in plain Python."""

import dataclasses
import functools

import pytest
import torch

import tracer
from differential import case, compare_scenario, probe


@pytest.mark.parametrize("options", [{}, {"maxsize": None}, {"typed": True}], ids=str)
def test_a_cache_counts_and_stores_as_in_python(options):
    def scenario(jit):
        log = []

        @functools.lru_cache(**options)
        def table(size, scale=1):
            log.append((size, scale))
            return probe(torch.arange(3.0)) * size * scale

        @jit
        def f(x):
            tables = table(2), table(2), table(2.0), table(2, scale=3), table(2, scale=3.0), table(2, 3)
            return x + sum(tables), [one is other for one in tables for other in tables], tables[0]

        results = [f(torch.ones(3)) for _ in range(3)]
        return results, log, tuple(table.cache_info()), results[0][2] is results[2][2] is table(2)

    capture = compare_scenario(scenario)
    assert capture.is_whole and capture.compilations == 2


@case(whole=True)
def test_a_cached_result_outlives_what_it_was_made_from(jit):
    settings = {"scale": 2}
    scale = functools.cache(lambda: settings["scale"])
    f = jit(lambda x: probe(x) * scale())
    first = f(torch.ones(2))
    settings["scale"] = 3
    stale = f(torch.ones(2))
    scale.cache_clear()
    return first, stale, f(torch.ones(2)), tuple(scale.cache_info())


@case(whole=True, compiles=1)
def test_a_cached_constant_needs_no_second_segment(jit):
    is_wide = functools.cache(lambda width: width > 8)
    f = jit(lambda x: probe(x) * is_wide(16))
    return [f(torch.ones(2)) for _ in range(3)], tuple(is_wide.cache_info())


@case(breaks=["unsupported-arguments"])
def test_a_small_cache_forgets_in_the_same_order(jit):
    log = []

    @functools.lru_cache(maxsize=2)
    def note(key):
        log.append(key)
        return key * 2

    f = jit(lambda x: (probe(x), [note(key) for key in "abacba"]))
    return f(torch.ones(2)), f(torch.ones(2)), log, tuple(note.cache_info())


@case(whole=True)
def test_failures_are_counted_and_not_stored(jit):
    inverse = functools.cache(lambda n: 1 / n)

    @jit
    def f(x):
        try:
            return inverse(0)
        except ZeroDivisionError:
            return probe(x) * inverse(2), tuple(inverse.cache_info())

    return f(torch.ones(2)), f(torch.ones(2)), tuple(inverse.cache_info())


@case(whole=True)
def test_a_cache_that_is_made_inside(jit):
    @jit
    def f(x):
        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        return probe(x) * fibonacci(20), tuple(fibonacci.cache_info()), fibonacci

    *results, fibonacci = f(torch.ones(2))
    return results, fibonacci(21), tuple(fibonacci.cache_info()), fibonacci.__name__


@case(whole=True)
def test_cached_methods_tell_instances_and_equal_keys_apart(jit):
    @dataclasses.dataclass(frozen=True)
    class Size:
        rows: int

    class Masks:
        @functools.lru_cache
        def of(self, size):
            return [torch.ones(size.rows)]

    f = jit(lambda x, masks, size: (probe(x), masks.of(size)))
    one, other = Masks(), Masks()
    found = [f(torch.ones(2), masks, Size(rows))[1] for masks, rows in [(one, 1), (other, 1), (one, 1), (one, 2)]]
    return found, [each is found[0] for each in found], tuple(Masks.of.cache_info())


@case(breaks=["explicit"])
def test_a_break_inside_a_cached_function(jit):
    @functools.cache
    def scale(n):
        tracer.graph_break()
        return n + 1

    f = jit(lambda x: probe(x) * scale(1))
    return f(torch.ones(2)), f(torch.ones(2)), tuple(scale.cache_info())


@case(whole=True)
def test_cached_property_is_computed_once(jit):
    class Table:
        calls = 0

        @functools.cached_property
        def values(self):
            self.calls += 1
            return probe(torch.arange(2.0))

    table = Table()
    f = jit(lambda x: x + table.values + table.values)
    return f(torch.ones(2)), f(torch.ones(2)), vars(table)


@case(whole=True)
def test_singledispatch_sees_later_registrations(jit):
    @functools.singledispatch
    def scale(value):
        return 1

    f = jit(lambda x: probe(x) * scale(x) * scale([]))
    first = f(torch.ones(2))
    scale.register(torch.Tensor, lambda value: 5)
    return first, f(torch.ones(2))


@case(whole=True)
def test_partials_merge_and_escape(jit):
    class Scaler:
        def scale(self, x, by):
            return probe(x) * by

        double = functools.partialmethod(scale, by=2)

    @jit
    def f(x):
        inner = functools.partial(torch.add, alpha=2)
        outer = functools.partial(inner, x, alpha=3)
        return outer(x), Scaler().double(x), outer

    *results, outer = f(torch.ones(2))
    return results, outer.func is torch.add, outer.args, outer.keywords


@case(whole=True)
def test_orderings_from_comparisons(jit):
    @functools.total_ordering
    class Rank:
        def __init__(self, n):
            self.n = n

        def __lt__(self, other):
            return self.n < other.n

    @jit
    def f(x, key):
        return probe(x), Rank(2) >= Rank(1), sorted([1, 3, 2], key=key), max([1, 3, 2], key=key), key(1) == key(1)

    return f(torch.ones(2), functools.cmp_to_key(lambda a, b: b - a))
