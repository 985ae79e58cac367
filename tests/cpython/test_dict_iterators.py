import sys
from collections import OrderedDict

import pytest

from tracer.cpython.dict_iterators import copy_of

pytestmark = [
    pytest.mark.parametrize("kind", [dict, OrderedDict]),
    pytest.mark.parametrize("view", ["keys", "values", "items"]),
    pytest.mark.parametrize("start", [iter, reversed]),
]


def test_a_copy_goes_on_from_the_same_place(kind, view, start):
    keys = [object() for _ in range(6)]
    mapping = kind(zip(keys, range(6)))
    del mapping[keys[2]]
    iterator, expected = start(getattr(mapping, view)()), list(start(getattr(mapping, view)()))
    counts = list(map(sys.getrefcount, keys))
    for taken in range(7):
        assert list(copy_of(iterator)) == expected[taken:]
        copy_of(iterator)
        next(iterator, None)
    del iterator
    assert all(after <= before for after, before in zip(map(sys.getrefcount, keys), counts))


@pytest.mark.parametrize("change", [lambda mapping: mapping.update(z=1), lambda mapping: mapping.clear()])
def test_a_copy_notices_a_change_as_the_original_does(kind, view, start, change):
    mapping = kind(a=1, b=2, c=3)
    iterator = start(getattr(mapping, view)())
    next(iterator)
    change(mapping)
    for each in (copy_of(iterator), iterator):
        with pytest.raises(RuntimeError):
            next(each)
