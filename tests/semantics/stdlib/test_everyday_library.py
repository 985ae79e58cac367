"""The containers and library functions that model code uses most."""

import collections
import copy
import functools
import inspect
import itertools
import math
import operator

import torch

from differential import case, probe


def vec():
    return torch.tensor([1.0, -2.0, 3.0])


@case(whole=True)
def test_dict_methods_and_live_views(jit):
    @jit
    def f(x):
        d = dict.fromkeys("ab", x) | {1: "int"}
        keys = d.keys()
        d[True] = "bool"
        d.setdefault("c", probe(x) * 2)
        d["a"] = d.pop("a") + 1
        d.update(z=0)
        return d.popitem(), [repr(key) for key in keys], list(reversed(d)), d.get("q", -1), d

    return f(vec())


@case(whole=True)
def test_set_algebra(jit):
    @jit
    def f(x, dims):
        kept = set(range(4)) - dims
        kept |= {9}
        kept.discard(0)
        return probe(x) * len(kept), sorted(kept ^ {1, 2}), kept <= frozenset(range(10)), x in {x}, kept

    return f(vec(), {1, 7})


@case(whole=True)
def test_collections_containers(jit):
    @jit
    def f(x):
        window = collections.deque(maxlen=2)
        groups = collections.defaultdict(list)
        for i in range(4):
            window.append(probe(x) * i)
            groups[i % 2].append(i)
        window.rotate()
        ordered = collections.OrderedDict(a=1, b=2, c=3)
        ordered.move_to_end("c", last=False)
        chained = collections.ChainMap({"a": 0}, ordered)
        return list(window), groups, ordered, chained["a"], collections.Counter("abaca").most_common(1)

    return f(vec())


@case(whole=True)
def test_itertools_pipeline(jit):
    @jit
    def f(x):
        scaled = (probe(x) * k for k in itertools.islice(itertools.count(1), 3))
        sums = list(itertools.accumulate(itertools.chain([x], scaled)))
        groups = [(key, list(group)) for key, group in itertools.groupby([1, 3, 2, 5], lambda n: n % 2)]
        pairs = list(itertools.zip_longest(itertools.product("ab", repeat=2), itertools.combinations(range(3), 2)))
        return [b - a for a, b in itertools.pairwise(sums)], groups, pairs

    return f(vec())


@case(whole=True)
def test_functools_and_operator(jit):
    def doubled(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs) * 2

        return wrapper

    @jit
    def f(x):
        add = doubled(functools.partial(torch.add, probe(x), alpha=3))
        product = functools.reduce(operator.mul, [x, add(x), add(x, alpha=1)])
        first, last = operator.itemgetter(0, -1)(product)
        return first + last, operator.methodcaller("sum", dim=0)(x), operator.attrgetter("dtype.is_floating_point")(x)

    return f(vec())


@case(whole=True)
def test_math_and_number_builtins(jit):
    @jit
    def f(x, n):
        exact = divmod(-n, 4), round(2.5), round(n / 3, 2), pow(n, 2, 5), n.bit_length(), 2**70 + n, math.comb(n, 2)
        return probe(x) / math.sqrt(n) + math.log2(math.prod([2, n])), exact, math.isclose(0.1 + 0.2, 0.3)

    return f(vec(), 7)


@case(whole=True)
def test_sorting_is_stable(jit):
    @jit
    def f(tensors):
        by_size = sorted(tensors.items(), key=lambda item: item[1].numel(), reverse=True)
        names = list(tensors)
        names.sort(key=functools.cmp_to_key(lambda a, b: len(a) - len(b)))
        return torch.cat([probe(t) for _, t in by_size]), names, max(tensors, key=len), min([], default=None)

    return f({"bb": torch.ones(2), "a": vec(), "cc": torch.zeros(2)})


@case(whole=True)
def test_shallow_and_deep_copies(jit):
    @jit
    def f(x, config):
        shallow, deep = copy.copy(config), copy.deepcopy(config)
        shallow["sizes"].append(3)
        deep["sizes"].append(40)
        return probe(x) * sum(deep["again"]), deep["sizes"] is deep["again"], shallow is config

    sizes = [1, 2]
    return f(vec(), {"sizes": sizes, "again": sizes}), sizes


@case(whole=True)
def test_signature_filters_keywords(jit):
    def layer(x, scale=2, *, shift=0):
        return probe(x) * scale + shift

    @jit
    def f(x, **options):
        signature = inspect.signature(layer)
        bound = signature.bind(x, **{k: v for k, v in options.items() if k in signature.parameters})
        bound.apply_defaults()
        return layer(*bound.args, **bound.kwargs), list(bound.arguments)

    return f(vec(), shift=1, unknown=9)
