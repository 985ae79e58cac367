"""Strides, dtypes, random numbers and modes of what leaves a graph that Inductor has compiled."""

import pytest
import torch
import torch.nn.functional as F
from jobs import compiled
from torch import nn

import tracer
from differential import compare_scenario


def compare(scenario, tolerance=None, **options):
    capture = compare_scenario(scenario, tolerance, backend="inductor", **options)
    assert capture.is_whole, capture
    return capture.result


@pytest.mark.parametrize("dynamic", [False, True])
def test_operands_of_different_layouts(dynamic):
    def blend(image, mask):
        pointwise = torch.lerp(mask, image, 0.5), mask - image, F.gelu(mask) * image, torch.copysign(image, mask)
        others = mask.masked_fill(image > 0, 0), image.roll(1, 1), image.cumsum(2), image.tril(), F.elu(image)
        return pointwise, others, torch.where(mask > 0, image, mask), image.sort(1)

    image = torch.randn(2, 4, 5, 3).permute(0, 3, 1, 2)
    compare(lambda jit: jit(blend)(image, torch.randn(2, 3, 4, 5)), dynamic=dynamic)


def test_out_keeps_its_layout_where_sizes_are_symbolic():
    def program(a, b):
        total, grown = b * 2, a.new_empty(0)
        return torch.add(a, a, out=total), torch.add(b, b, out=grown)

    compare(lambda jit: jit(program)(torch.randn(3, 3), torch.randn(3, 3).t()), dynamic=True)


def test_as_strided_sees_eagers_layout_of_a_temporary():
    compare(lambda jit: jit(lambda x: (x.t() * 2).as_strided((3, 2), (1, 1)) + 1)(torch.randn(3, 4)))


def test_as_strided_follows_the_offset_of_an_input():
    def scenario(jit):
        base, window = torch.arange(10.0), jit(lambda x: x.as_strided((2,), (1,), 4) + 1)
        return [window(base[start : start + 6]) for start in (0, 2, 4)]

    assert set(compare_scenario(scenario, backend="inductor").breaks) == {"eager-kernel"}


def test_as_strided_on_a_view_with_gaps():
    def program(x):
        y = x + 1
        return y[:, ::2].as_strided((2, 2), (4, 1), 1) * 2, torch.as_strided_scatter(y[:, :3], x[0, :2], (2,), (3,))

    assert compare_scenario(lambda jit: jit(program)(torch.randn(4, 4)), backend="inductor").breaks == ["eager-kernel"]


def test_bytes_are_interpolated_by_eagers_kernel():
    image = torch.randint(256, (1, 3, 5, 5), dtype=torch.uint8)
    resize = lambda image: F.interpolate(image + 1, (7, 8), mode="bilinear")
    assert compare_scenario(lambda jit: jit(resize)(image), backend="inductor").breaks == ["eager-kernel"]


def test_a_lazily_negated_input_is_refused():
    with pytest.raises(NotImplementedError, match="resolve_neg"):
        compiled(lambda x: x + 1, torch.ones(2, dtype=torch.complex64).conj().imag)


def test_a_lazily_negated_result_stays_a_view():
    def parts(x):
        z = torch.fft.fft(x.sin()) * 1j
        return z.real, z.conj().imag, z.conj().imag * 2

    compare(lambda jit: jit(parts)(torch.randn(4)))


def test_rounding_on_purpose_is_kept():
    compare(lambda jit: jit(lambda x: (x - x.bfloat16().float(), x - x.half().float()))(torch.randn(8) * 1000))


def test_a_changing_number_is_rounded_to_the_tensors_precision():
    def scenario(jit):
        x, judge = torch.tensor([0.1, 0.2, 0.3], dtype=torch.bfloat16), jit(lambda x, n: (x == n, x <= n, x % n))
        return [judge(x, number) for number in (0.1, 0.2, 0.3)]

    compare(scenario, tolerance=0)


def test_each_autocast_dtype_gets_its_own_graph():
    def scenario(jit):
        results = []
        for dtype in torch.bfloat16, torch.float16:
            with torch.autocast("cpu", dtype):
                results.append(jit(lambda x: (x @ x).relu())(torch.ones(2, 2)))
        return results

    compare(scenario)


def test_results_made_in_inference_mode_are_inference_tensors():
    def predict(x):
        outside = x + 1
        with torch.inference_mode():
            return outside, outside * 2

    assert compare(lambda jit: [each.is_inference() for each in jit(predict)(torch.ones(2))]) == [False, True]


def test_random_numbers_are_eagers_in_the_forward_and_the_backward():
    def scenario(jit):
        model = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.3, batch_first=True)
        noisy = jit(lambda x: model(x + torch.randn_like(x))[torch.randperm(2)] * torch.rand(8).bernoulli())
        for _ in range(2):
            noisy(torch.randn(2, 3, 8)).square().sum().backward()
        return model, torch.rand(())

    compare(scenario, tolerance=1e-4)


def test_inductors_stream_is_an_option():
    def draw(**options):
        torch.manual_seed(0)
        return tracer.trace(torch.rand_like, options=options)(torch.ones(8))

    own = draw(fallback_random=False)
    assert torch.equal(own, draw(fallback_random=False)) and not torch.equal(own, draw())


@pytest.mark.filterwarnings("ignore:Warning only once")
def test_a_kernel_that_the_program_has_put_over_an_operator_is_called():
    def scenario(jit):
        traced, x = jit(lambda x: x.erfinv() + 1), torch.rand(3)
        before = traced(x)
        with torch.library._scoped_library("aten", "IMPL") as library:
            library.impl("erfinv", torch.neg, "CPU")
            during = traced(x)
        return before, during, traced(x)

    capture = compare_scenario(scenario, backend="inductor")
    assert capture.breaks == ["eager-kernel"] and not capture.fallbacks
