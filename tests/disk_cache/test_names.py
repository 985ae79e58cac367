import collections
import enum
import functools
import math
import operator
import re
import sys
import types

import pytest
import torch

from tracer.disk_cache import pickling
from tracer.disk_cache.names import NameNotFound, Unstorable, code_digest
from tracer.disk_cache.relocation import Relocation
from tracer.ir.guards.sources import MISSING


class Colour(enum.Enum):
    RED = 1


def helper(x):
    return x in {"a", "b", "c"}


LASTING = [
    *(None, ..., NotImplemented, MISSING, len, math.sin, operator.add, math, torch.nn.functional, helper, Colour),
    *(int, types.FunctionType, type(iter([])), type({}.keys()), collections.OrderedDict, torch.return_types.max),
    *(dict.get, int.__add__, object.__new__, vars(dict)["fromkeys"], vars(type)["__name__"], slice.start),
    *(torch.Tensor, torch.Tensor.add, torch.Tensor.split, torch.Tensor.shape, torch.sin, torch._C._nn.gelu),
    *(torch.linalg.norm, torch.is_grad_enabled, torch._C._get_tracing_state, torch.float16, torch.channels_last),
    *(vars(str)["maketrans"], vars(torch._C._VariableFunctionsClass)["split"]),
    *(torch.strided, torch.ops, torch.ops.aten, torch.ops.aten.add, torch.ops.aten.add.Tensor),
]


@pytest.mark.parametrize("value", LASTING, ids=lambda value: getattr(value, "__name__", type(value).__name__))
def test_a_lasting_object_is_found_again(value):
    assert pickling.keeps_identity(value)


@pytest.mark.parametrize(
    "value", [2**80, -0.0, 1j, "é", b"b", range(3), re.compile("a+"), torch.device("cpu"), torch.Size([2]), (1, (len,))]
)
def test_a_value_is_copied(value):
    copy = pickling.loads(pickling.dumps(pickling.constant(value)))
    assert type(copy) is type(value) and repr(copy) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        [1],
        {"a": 1},
        (1, [2]),
        object(),
        lambda: 1,
        torch.ones(1),
        torch.nn.ReLU(),
        [].append,
        functools.partial(len, []),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_object_of_the_programs_is_refused(value):
    with pytest.raises(Unstorable, match="another process couldn't find"):
        pickling.dumps(pickling.constant(value))


@pytest.mark.parametrize(
    ("owner", "name", "impostor"),
    [
        (math, "sin", math.cos),
        (math, "sin", functools.wraps(math.sin)(lambda x: 0)),
        (collections, "Counter", dict),
        (sys.modules[__name__], "helper", functools.wraps(helper)(lambda x: 0)),
        (sys.modules[__name__], "helper", None),
    ],
)
def test_another_object_under_the_name_is_not_taken(monkeypatch, owner, name, impostor):
    data = pickling.dumps(getattr(owner, name))
    with monkeypatch.context() as patches, pytest.raises(NameNotFound):
        patches.setattr(owner, name, impostor)
        pickling.loads(data)


def test_no_module_of_the_users_is_imported(monkeypatch):
    data = pickling.dumps(helper)
    monkeypatch.delitem(sys.modules, __name__)
    with pytest.raises(NameNotFound):
        pickling.loads(data)
    assert __name__ not in sys.modules


def test_code_is_bound_to_the_live_one():
    code = test_a_value_is_copied.__code__
    data = pickling.dumps(code)
    relocation, moved = Relocation(), code.replace(co_filename="other.py")
    with pytest.raises(NameNotFound):
        pickling.loads(data, relocation)
    assert relocation.pair(code, moved) and pickling.loads(data, relocation) is moved
    assert not relocation.pair(code, code)


def test_the_digest_of_code_tells_all_differences_but_its_place():
    sources = [
        "x * 1",
        "x * 1.0",
        "x * True",
        "x * 0.0",
        "x * -0.0",
        "x + 1",
        "y * 1",
        "lambda: 1",
        "lambda: 2",
    ]
    digests = {code_digest(compile(source, file, "eval")) for source in sources for file in ("a.py", "b.py")}
    assert len(digests) == len(sources)
    assert code_digest(compile("\n\nx  * 1", "c.py", "eval")) in digests
    assert code_digest(compile("x * 1", torch.__file__, "eval")) not in digests
    assert code_digest(helper.__code__.replace()) == code_digest(helper.__code__)
