"""A set iterates in CPython's order, also after it has left traced code. Keys are hashed anew at each use."""

import dataclasses
import functools
import operator

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tracer
from differential import case, compare_scenario, probe

X = torch.ones(2)
USED = set(range(0, 128, 2)) | set(range(1, 90, 2))
WORDS = {f"word{number}" for number in range(40)}
NUMBERS = st.lists(st.integers(0, 300), max_size=25).map(tuple)
CHANGES = [set.update, set.difference_update, set.intersection_update, set.symmetric_difference_update]
COMBINATIONS = [operator.or_, operator.sub, operator.xor, operator.and_, operator.ior, operator.isub]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(NUMBERS, st.lists(st.tuples(st.sampled_from(CHANGES + COMBINATIONS), NUMBERS), max_size=4))
def test_any_operations_leave_the_order_of_plain_python(first, steps):
    def build():
        members = set(first)
        for operation, numbers in steps:
            result = operation(members, set(numbers))
            members = members if result is None else result
            members.discard(first[0] if first else 0)
        return members, repr(members), probe(X)

    def scenario(jit):
        members, text, _ = jit(build)()
        order = list(members)
        members.update(range(1000, 1200, 7))
        return order, text, list(members)

    assert compare_scenario(scenario).is_whole


@case(breaks=["explicit"])
def test_the_order_survives_a_break(jit):
    @jit
    def free():
        left = set(range(128)) - USED
        edges = {(number, 1) for number in range(40)}
        edges -= {(number, 1) for number in range(30)}
        frozen = frozenset([8, 16, 0, 7, 15, 23])
        tracer.graph_break()
        return left, edges, frozen

    return [list(each) for each in free()]


@case(whole=True)
def test_text_that_lists_a_set(jit):
    def text():
        made = {f"key{number}" for number in range(60)}
        return ",".join(made), str(made), str(WORDS), repr(frozenset([8, 16, 0, 7, 15, 23])), probe(X)

    return jit(text)()


@dataclasses.dataclass(unsafe_hash=True)
class Cell:
    row: int


@case(whole=True)
def test_one_object_that_is_changed_to_look_up_several_keys(jit):
    @jit
    def walk():
        names, cursor, seen = {Cell(0): "a", Cell(1): "b"}, Cell(0), []
        for cursor.row in range(3):
            seen.append((names.get(cursor), cursor in set(names)))
        return seen, probe(X)

    return walk()


@case(whole=True)
def test_a_cache_misses_for_an_argument_that_has_changed(jit):
    @jit
    def walk():
        doubled, cursor = functools.lru_cache(lambda cell: cell.row * 2), Cell(0)
        return [doubled(cursor) for cursor.row in (1, 1, 2, 3)], probe(X)

    return walk()
