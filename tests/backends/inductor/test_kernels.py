"""The kernels that products and convolutions get on the CPU give eager's results, whichever is chosen."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from jobs import assert_runs_like, compiled, make_job, reloaded
from torch import nn

from differential import compare_scenario
from tracer.backends.choice import compile_jobs
from tracer.backends.inductor import lowerings
from tracer.runtime import rollback
from tracer.settings import Settings
from tracer.support import huge_pages, products
from tracer.support.products import Kernel, choose_kernel, product
from tracer.torch_compat.processor import vector_bits

pytestmark = pytest.mark.skipif(not vector_bits(), reason="these kernels are for x86 CPUs with AVX2")
CLOSE = {"rtol": 1e-4, "atol": 1e-3}


@pytest.fixture(autouse=True)
def amd(monkeypatch):
    monkeypatch.setattr(products, "is_amd", lambda: True)
    monkeypatch.setattr(products, "vector_bits", lambda: 256)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 7, 96])
def test_the_thin_kernel_at_every_edge(rows, threads):
    for depth, features in [(256, 64), (263, 65), (1031, 17), (20_000, 1), (20_000, 2), (9_000, 5), (257, 1003)]:
        left, right = torch.randn(rows, depth + 3)[:, 1:-2], torch.randn(features, depth + 5)[:, 5:].t()
        bias = torch.randn(features)
        assert choose_kernel(rows, depth, features, 1, 1) is Kernel.THIN
        threads(1)
        alone = product(left, right, bias)
        torch.testing.assert_close(alone, left @ right + bias, **CLOSE)
        threads(3)
        assert torch.equal(product(left, right, bias), alone)


def test_the_thin_kernel_keeps_special_values_to_their_row_and_column():
    left, weight = torch.randn(4, 300), torch.randn(70, 300)
    left[1, 299], left[2, 0], weight[69, 5], weight[3, 299] = torch.inf, torch.nan, -torch.inf, 0
    torch.testing.assert_close(product(left, weight.t()), left @ weight.t(), equal_nan=True, **CLOSE)


@pytest.mark.parametrize("bits", [256, 512])
def test_every_layout_of_a_large_product(monkeypatch, bits):
    monkeypatch.setattr(products, "vector_bits", lambda: bits)

    def layouts(rows, columns):
        return torch.randn(rows, columns), torch.randn(columns, rows).t(), torch.randn(rows, columns + 1)[:, 1:]

    for left, right, bias in itertools.product(layouts(130, 260), layouts(260, 520), [None, torch.randn(520)]):
        result = product(left, right, bias)
        torch.testing.assert_close(result, left @ right + (0 if bias is None else bias), **CLOSE)
        assert result.is_contiguous()
    assert choose_kernel(130, 260, 520, 1, 1) is Kernel.ONEDNN
    assert choose_kernel(130, 260, 520, 1, 520) is (Kernel.ONEDNN if bits == 512 else Kernel.BLAS)


def test_other_cpus_keep_blas(monkeypatch):
    monkeypatch.setattr(products, "is_amd", lambda: False)
    assert {choose_kernel(rows, 768, 768, 1, 1) for rows in (1, 64, 4096)} == {Kernel.BLAS}


def test_generated_code_passes_views_and_survives_storage():
    def program(x, wide, weight, bias):
        fixed = F.linear(x[1:, 4:304].sin(), weight[2:, :300], bias[::2][:78]) + F.linear(x[2:3, 7:307], weight[2:, 1:])
        return torch.cat([fixed, F.linear(x[:2, :301], weight)[:, 2:]]), F.linear(wide, weight), x[:, :80] @ weight

    inputs = torch.randn(5, 320)[1:], torch.randn(700, 301), torch.randn(80, 301), torch.randn(160)
    graph = compiled(program, *inputs)
    assert graph.code().count("tracer_thin_product(") == 3 and graph.code().count("tracer_product(") == 1
    for run in (graph.run, reloaded(graph)):
        assert_runs_like(program, run, *inputs, **CLOSE)


def test_weights_stay_live_and_rows_may_change():
    def scenario(jit):
        model = nn.Sequential(nn.Linear(256, 300), nn.GELU(), nn.Linear(300, 64))
        traced, results = jit(model), []
        for rows in (3, 5, 400, 2):
            results.append(traced(torch.randn(rows, 256)))
            results[-1].square().mean().backward()
            model[0].weight.data.numpy()[:] *= 1.5
        return results, model

    assert compare_scenario(scenario, 1e-4, backend="inductor").is_whole


def test_convolutions_as_products():
    def program(x, point, strided, window, line, bias):
        y = F.conv2d(F.conv2d(x, point, bias).relu(), strided, stride=2, padding=1)
        z = F.conv2d(y, window, bias, stride=(2, 1), padding=(1, 2), dilation=(1, 2))
        return y, z, F.conv1d(x.flatten(2), line, bias)

    weights = [torch.randn(shape) / 8 for shape in [(96, 32, 1, 1), (40, 96, 1, 1), (96, 40, 3, 2), (96, 32, 1), (96,)]]
    inputs = torch.randn(2, 32, 7, 5), *weights
    graph = compiled(program, *inputs)
    assert "extern_kernels.convolution" not in graph.code()
    results = assert_runs_like(program, graph.run, *inputs, **CLOSE)
    assert [each.stride() for each in results] == [each.stride() for each in program(*inputs)]


def test_a_step_with_batch_norms_copies_nothing_and_fails_like_eager(monkeypatch):
    copies, clone_all = [], rollback.clone_all
    monkeypatch.setattr(rollback, "clone_all", lambda tensors: copies.append(len(tensors)) or clone_all(tensors))

    def scenario(jit):
        model = nn.Sequential(nn.Conv2d(32, 48, 1), nn.BatchNorm2d(48), nn.ReLU(), nn.Conv2d(48, 32, 1), nn.Flatten())
        loss_of = jit(lambda x, labels: F.cross_entropy(model(x), labels))
        copies.clear()
        loss_of(torch.randn(4, 32, 3, 3), torch.tensor([0, 5, 2, 7])).backward()
        assert not copies
        with pytest.raises(IndexError):
            loss_of(torch.randn(4, 32, 3, 3), torch.tensor([0, 5, 2, 999]))
        return model

    assert not compare_scenario(scenario, 1e-4, backend="inductor").breaks


def test_bfloat16_is_widened_where_the_cpu_lacks_it(monkeypatch):
    monkeypatch.setattr(lowerings, "multiplies_slowly", lambda dtype: dtype is torch.bfloat16)

    def program(x, weight, bias):
        return F.linear(x, weight, bias), x @ x.mT, F.conv1d(x, weight[:6, :8, None])

    inputs = [(torch.randn(shape) / 4).bfloat16() for shape in [(2, 8, 256), (64, 256), (64,)]]
    graph = compiled(program, *inputs)
    assert "tracer_thin_product(" in graph.code()
    assert_runs_like(program, graph.run, *inputs, rtol=0.02, atol=0.02)


@pytest.mark.skipif(huge_pages.ADVICE is None, reason="only Linux has the advice")
def test_a_large_buffer_gets_huge_pages():
    def program(x):
        return x[:, None] * x

    x = torch.randn(3000)
    graph = compiled(program, x)
    assert "tracer_use_huge_pages(" in graph.code()
    assert_runs_like(program, reloaded(graph), x)


def test_a_convolution_compiles_once_for_lengths_that_pick_different_kernels():
    def scenario(jit):
        layer = jit(nn.Conv1d(8, 4, 3).requires_grad_(False), dynamic=True)
        return [layer(torch.randn(1, 8, length)) for length in (50, 5_000)]

    capture = compare_scenario(scenario, 1e-4, backend="inductor")
    assert capture.is_whole and not capture.recompiles


@pytest.mark.parametrize("dtypes", [(torch.float32, torch.bfloat16), (torch.bfloat16, torch.float32)])
def test_operands_of_mixed_dtypes_reach_eagers_kernel_and_its_error(dtypes):
    inputs = torch.randn(4, 256).to(dtypes[0]), torch.randn(128, 256).to(dtypes[1])
    [graph] = compile_jobs([make_job(lambda x, weight: F.linear(x, weight), *inputs)], Settings())
    with pytest.raises(RuntimeError, match="same dtype"):
        graph.run(*inputs)


def test_an_empty_batch_keeps_its_strides():
    images, weight = torch.randn(0, 32, 4, 4), torch.randn(64, 32, 1, 1)
    [result] = compiled(lambda x, w: F.conv2d(x, w), images, weight).run(images, weight)
    assert result.stride() == F.conv2d(images, weight).stride()
