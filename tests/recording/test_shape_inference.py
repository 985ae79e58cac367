"""Shape inference is memoised, and must still tell apart all that changes an operator's result."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from differential import compare_scenario, compare_with_eager

_library = torch.library.Library("tests_inference", "DEF")
_library.define("opaque(Tensor x) -> Tensor")
_library.impl("opaque", lambda x: x.repeat(2), "CPU")


def described(*tensors):
    return [(t, t.dtype, t.shape, t.stride(), t.requires_grad, t.is_leaf) for t in tensors]


def test_the_type_of_a_scalar_matters():
    def f(n, b):
        return described(n * 1, n * 1.0, n * True, n * 1j, b + True, b + 1, n * torch.tensor(1.0, dtype=torch.float64))

    assert compare_with_eager(f, torch.arange(3), torch.tensor([True])).is_whole


def test_modes_matter():
    def scenario(jit):
        f = jit(lambda x, n: described(x @ x, n / 2, torch.ones(2), x[0]))
        arguments = torch.ones(2, 2, requires_grad=True), torch.arange(2)
        seen = [f(*arguments)]
        for mode in (torch.no_grad(), torch.autocast("cpu"), torch.inference_mode()):
            with mode:
                seen.append(f(*arguments))
        torch.set_default_dtype(torch.float64)
        try:
            return seen, f(*arguments)
        finally:
            torch.set_default_dtype(torch.float32)

    assert compare_scenario(scenario).is_whole


def test_whether_a_result_is_a_view_depends_on_strides():
    def f(x):
        for source in (x, x.T):
            source.reshape(-1).add_(1)
            source.contiguous().mul_(2)
        return x

    assert compare_with_eager(f, torch.ones(3, 3)).is_whole


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_convolution_and_pooling_keep_memory_formats(layout, dynamic):
    def f(convolution, x):
        y = convolution(x)
        return described(y, F.max_pool2d(y, 2), F.avg_pool2d(y, 2), F.interpolate(y, scale_factor=2), y + 1)

    x = torch.randn(2, 3, 6, 6).contiguous(memory_format=layout)
    assert compare_with_eager(f, nn.Conv2d(3, 4, 3), x, dynamic=dynamic).is_whole


def test_the_sizes_at_which_torch_changes_its_convolution_kernel_share_a_graph():
    def scenario(jit):
        f = jit(nn.Conv1d(16, 2, 3))
        return [f(torch.randn(1, 16, length)) for length in (10, 20, 2000, 30)]

    assert compare_scenario(scenario).compilations == 2


def test_functions_that_python_wrappers_of_the_same_name_call():
    def f(x):
        spectrum = torch.stft(x.flatten(), 4, window=torch.hann_window(4), return_complex=True)
        pieces = torch.split(x, 1), torch.meshgrid(x[0], x[1], indexing="ij"), torch.broadcast_tensors(x, x[0])
        return spectrum, pieces, torch.tensordot(x, x, ([1], [1])), torch.einsum("ij->j", x), torch.cdist(x, x)

    assert compare_with_eager(f, torch.randn(2, 6)).is_whole


def test_an_aten_operator_without_a_fake_kernel_is_tried_on_zeros():
    assert compare_with_eager(lambda x: torch.geqrf(x), torch.randn(3, 2)).is_whole


def test_a_custom_operator_without_one_is_never_run_while_tracing():
    capture = compare_with_eager(lambda x: torch.ops.tests_inference.opaque(x + 1) * 2, torch.ones(2))
    assert capture.breaks == ["no-fake-kernel"]


@pytest.mark.parametrize(
    "unusual",
    [
        lambda x: x.to_sparse().to_dense(),
        lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).dequantize(),
        lambda x: torch.nested.nested_tensor([x, x[:1]]).to_padded_tensor(0.0),
    ],
    ids=["sparse", "quantized", "nested"],
)
@pytest.mark.filterwarnings("ignore:.*(prototype|deprecated)")
def test_unusual_tensors_have_their_own_reason(unusual):
    capture = compare_with_eager(lambda x: unusual(x + 1) * 2, torch.eye(2))
    assert set(capture.breaks) == {"unsupported-tensor"} and capture.runs == 2


def test_a_float_that_an_operator_must_fix_stops_recompiling():
    def scenario(jit):
        f = jit(lambda x, p: F.dropout(x.sin(), p).cos())
        return [f(torch.ones(50), step / 64) for step in range(60)]

    capture = compare_scenario(scenario)
    assert set(capture.breaks) == {"changing-value"} and not capture.fallbacks and capture.compilations < 20


def test_the_largest_of_python_floats_treats_nan_as_python_does():
    def f(x):
        value = x[0].item()
        return x * max(value, 1.0), x * max(1.0, value), x * min(value, 1.0)

    assert compare_scenario(lambda jit: [jit(f)(torch.tensor([v, 1.0])) for v in (0.5, 2.0, torch.nan)]).is_whole


@pytest.mark.parametrize("backend", [{}, {"backend": "aot_eager"}], ids=["graph", "aot"])
def test_a_size_that_depends_on_data_turns_out_to_be_one(backend):
    def scenario(jit):
        squeezed = jit(lambda mask: (found := mask.nonzero().squeeze(), found.dim(), mask.nonzero().squeeze(1)))

        @jit
        def broadcast(x, mask):
            kept = x[mask]
            return kept + x, len(kept * 2)

        masks = torch.tensor([[True, True, True], [False, True, False]])
        return [(squeezed(mask), broadcast(torch.ones(3), mask)) for mask in masks]

    capture = compare_scenario(scenario, **backend)
    assert capture.breaks == ["data-dependent-shape"] * 2 and capture.fallbacks == ["graph-failed"]


def test_a_float_that_no_int64_holds():
    def scenario(jit):
        f, seen = jit(lambda x: (x + 1, int(x))), []
        for value in (2.7, -2.7, 1e30, torch.inf, torch.nan):
            try:
                seen.append(f(torch.tensor(value)))
            except (OverflowError, ValueError) as error:
                seen.append(error)
        return seen

    capture = compare_scenario(scenario)
    assert not capture.breaks and capture.fallbacks == ["graph-failed"] * 3


def test_dropout_that_is_off_gives_the_very_tensor():
    def f(x):
        same = F.dropout(x, 0.5, training=False)
        return same.add_(1), same is x

    assert not compare_with_eager(f, torch.ones(3), dynamic=True, backend="aot_eager").breaks
