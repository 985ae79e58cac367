import contextlib

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from tracer.backends.cuda_graphs.static_inputs import InputSource
from tracer.ir.fake_tensors import fake_of, meta_of, size_of
from tracer.ir.tensor_meta import TensorMeta


def made_in_inference_mode():
    with torch.inference_mode():
        return torch.ones(2, 3)


TENSORS = {
    "plain": lambda: torch.ones(2, 3),
    "scalar": lambda: torch.tensor(2),
    "slice": lambda: torch.ones(4, 6)[1:, 2::2],
    "empty slice": lambda: torch.ones(4, 6)[2:2],
    "expanded": lambda: torch.ones(3).expand(2, 3),
    "parameter": lambda: torch.nn.Parameter(torch.ones(2)),
    "with a history": lambda: (torch.ones(4, requires_grad=True) * 2)[1:],
    "conjugate": lambda: torch.ones(2, dtype=torch.complex64).conj(),
    "negative": lambda: torch.ones(2, dtype=torch.complex64).conj().imag,
    "inference": made_in_inference_mode,
    "meta": lambda: torch.ones(2, device="meta"),
}


@pytest.mark.parametrize("kind", TENSORS)
@pytest.mark.parametrize("ambient", ["none", "no_grad", "inference_mode", "fake"])
def test_a_fake_has_the_metadata_that_it_was_made_from(kind, ambient):
    meta, mode = meta_of(TENSORS[kind]()), FakeTensorMode()
    contexts = {"no_grad": torch.no_grad(), "inference_mode": torch.inference_mode(), "fake": mode}
    with contexts.get(ambient, contextlib.nullcontext()):
        grad = torch.is_grad_enabled()
        fake = fake_of(meta, mode)
        assert torch.is_grad_enabled() == grad
    assert meta_of(fake) == meta
    assert not fake._is_view()


@pytest.mark.parametrize("backed", [True, False])
@pytest.mark.parametrize("history", [True, False])
def test_symbolic_sizes_gain_no_guards(backed, history):
    env = ShapeEnv()
    if backed:
        n = env.create_symbol(7, InputSource(0), DimDynamic.DYNAMIC)
    else:
        with env.ignore_fresh_unbacked_symbols():
            n = size_of(env.create_unbacked_symint())
    mode = FakeTensorMode(shape_env=env)
    for shape, stride, offset in [((n, 3), (3, 1), 0), ((n - 2, n), (n, 1), 2 * n), ((3, n), (1, 3), 1)]:
        meta = TensorMeta(torch.float32, torch.device("cpu"), shape, stride, offset, history, not history)
        assert meta_of(fake_of(meta, mode)) == meta
    assert not env.guards
    assert not env.deferred_runtime_asserts
