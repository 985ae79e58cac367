from collections import OrderedDict

import pytest

from tracer.cpython.instructions import Marker
from tracer.cpython.iterators import SEQUENCE_ITERATORS, container_of, parts_of, peek, skip


class Lying(list):
    def __getitem__(self, index):
        return "lie"


LIST, DICT, ORDERED = [1, 2, 3], {"a": 1, "b": 2, "c": 3}, OrderedDict(a=1, b=2, c=3)
MUTABLE = [(LIST, LIST), (DICT, DICT), (DICT.values(), DICT), (DICT.items(), DICT), (ORDERED.items(), ORDERED)]
MAKERS = [lambda each=each, walk=walk: walk(each) for each, _ in MUTABLE for walk in (iter, reversed)]
MAKERS += [lambda each=each: iter(each) for each in [(1, 2), range(9, 0, -4), range(2**70, 2**70 + 2), Lying(LIST), []]]


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("used", range(5))
def test_peeking_tells_what_comes_and_takes_nothing(make, used):
    iterator = make()
    assert type(iterator) in SEQUENCE_ITERATORS
    skip(iterator, used)
    seen = [peek(iterator, ahead) for ahead in range(5)]
    assert seen == [next(iterator, Marker.EXHAUSTED) for _ in range(5)]
    assert [each for each in seen if each is not Marker.EXHAUSTED] == list(make())[used:]


@pytest.mark.parametrize("walk", [iter, reversed])
@pytest.mark.parametrize("iterable, container", MUTABLE)
def test_the_container_is_known_until_the_end(iterable, container, walk):
    iterator = walk(iterable)
    skip(iterator, 1)
    assert container_of(iterator) is container
    assert container_of(iter((LIST,))) is None


def test_an_iterator_that_has_given_its_last_item_still_sees_the_list_grow():
    items = [1]
    iterator = iter(items)
    skip(iterator, 1)
    assert container_of(iterator) is items
    skip(iterator, 1)
    assert container_of(iterator) is None


def test_changed_containers():
    table, items = {1: 2}, [1, 2, 3]
    keys, backwards = iter(table), reversed(items)
    table[3] = items.pop()
    with pytest.raises(RuntimeError, match="changed size"):
        peek(keys, 0)
    assert peek(backwards, 1) is Marker.EXHAUSTED and list(backwards) == []


def test_parts():
    a, b = iter("abc"), iter("de")
    counted = enumerate(a, 5)
    next(counted)
    assert parts_of(counted) == (a, 6)
    assert parts_of(zip(a, b)) == ((a, b), False)
    assert parts_of(zip(a, strict=True)) == ((a,), True)
    assert parts_of(map(max, a, b)) == (max, (a, b))
    assert parts_of(filter(None, a)) == (None, a)
    with pytest.raises(TypeError):
        parts_of(a)
