import math
import operator

import pytest
import torch

from tracer.ir.guards.explain import first_failure
from tracer.ir.guards.predicates import Different, Distinct, Equal, Keys, Length, Same, SameModes, TensorLike, Unshared
from tracer.ir.guards.reference import Evaluation
from tracer.ir.guards.render import LONGEST, describe, prologue_text, spell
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
from tracer.torch_compat.modes import current_modes

X, Y = Argument(0, "x"), Argument(1, "y")
ROWS = Computed(torch.Tensor.size, (X, Literal(0)))
VECTOR = TensorLike(X, torch.float32, torch.device("cpu"), (4,), (None,), False, False)


class Shy:
    def __init__(self, **fields):
        vars(self).update(fields)

    def __repr__(self):
        raise SystemExit("__repr__ ran")


def field(owner, name):
    return Entry(Namespace(owner), Literal(name))


def member(owner, table, name):
    return Entry(field(owner, table), Literal(name))


def call(function, *operands):
    return Computed(function, tuple(Literal(each) if isinstance(each, int | float) else each for each in operands))


def cell(function, index):
    return Attribute(Element(Attribute(function, "__closure__"), Literal(index)), "cell_contents")


def closure(scale):
    return lambda: scale


SPELLINGS = {
    "x.layers[0].weight": member(member(member(X, "_modules", "layers"), "_modules", "0"), "_parameters", "weight"),
    "x.groups[0]['lr']": Entry(Element(field(X, "groups"), Literal(0)), Literal("lr")),
    "getattr(x, 'a b')": field(X, "a b"),
    "CONFIG.depth": field(Entry(Attribute(X, "__globals__"), Literal("CONFIG")), "depth"),
    "scale": cell(Literal(closure(1)), 0),
    "x.__closure__[1].cell_contents": cell(X, 1),
    "type(x).forward": Inherited(TypeOf(X), "forward"),
    "x.shape[0]": ROWS,
    "x.stride(1)": call(torch.Tensor.stride, X, 1),
    "(1 - x ** y) * y": call(operator.mul, call(operator.sub, 1, call(operator.pow, X, Y)), Y),
    "x - (y - 1)": call(operator.sub, X, call(operator.sub, Y, 1)),
    "x == len(y)": call(int.__eq__, X, call(set.__len__, Y)),
    "(-2) ** x": call(operator.pow, -2, X),
    "not x < math.sqrt(y)": call(operator.not_, call(operator.lt, X, call(math.sqrt, Y))),
    "x.shape[0] * (y + 1)": Formula("s0 * s1", (ROWS, call(operator.add, Y, 1))),
    "x[a Shy]": Entry(X, Literal(Shy())),
}


@pytest.mark.parametrize("text", SPELLINGS)
def test_a_source_reads_as_the_user_wrote_it(text):
    assert spell(SPELLINGS[text]) == text


def test_a_label_wins():
    source = cell(X, 0)
    spell(source)
    source.__dict__["label"] = "model"
    assert (spell(source), spell(field(source, "training"))) == ("model", "model.training")


def test_a_deep_chain_that_doubles_stays_short():
    source = X
    for _ in range(10_000):
        source = call(operator.or_, source, source)
    assert len(spell(source)) == LONGEST
    assert Evaluation([3])(source) == 3
    assert prologue_text({"result": source}).count("\n") == 10_000


def test_a_prologue_is_python_that_computes_the_numbers():
    step = call(operator.add, Y, 1)
    correction = call(operator.sub, 1, call(operator.pow, 0.9, step))
    names = {"x": X, "root": call(math.sqrt, correction), "size": Formula("s0 // s1", (ROWS, step)), "c": correction}
    text = prologue_text(names)
    assert text == "t0 = y + 1\nc = 1 - 0.9 ** t0\nroot = math.sqrt(c)\nsize = x.shape[0] // t0\n"
    scope = {"math": math, "x": torch.ones(9), "y": 2}
    exec(text, scope)
    assert all(scope[name] == Evaluation([scope["x"], 2])(names[name]) for name in ("root", "size", "c"))


@pytest.mark.parametrize(
    "guard, text",
    [
        (Same(field(X, "forward"), Literal(MISSING)), "x.forward is absent"),
        (Same(TypeOf(X), Literal(torch.nn.Linear)), "type(x) is Linear"),
        (Different(X, Y), "x is not y"),
        (Equal(call(operator.gt, X, 1), True), "(x > 1) == True"),
        (Keys(X, ("a", 1)), "list(x) == ['a', 1]"),
        (VECTOR, "x is a torch.float32 tensor on cpu, shape [4], stride [*]"),
        (Unshared((X,), (Y,)), "x share no memory with one another or with y"),
    ],
)
def test_a_guard_describes_itself(guard, text):
    assert describe(guard) == text


def test_modes_are_described():
    assert "grad mode True" in describe(SameModes(current_modes()))


SHARED = torch.ones(2)
CAUSES = {
    "`x.shape[0]`: 4 -> 8": (VECTOR, torch.ones(8)),
    "`x.dtype`: torch.float32 -> torch.int64": (VECTOR, torch.arange(4)),
    "`x.ndim`: 1 -> 2": (VECTOR, torch.ones(4, 1)),
    "`x`: a tensor -> None": (VECTOR, None),
    "`x`: a plain tensor -> one with the dispatch keys Negative": (VECTOR, torch._neg_view(torch.ones(4))),
    "`x.training`: True -> False": (Same(field(X, "training"), Literal(True)), Shy(training=False)),
    "`x.forward`: absent -> a Shy": (Same(field(X, "forward"), Literal(MISSING)), Shy(forward=Shy())),
    "`x`: a Shy -> a Shy (another object)": (Same(X, Literal(Shy())), Shy()),
    "`x`: (1, 2) -> [a Shy]": (Equal(X, (1, 2)), [Shy()]),
    "`x > 4`: True -> False (`x` is 3)": (Equal(call(operator.gt, X, 4), True), 3),
    "`len(x)`: 0 -> 1": (Length(X, 0), {1: 2}),
    "`x`: the same object as `y` -> 3": (Same(X, Y), 3),
    "`x` gained the key 'b'": (Keys(X, ("a",)), {"a": 1, "b": 2}),
    "`list(x)`: ['a', 'b'] -> ['b', 'a']": (Keys(X, ("a", "b")), {"b": 1, "a": 2}),
    "`x.inner` is absent": (Length(field(field(X, "inner"), "items"), 0), Shy()),
    "`1 / x` raises ZeroDivisionError": (Equal(call(operator.truediv, 1, X), 1.0), 0),
    "`y` is now the same object as `x`": (Distinct((X, Y)), SHARED),
    "`x`, which is written, now shares memory with `y`": (Unshared((X,), (Y,)), SHARED[1:]),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_a_failure_is_explained(cause):
    guard, value = CAUSES[cause]
    assert first_failure([Same(X, X), guard, Different(X, X)], [value, SHARED]) == (1, cause)
