"""Aliasing, exact types, tensor metadata and global modes all decide which segment runs."""

import gc

import torch
from pieces import vec
from torch import nn

from differential import case, probe


@case(whole=True)
def test_tensor_arguments_alias(jit):
    @jit
    def f(a, b):
        a.add_(1)
        return probe(b) * 2, a is b

    shared = vec()
    return f(shared, shared), f(vec(), vec()), f(shared, shared), f(shared, shared.view(3))


@case(whole=True)
def test_list_arguments_alias(jit):
    @jit
    def f(x, left, right):
        left.append(1)
        return probe(x) * len(right)

    shared = []
    return f(vec(), [], []), f(vec(), shared, shared), shared


@case(whole=True)
def test_signed_zero(jit):
    f = jit(lambda x, zero: torch.copysign(probe(x), torch.full((3,), zero)))
    return f(vec(), 0.0), f(vec(), -0.0), f(vec(), 0.0)


@case(whole=True)
def test_equal_numbers_of_different_types(jit):
    f = jit(lambda x, n, nested: (probe(x) * n, x * nested[0], type(n).__name__))
    return [f(torch.tensor([True, False]), n, (n,)) for n in (1, True, 1.0)]


@case(whole=True, compiles=2)
def test_nan_argument(jit):
    f = jit(lambda x, fill: probe(x).masked_fill(x < 0, fill))
    return [f(vec(), float("nan")) for _ in range(5)], f(vec(), 1.5)


@case(whole=True)
def test_dtype_and_string_arguments(jit):
    f = jit(lambda x, dtype, mode: torch.div(probe(x).to(dtype), 2, rounding_mode=mode))
    return [f(-vec(), dtype, mode) for dtype in (torch.float64, torch.int32) for mode in ("floor", "trunc")]


@case(whole=True)
def test_grad_and_inference_mode(jit):
    f = jit(lambda x: probe(x) * (2 if torch.is_grad_enabled() else 3))
    x = vec().requires_grad_()
    results = [f(x)]
    with torch.no_grad():
        results.append(f(x))
    with torch.inference_mode():
        results.append(f(x).is_inference())
    return results, f(x)


@case(whole=True)
def test_ambient_autocast(jit):
    @jit
    def f(x):
        y = probe(x) @ x
        return y, str(y.dtype)

    results = [f(torch.eye(2))]
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast("cpu", dtype=dtype):
            results.append(f(torch.eye(2)))
    return results


@case(whole=True)
def test_default_dtype(jit):
    f = jit(lambda n: (probe(n) / 3, torch.ones(1).element_size()))
    before = f(torch.arange(3))
    torch.set_default_dtype(torch.float64)
    try:
        return before, f(torch.arange(3))
    finally:
        torch.set_default_dtype(torch.float32)


@case(whole=True)
def test_strides_decide_whether_reshape_copies(jit):
    @jit
    def f(x):
        x.reshape(-1).zero_()
        return probe(x), x.is_contiguous()

    return f(torch.ones(3, 3)), f(torch.ones(3, 3).t())


@case(whole=True)
def test_tensor_kind(jit):
    f = jit(lambda x: (probe(x) + 1, isinstance(x, nn.Parameter), x.requires_grad, x.ndim, x.dtype))
    return [f(x) for x in (vec(), nn.Parameter(vec()), vec().requires_grad_(), vec()[None], vec().long())]


@case(whole=True)
def test_address_reused_after_an_object_died(jit):
    f = jit(lambda x, kind: probe(x) * kind.scale)
    results = []
    for scale in range(2, 6):
        kind = type("Temporary", (), {"scale": scale})
        results.append(f(vec(), kind))
        del kind
        gc.collect()
    return results


@case(whole=True)
def test_none_does_not_pass_for_an_instance(jit):
    class Cache:
        pass

    @jit
    def f(x, cache):
        if isinstance(cache, torch.Tensor):
            return probe(x) + cache
        return probe(x) * (2 if cache is None else 3)

    return f(vec(), Cache()), f(vec(), None)
