"""Guards on tensors and modes, by the fast route and by the portable one."""

import contextlib
import sys
import threading
import warnings

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tracer.ir.guards.explain import first_failure
from tracer.ir.guards.predicates import SameModes, TensorLike, Unshared
from tracer.ir.guards.reference import Evaluation
from tracer.ir.guards.sources import Argument, Attribute, Computed, Literal
from tracer.support.checker import bind_torch, make_checker, uses_shortcuts
from tracer.torch_compat import shortcuts
from tracer.torch_compat.modes import current_modes
from tracer.torch_compat.probes import describe_tensor

X = Argument(0, "x")
DEVICES = [
    "cpu",
    "meta",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.fixture(autouse=True, scope="module", params=["fast", "portable"])
def route(request):
    uses_shortcuts()
    assert bind_torch(portable=request.param == "portable") == (request.param == "fast")
    yield
    bind_torch(portable=False)


def like(tensor, **changes):
    return TensorLike(X, *describe_tensor(tensor)._replace(**changes))


def verdicts(guard, *calls):
    """Of one checker, in order, since it learns from the tensors that pass. Python must agree with it."""
    checker = make_checker([guard], [])
    results = [checker(values) is not None for values in calls]
    assert results == [first_failure([guard], values) is None for values in calls]
    return results


class Watched(torch.Tensor):
    @classmethod
    def __torch_function__(cls, *args, **kwargs):
        raise SystemExit("__torch_function__ ran")


class Refusing(TorchFunctionMode):
    def __torch_function__(self, *args, **kwargs):
        raise SystemExit("the mode ran")


class Dispatching(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        raise SystemExit("__torch_dispatch__ ran")


class Passing(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("device", DEVICES)
def test_each_piece_of_metadata_counts(device):
    x = torch.empty(2, 3, device=device)
    with torch.inference_mode():
        frozen = x.clone()
    others = [
        x.double(),
        x[:1],
        x[0],
        x[None],
        x.new_empty(3, 2).t(),
        x.clone().requires_grad_(),
        frozen,
        torch.empty(2, 3, device="meta" if device == "cpu" else "cpu"),
        None,
    ]
    for other in others:
        assert verdicts(like(x), [other], [x], [other], [x.clone()]) == [False, True, False, True]
    assert verdicts(like(frozen), [frozen], [x], [frozen]) == [True, False, True]


def test_none_matches_any_extent():
    guard = like(torch.empty(2, 3), shape=(None, 3), stride=(None, 1))
    assert verdicts(guard, [torch.empty(5, 3)], [torch.empty(0, 9)[:, :3]], [torch.empty(2, 4)]) == [True, True, False]
    deep = torch.empty(1, 2, 1, 2, 1, 2, 3)
    assert verdicts(like(deep), [deep], [deep], [deep[..., :2]]) == [True, True, False]


@pytest.mark.filterwarnings("ignore")
def test_unusual_tensors_fail():
    x, z = torch.ones(2, 2), torch.ones(2, 2, dtype=torch.complex64)
    unusual = [
        torch._neg_view(x),
        x.to_sparse(),
        x.to_sparse_csr(),
        torch.nested.nested_tensor(list(x)),
        torch.quantize_per_tensor(x, 1.0, 0, torch.qint8),
        torch._efficientzerotensor((2, 2)),
        torch._to_functional_tensor(x),
        torch.Tensor._make_subclass(Dispatching, x),
        torch.Tensor._make_wrapper_subclass(Dispatching, (2, 2)),
    ]
    assert verdicts(like(x), [x], *([tensor] for tensor in unusual)) == [True] + [False] * len(unusual)
    assert verdicts(like(z), [z], [z.conj()]) == [True, False]

    def inside(wrapped):
        assert verdicts(like(x, requires_grad=wrapped.requires_grad), [wrapped]) == [False]
        return wrapped.sum()

    torch.func.vmap(inside)(torch.ones(3, 2, 2))
    torch.func.grad(inside)(x)


def test_no_torch_function_runs_and_none_stays_disabled():
    plain = torch.ones(4, 3)[1:].requires_grad_()
    plain.grad = grad = torch.ones(3, 3)
    watched = torch.Tensor._make_subclass(Watched, plain, True)
    guards = [like(plain), Unshared((X,), ())]
    gathered = [
        Computed(torch.Tensor.size, (X, Literal(-1))),
        Computed(torch.Tensor.stride, (X, Literal(0))),
        Computed(torch.Tensor.storage_offset, (X,)),
        Computed(torch.Tensor.numel, (X,)),
        Attribute(X, "is_leaf"),
        Attribute(X, "grad"),
    ]
    checker = make_checker(guards, gathered)
    assert checker([watched]) == tuple(map(Evaluation([watched]), gathered)) == (3, 3, 3, 9, True, None)
    with Refusing():
        before = current_modes()
        assert checker([plain])[-1] is grad and first_failure(guards, [plain]) is None
        assert current_modes() == before


def test_a_size_that_does_not_exist_is_a_failure():
    checker = make_checker([], [Computed(torch.Tensor.size, (X, Literal(2)))])
    assert [checker([value]) for value in (torch.ones(1, 2), torch.ones(1, 2, 3), [1])] == [None, (3,), None]


def test_the_grad_of_a_non_leaf_does_not_warn():
    inner, retaining = (torch.ones(2, requires_grad=True) * 2 for _ in range(2))
    retaining.retain_grad()
    retaining.sum().backward()
    checker = make_checker([], [Attribute(X, "grad")])
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert checker([inner]) == (None,) and checker([retaining])[0] is retaining.grad
    assert not caught


@pytest.mark.parametrize("device", DEVICES)
def test_unshared_looks_at_storages(device):
    w, v, r, s = (Argument(i, name) for i, name in enumerate("wvrs"))
    a, b, c, empty = (torch.empty(size, device=device) for size in (4, 4, 4, 0))
    calls = {
        "apart": [a, b, c, c[1:]],
        "empty": [empty, empty, empty, a],
        "two written": [a[:3], a[2:], b, c],
        "written and read": [a, b, c, b.detach()],
        "no tensor": [a, b, c, None],
    }
    assert verdicts(Unshared((w, v), (r, s)), *calls.values()) == [True, True, False, False, False]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float64])
def test_unshared_looks_at_each_views_own_span(dtype):
    w, r = Argument(0, "w"), Argument(1, "r")
    flat = torch.empty(12, dtype=dtype)
    grid = flat.view(3, 4)
    apart = [[flat[:4], flat[4:]], [flat[3], flat[4]], [grid[1], grid[2].expand(5, 4)], [flat, flat[5:5]]]
    overlapping = [[flat[:5], flat[4:]], [flat[3], flat[3]], [grid[:2].T, flat[7]], [grid[:, 0], grid[:, 1]]]
    assert verdicts(Unshared((w,), (r,)), *apart, *overlapping) == [True] * 4 + [False] * 4


def test_unshared_sees_two_storages_over_one_buffer():
    buffer = bytearray(400)
    pieces = [torch.frombuffer(buffer, dtype=torch.uint8, offset=(i * 37 % 100) * 4, count=4) for i in range(100)]
    across, whole = (torch.frombuffer(buffer, dtype=torch.uint8, offset=3, count=count) for count in (2, 390))
    sources = [Argument(i, f"t{i}") for i in range(101)]
    assert verdicts(Unshared(tuple(sources[:100]), ()), pieces) == [True]
    guard = Unshared((sources[73],), (*sources[:73], *sources[74:]))
    assert verdicts(guard, [*pieces, pieces[1]], [*pieces, across], [*pieces, whole]) == [True, False, False]


def test_no_tensor_is_kept():
    x = torch.ones(2, requires_grad=True)
    x.grad = grad = torch.ones(2)
    gradient = Attribute(X, "grad")
    checker = make_checker([SameModes(current_modes()), like(x), Unshared((X,), (gradient,))], [gradient])
    before = sys.getrefcount(x), sys.getrefcount(grad)
    assert all(checker([x]) is not None for _ in range(20))
    assert (sys.getrefcount(x), sys.getrefcount(grad)) == before


@contextlib.contextmanager
def setting(get, put, value):
    before = get()
    put(value)
    try:
        yield
    finally:
        put(before)


def attribute(owner, name, value):
    return setting(lambda: getattr(owner, name), lambda new: setattr(owner, name, new), value)


def flipped(owner, name):
    return attribute(owner, name, not getattr(owner, name))


CHANGES = {
    "grad mode": torch.no_grad,
    "inference mode": torch.inference_mode,
    "cpu autocast": lambda: torch.autocast("cpu"),
    "cuda autocast": lambda: setting(lambda: False, lambda on: torch.set_autocast_enabled("cuda", on), True),
    "default dtype": lambda: setting(torch.get_default_dtype, torch.set_default_dtype, torch.float64),
    "number of torch function modes": Refusing,
    "`__torch_function__` of subclasses": torch._C.DisableTorchFunctionSubclass,
    "dispatch mode": Passing,
    "dispatch mode, transform": torch.autograd.forward_ad.dual_level,
    "number of threads": lambda: setting(torch.get_num_threads, torch.set_num_threads, torch.get_num_threads() % 2 + 1),
    "deterministic algorithms": lambda: setting(lambda: False, torch._C._set_deterministic_algorithms, True),
    "CUDA matmul precision": lambda: attribute(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    "oneDNN matmul precision": lambda: attribute(torch.backends.mkldnn.matmul, "fp32_precision", "bf16"),
    "oneDNN convolution precision": lambda: attribute(torch.backends.mkldnn.conv, "fp32_precision", "bf16"),
    "cuDNN convolution precision": lambda: attribute(torch.backends.cudnn.conv, "fp32_precision", "ieee"),
    "cuBLAS float16 reduction": lambda: flipped(torch.backends.cuda.matmul, "allow_fp16_reduced_precision_reduction"),
    "oneDNN": lambda: setting(torch._C._get_mkldnn_enabled, torch._C._set_mkldnn_enabled, False),
    "flash attention": lambda: sdpa_kernel(SDPBackend.MATH),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_of_mode_is_noticed_and_named(name):
    guards = [SameModes(current_modes())]
    outside = make_checker(guards, [])
    assert outside([]) == ()
    with CHANGES[name]():
        inside = make_checker([SameModes(current_modes())], [])
        assert [outside([]), inside([])] * 2 == [checker([]) for checker in (outside, inside) * 2] == [None, ()] * 2
        assert first_failure(guards, [])[1].startswith(name)
    assert (outside([]), inside([])) == ((), None)


def test_two_values_of_one_mode_differ():
    for first, second in [
        (torch.device("meta"), torch.device("cpu")),
        (torch.autocast("cpu", torch.bfloat16), torch.autocast("cpu", torch.float16)),
    ]:
        with first:
            checker = make_checker([SameModes(current_modes())], [])
            assert checker([]) == ()
        with second:
            assert checker([]) is None


@pytest.mark.filterwarnings("ignore")
def test_transforms_and_other_threads_have_their_own_modes():
    checker, results = make_checker([SameModes(current_modes())], []), []

    def probe(x):
        results.append(checker([]))
        return x + 1

    probe(1)
    torch.func.vmap(probe)(torch.ones(2))
    torch.jit.trace(probe, torch.ones(2), check_trace=False)
    with torch.no_grad():
        thread = threading.Thread(target=probe, args=(1,))
        thread.start()
        thread.join()
    assert results == [(), None, None, ()]


def test_the_self_test_rejects_a_wrong_or_absent_symbol(monkeypatch):
    address = shortcuts._address
    with Refusing(), Passing(), torch.inference_mode():
        assert shortcuts.find_shortcuts() is not None
    monkeypatch.setattr(shortcuts, "_address", lambda name: address(name.replace("get_sizes", "get_strides")))
    assert shortcuts.find_shortcuts() is None
    monkeypatch.setattr(shortcuts, "_address", lambda name: 0)
    assert shortcuts.find_shortcuts() is None
    assert not any(reader.address for reader in shortcuts.find_readers())
