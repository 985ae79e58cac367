"""`id`, `hash`, the order of sets, weak references, and `copy`, which is built on them."""

import collections
import copy
import dataclasses
import enum
import gc
import types
import weakref

import pytest
import torch

from differential import case, compare_with_eager, probe


@dataclasses.dataclass
class Config:
    sizes: list
    dtype: torch.dtype = torch.float32
    name: str = "small"


class Slotted:
    __slots__ = ("kept", "unset")

    def __init__(self, kept):
        self.kept = kept

    def __eq__(self, other):
        return self.kept == other.kept and not hasattr(other, "unset")


class Row(list):
    pass


Pair = collections.namedtuple("Pair", "first second")
HOLDERS = {
    "dataclass": Config,
    "slots": Slotted,
    "list subclass": lambda part: Row([part]),
    "named tuple": lambda part: Pair(part, 1.5),
    "ordered dict": lambda part: collections.OrderedDict(b=part, a=(1, "x")),
    "default dict": lambda part: collections.defaultdict(list, a=part),
    "deque": lambda part: collections.deque([part], maxlen=3),
    "namespace": lambda part: types.SimpleNamespace(part=part, tags={1, 2}, device=torch.device("cpu")),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_copies_share_what_they_should(hold):
    def program(x, part, holder):
        copies = copy.copy(holder), copy.deepcopy(holder), copy.deepcopy(hold(part))
        part.append(2)
        return probe(x), copies

    part = [1]
    assert compare_with_eager(program, torch.ones(2), part, hold(part)).is_whole


@case(whole=True, compiles=1)
def test_deep_copies_of_new_instances_share_a_segment(jit):
    @jit
    def f(x, config):
        twin = copy.deepcopy(config)
        return probe(x) * twin.sizes[0], twin.sizes[1] is twin.sizes, twin.sizes is config.sizes

    configs = [Config([2]) for _ in range(4)]
    for config in configs:
        config.sizes.append(config.sizes)
    return [f(torch.ones(2), config) for config in configs]


@case(whole=True, compiles=2)
def test_ids_as_keys_guard_only_which_objects_are_the_same(jit):
    @jit
    def f(*tensors):
        seen = {id(each): each for each in (*tensors, tensors[0] + 1)}
        return sum(map(probe, seen.values())), len(seen)

    pool = [torch.full((2,), float(n)) for n in range(6)]
    return [f(pool[a], pool[b]) for a, b in [(0, 1), (2, 3), (4, 4), (5, 0), (1, 1)]]


@case(breaks=["unsupported-arguments"])
def test_ids_meet_addresses_from_outside(jit):
    @jit
    def f(x, y, known):
        ours = {id(x)}
        return probe(x), id(x) in known, id(y) in set(known), len(ours & known), next(iter(known)) in ours, ours

    x, y = torch.ones(2), torch.ones(2)
    results = [f(*pair, {id(x)}) for pair in [(x, y), (y, x)]]
    return [(*result[:-1], result[-1] == {id(x)}) for result in results]


@case(whole=True)
def test_hashes_are_the_real_ones(jit):
    key = object()
    f = jit(lambda x: (probe(x), hash("a"), hash((1, "a", (2.5, None), key)), hash(frozenset({-1})), hash(Pair(1, 2))))
    _, text, mixed, *others = f(torch.ones(2))
    return text, mixed == hash((1, "a", (2.5, None), key)), others


@case(whole=True)
def test_equality_is_never_asked_about_a_key_with_another_hash(jit):
    class Key:
        def __init__(self, n):
            self.n = n

        def __hash__(self):
            return self.n

        def __eq__(self, other):
            return self.n == other.n

    @jit
    def f(x):
        table = {"name": 0, x: 1, Key(1): 2, (Key(2), 0): 3}
        return probe(x) * table[Key(1)] + table[Key(2), 0], Key(7) in table

    return f(torch.ones(2))


@pytest.mark.parametrize("members", [{1, 8, 16}, {16, 8, 1}, {"a", "bb", "c", "d"}, set(range(0, 200, 7))])
def test_sets_derived_from_outside_keep_their_order(members):
    def program(x):
        grown = members | {24, 3}
        grown.add(32)
        return probe(x), list(members), list(grown), list(members - {8}), list({9, 1, 17})

    assert not compare_with_eager(program, torch.ones(2)).probes_outside_graphs


@case(whole=True)
def test_weak_references_follow_their_object(jit):
    class Parent:
        scale = 2

    parent = Parent()
    reference = weakref.ref(parent)

    @jit
    def f(x):
        child = Parent()
        child.myself = weakref.ref(child)
        return probe(x) * getattr(reference(), "scale", -1), child.myself() is child, child

    *alive, child = f(torch.ones(2))
    del parent
    gc.collect()
    return alive, child.myself() is child, f(torch.ones(2))[0]


@case(whole=True)
def test_weak_containers(jit):
    class Layer:
        pass

    scales, names = weakref.WeakKeyDictionary(), weakref.WeakValueDictionary()

    @jit
    def f(x, layer):
        names["last"] = layer
        return probe(x) * scales.setdefault(layer, len(scales) + 1), names["last"] is layer, weakref.WeakSet() != 1

    first, second = Layer(), Layer()
    results = [f(torch.ones(2), layer) for layer in (first, second, first)]
    return results, scales[first], scales[second]


@case(breaks=["unsupported-arguments"])
def test_a_weak_reference_to_a_dropped_object_is_dead(jit):
    @jit
    def f(x):
        reference = weakref.ref(Config([]))
        return probe(x), reference()

    return f(torch.ones(2))


@case(whole=True)
def test_deep_copies_of_tensors_are_clones(jit):
    @jit
    def f(x, y):
        record = dataclasses.asdict(Config([x, y, probe(x) + 1, x.shape]))
        record["sizes"][0].add_(1)
        return record

    x, y = torch.ones(2), torch.zeros(2)
    return f(x, y), x


@case(breaks=["unsupported-arguments"])
def test_deep_copies_of_tensors_share_storage_as_the_originals_do(jit):
    @jit
    def f(x, y):
        first, second = copy.deepcopy([x, y])
        first.add_(1)
        return probe(second)

    x = torch.ones(2)
    return f(x, torch.ones(2)), f(x, x.detach()), f(x, x[:1]), f(x, x)


@case(whole=True, compiles=2)
def test_a_changing_number_is_a_key_without_being_fixed(jit):
    @jit
    def f(x, step, history):
        history[step] = probe(x) * step
        scratch = {step: 1, (step, "next"): 2, -1: 3}
        scratch[step + 1] = history.get(step - 1, x)
        return history[step] + scratch[step, "next"], scratch, 1000 in scratch

    history = {0: torch.zeros(2)}
    return [f(torch.ones(2), step, history) for step in range(1, 9)], history


@case(whole=True)
def test_changing_keys_notice_when_they_become_equal(jit):
    @jit
    def f(x, one, other, outside):
        table = {one: "one", 3: "three", (other, 0): "pair"}
        table[other] = outside[one] = "other"
        outside.pop(other, None)
        return probe(x), table, table.get(5), (one, 0) in table, outside.get(4), one > 6 and list(outside)

    outside = {4: "four"}
    pairs = [(0, 1), (1, 2), (2, 2), (3, 1), (5, 3), (4.0, 5), (1, 0), (2, 4), (7, 2)]
    return [(f(torch.ones(2), *pair, outside), dict(outside)) for pair in pairs]


@case(whole=True, compiles=3)
def test_a_cache_by_length_settles_on_a_hit_and_a_miss(jit):
    masks = {}

    @jit
    def f(x):
        key = len(x), x.dtype
        if key not in masks:
            masks[key] = torch.arange(len(x))
        return probe(x) * masks[key][-1]

    return [f(torch.ones(length)) for length in (2, 3, 4, 5, 6, 7, 7)], masks


@case(whole=True, compiles=1)
def test_the_order_of_a_set_is_not_guarded_where_nothing_sees_it(jit):
    @jit
    def f(x, names):
        return probe(x) * len(names - {"a"}), sorted(names | {"z"}), frozenset(names) == set(names)

    names = [f"layer{n}" for n in range(6)]
    shrunk = set(names) | set(range(99))
    shrunk -= set(range(99))
    return [f(torch.ones(2), each) for each in (set(names), set(reversed(names)), shrunk)]


@case(breaks=["unsupported-arguments"])
def test_sets_of_objects_with_their_own_hash_keep_their_order(jit):
    Mode = enum.Enum("Mode", "A B C D E F")
    return jit(lambda x: (probe(x), [mode.name for mode in set(Mode)], len({Mode.A} | {Mode.B})))(torch.ones(2))


@case(whole=True, compiles=3)
def test_a_changing_string_is_stored_without_being_fixed(jit):
    @jit
    def f(x, step, record):
        vars(record)[f"step{step}"] = probe(x) * step
        return record.step5

    record = types.SimpleNamespace(step5=None)
    return [f(torch.ones(2), step, record) for step in range(9)], vars(record)


@case(whole=True, compiles=4)
def test_the_length_of_a_growing_dict_needs_no_guard_on_its_keys(jit):
    @jit
    def f(x, table):
        table[len(table)] = table["last"] = probe(x)
        table.pop("first", None)
        return x * len(table)

    table = {"first": None}
    return [f(torch.ones(2), table) for _ in range(12)], list(table)


@case(whole=True)
def test_slots_of_a_weak_reference_start_unset(jit):
    class Reference(weakref.ref):
        __slots__ = ("callback", "kind", "referent")

    def f(x):
        reference = Reference(x)
        return probe(x), [hasattr(reference, name) for name in Reference.__slots__]

    return jit(f)(torch.ones(2))
