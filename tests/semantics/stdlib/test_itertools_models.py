"""`itertools`, `operator`, `heapq` and `bisect`: the same items, taken and compared at the same moments."""

import bisect
import heapq
import itertools as it
import operator
import sys

import pytest
import torch

import tracer
from differential import case, compare_scenario, compare_with_eager, probe

ITERATORS = {
    "chain": lambda source: it.chain("ab", source, []),
    "from_iterable": lambda source: it.chain.from_iterable([n] * n for n in source),
    "cycle": lambda source: it.cycle(it.islice(source, 3)),
    "repeat": lambda source: it.repeat(next(source), times=3),
    "endless": lambda source: zip(it.repeat("a"), it.count(1.5, 2), source),
    "islice": lambda source: it.islice(source, 1, 6, 3),
    "islice past its stop": lambda source: it.islice(source, 4, 2),
    "accumulate": lambda source: it.accumulate(source, operator.mul, initial=2),
    "compress": lambda source: it.compress(source, [1, 0, 1]),
    "dropwhile": lambda source: it.dropwhile(lambda n: n != 4, source),
    "takewhile": lambda source: it.takewhile(lambda n: n != 4, source),
    "filterfalse": lambda source: it.filterfalse(lambda n: n % 2, source),
    "starmap": lambda source: it.starmap(pow, zip(source, [2, 3])),
    "pairwise": it.pairwise,
    "zip_longest": lambda source: it.zip_longest("ab", source, fillvalue="-"),
    "groupby": lambda source: ((key, next(group)) for key, group in it.groupby(source, lambda n: n % 2)),
    "stale groups": lambda source: (list(group) for _, group in list(it.groupby(source))),
    "tee": lambda source: zip(*it.tee(source, 3)),
    "product": lambda source: it.product(source, "ab", repeat=2),
    "permutations": lambda source: it.permutations(source, 2),
    "combinations": lambda source: it.combinations(source, r=6),
    "with_replacement": lambda source: it.combinations_with_replacement(source, 2),
}
if sys.version_info >= (3, 12):
    ITERATORS["batched"] = lambda source: it.batched(source, 3)


def logged(log):
    for number in (3, 1, 4, 4, 5, 9, 2):
        log.append(number)
        yield number


@pytest.mark.parametrize("make", ITERATORS.values(), ids=ITERATORS)
def test_items_are_taken_at_the_same_moments(make):
    def program(x):
        log = []
        iterator = make(logged(log))
        for _ in range(8):
            log.append(("got", next(iterator, "end")))
        return probe(x), log, type(iterator).__name__

    assert compare_with_eager(program, torch.ones(2)).is_whole


@pytest.mark.parametrize(
    "name", ["chain", "cycle", "islice", "accumulate", "zip_longest", "product", "endless", "repeat"]
)
def test_a_half_used_iterator_goes_on_outside(name):
    def scenario(jit):
        @jit
        def start(x, log):
            iterator = ITERATORS[name](logged(log))
            return probe(x), next(iterator), iterator

        log = []
        _, first, iterator = start(torch.ones(2), log)
        return first, list(it.islice(iterator, 5)), log, isinstance(iterator, type(ITERATORS[name](logged([]))))

    assert not compare_scenario(scenario).probes_outside_graphs


def test_breaks_in_a_loop_over_a_chain_compile_no_more_for_a_longer_loop():
    def program(x, first, second):
        for index, step in zip(it.count(), it.chain(first, second)):
            x = probe(x) + step * index
            tracer.graph_break()
        return x

    short, long = (compare_with_eager(program, torch.ones(2), [1] * n, [2] * n) for n in (5, 40))
    assert not long.probes_outside_graphs
    assert long.compilations == short.compilations


@case(whole=True, compiles=1)
def test_a_counter_from_outside_is_an_input(jit):
    counter, twos = it.count(5, 2), it.repeat(2, 9)
    f = jit(lambda x: probe(x) * next(counter) + next(counter) * next(twos))
    return [f(torch.ones(2)) for _ in range(4)], repr(counter), repr(twos)


@case(breaks=["unsupported-arguments"])
def test_bad_arguments_give_the_real_errors(jit):
    attempts = [lambda: it.islice([], -1), lambda: it.combinations([], -1), lambda: it.count("a"), lambda: it.cycle(1)]

    @jit
    def f(x, attempt):
        try:
            attempt()
        except (TypeError, ValueError) as error:
            return probe(x), error

    return [f(torch.ones(2), attempt) for attempt in attempts]


@case(whole=True)
def test_accessors_cross_the_boundary_both_ways(jit):
    @jit
    def f(x, pick, reach, call):
        made = operator.itemgetter(1), operator.attrgetter("real.imag", "imag"), operator.methodcaller("split", sep="b")
        return call(pick([probe(x), 2, 3])[0]), reach(x), made

    outside = operator.itemgetter(0, 2), operator.attrgetter("dtype.itemsize"), operator.methodcaller("sum", dim=0)
    *results, made = f(torch.ones(2), *outside)
    return results, list(map(repr, made))


@case(whole=True)
def test_plain_operator_functions(jit):
    @jit
    def f(x):
        counted = operator.countOf([1, 2, 1.0], 1), operator.indexOf("abc", "c"), operator.inv(3)
        return operator.call(probe, x), counted, operator.concat([1], [2]), operator.iconcat([1], (2,))

    return f(torch.ones(2))


@case(whole=True)
def test_heaps_keep_ties_in_the_same_order(jit):
    @jit
    def f(x):
        heap = [3, 1.0, 2, 1, True, 2.0, 0]
        heapq.heapify(heap)
        heapq.heappush(heap, 0.0)
        taken = heapq.heappop(heap), heapq.heapreplace(heap, 5), heapq.heappushpop(heap, 1)
        best = heapq.nlargest(2, heap, key=lambda n: n % 3), heapq.nsmallest(3, heap), list(heapq.merge([1, 4], [2]))
        return probe(x), taken, heap, best

    return f(torch.ones(2))


@case(whole=True, compiles=4)
def test_bisect_on_a_changing_step_compiles_once_for_each_interval(jit):
    @jit
    def f(x, step):
        marks = [10, 20]
        bisect.insort(marks, 10.0)
        return probe(x) * 0.5 ** bisect.bisect_right(marks, step), bisect.bisect_left(marks, -10, key=abs), marks

    return [f(torch.ones(2), step) for step in range(0, 30, 2)]
