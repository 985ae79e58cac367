"""Autocast, inference mode, and torch's other settings."""

import pytest
import torch
import torch.nn.functional as F
from every_backend import outcome, whole
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import tracer
from differential import case, probe


@whole
def test_nested_and_disabled_autocast(jit):
    layer = nn.Linear(4, 4)

    @jit
    def f(x):
        with torch.autocast("cpu"):
            low = layer(x)
            with torch.autocast("cpu", enabled=False):
                exact = layer(low.float())
            with torch.autocast("cpu", torch.float16, cache_enabled=False):
                half = layer(exact)
            return low, exact, half, layer(x), torch.is_autocast_enabled("cpu")

    results = f(torch.randn(2, 4))
    with torch.autocast("cpu", torch.float16):
        inside = f(torch.randn(2, 4))
    results[1].sum().backward()
    return results, inside, layer


@case(breaks=["explicit"])
def test_autocasts_weights_are_forgotten_when_it_ends_after_a_break(jit):
    layer = nn.Linear(4, 4)

    @jit
    def f(x):
        with torch.autocast("cpu"):
            y = layer(probe(x))
            tracer.graph_break()
        return y

    first = f(torch.ones(4))
    with torch.no_grad():
        layer.weight.add_(1)
    return first, f(torch.ones(4))


@whole
def test_inference_mode_inside_and_outside(jit):
    layer = nn.Linear(2, 2)

    @torch.inference_mode()
    def infer(x):
        y = layer(x).relu_()
        return y, y.is_inference(), torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    f = jit(lambda x: (infer(x), layer(x), torch.is_inference_mode_enabled()))
    with torch.inference_mode():
        inside = f(torch.ones(2))
    return f(torch.ones(2)), inside, jit(infer)(torch.ones(2))


@case(breaks=["explicit", "mode-change"])
def test_inference_mode_across_a_break(jit):
    @jit
    def f(x):
        with torch.inference_mode():
            before = probe(x)
            tracer.graph_break()
            after = probe(x)
        return before, after, probe(x)

    results = f(torch.ones(2, requires_grad=True))
    return results, [each.is_inference() for each in results], torch.is_inference_mode_enabled()


@case(breaks=[], fallbacks=["graph-failed"])
def test_an_error_in_inference_mode_leaves_it(jit):
    f = jit(torch.inference_mode()(lambda x, index: x[index]))
    return outcome(f, torch.ones(2), torch.tensor([5])), torch.is_inference_mode_enabled()


@whole
def test_choosing_the_attention_kernel(jit):
    @jit
    def f(x):
        with sdpa_kernel(SDPBackend.MATH):
            plain = F.scaled_dot_product_attention(x, x, x), torch.backends.cuda.flash_sdp_enabled()
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH], set_priority=True):
            fast = F.scaled_dot_product_attention(x, x, x), torch.backends.cuda.mem_efficient_sdp_enabled()
        return plain, fast, torch.backends.cuda.flash_sdp_enabled()

    return f(torch.randn(1, 2, 3, 8)), torch._C._get_sdp_priority_order()


@case(breaks=["mode-change"])
def test_settings_that_kernels_depend_on(jit):
    @jit
    def f(x):
        torch.set_default_dtype(torch.float64)
        wide = probe(torch.ones(1) * 0.1)
        torch.set_default_dtype(torch.float32)
        with torch.backends.mkldnn.flags(enabled=False):
            flag = torch.backends.mkldnn.enabled, probe(x)
        torch.use_deterministic_algorithms(True)
        blank = probe(torch.empty(2))
        torch.use_deterministic_algorithms(False)
        return wide, flag, blank, probe(torch.ones(1))

    return f(torch.ones(2))


@whole
def test_setting_what_is_set_already(jit):
    @jit
    def f(x):
        torch.set_default_dtype(torch.float32)
        torch.backends.cudnn.benchmark = False
        return x + 1

    return f(torch.ones(1))


@whole
def test_settings_can_be_read(jit):
    @jit
    def f(x):
        backends = torch.backends
        flags = backends.cudnn.enabled, backends.cudnn.benchmark, backends.cuda.matmul.allow_tf32
        devices = torch.cuda.is_available(), torch.cuda.device_count(), backends.mps.is_available()
        others = torch.get_default_dtype(), torch.are_deterministic_algorithms_enabled(), torch.get_num_threads()
        accelerator = torch.accelerator.is_available(), torch.cuda.is_initialized(), backends.cudnn.is_available()
        return x + 1, flags, devices, others, accelerator, torch.get_float32_matmul_precision()

    first = f(torch.ones(1))
    with torch.backends.cudnn.flags(enabled=False, benchmark=True):
        return first, f(torch.ones(1))


@case(breaks=["mode-change"])
def test_seeds_and_forked_generators(jit):
    @jit
    def f(x):
        before = probe(x + torch.rand(2))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(5)
            inside = probe(x + torch.rand(2))
        return before, inside, probe(x + torch.rand(2))

    return f(torch.zeros(2)), f(torch.zeros(2)), torch.rand(1)


def rounding():
    return torch.autograd.graph.saved_tensors_hooks(torch.round, lambda tensor: tensor)


@case(breaks=["native-call"])
def test_hooks_on_saved_tensors_inside(jit):
    @jit
    def f(x):
        with rounding():
            y = probe(x * 2).sin()
        return probe(y).cos().sum()

    x = torch.tensor([0.3, 1.7], requires_grad=True)
    f(x).backward()
    return x


@case(breaks=["real-backward"], backend="aot_eager")
def test_a_whole_step_does_not_skip_hooks_on_saved_tensors(jit):
    step, x = jit(lambda x: x.sin().sum().backward()), torch.tensor([0.3, 1.7], requires_grad=True)
    step(x)
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: print("saved") or tensor, lambda tensor: tensor):
        step(x)
    return x


@whole
def test_torchs_marks(jit):
    @torch.compiler.allow_in_graph
    def allowed(x):
        tracer.graph_break()
        return x.sin()

    @torch.compiler.assume_constant_result
    def constant():
        tracer.graph_break()
        return 3

    return jit(lambda x: allowed(x) * constant())(torch.ones(2))


def test_is_compiling_and_disable():
    @torch.compiler.disable
    def hidden(x):
        return x * 2, torch.compiler.is_compiling()

    def f(x):
        return hidden(x + 1)[1], torch.compiler.is_compiling() and torch._dynamo.is_compiling()

    with tracer.record() as report:
        assert tracer.trace(f, backend="eager")(torch.ones(1)) == (False, True)
    assert [each.reason for each in report.breaks] == ["disabled"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, the flags are a graph break")
@whole
def test_cudnn_flags_without_a_gpu(jit):
    @jit
    def f(x):
        with torch.backends.cudnn.flags(enabled=False):
            return x + 1

    return f(torch.ones(1)), torch.backends.cudnn.enabled


@case(breaks=["explicit", "mode-change"])
def test_cudnn_flags_that_are_read_or_outlast_a_break(jit):
    @jit
    def f(x):
        with torch.backends.cudnn.flags(enabled=False):
            inside = probe(x), torch.backends.cudnn.enabled
            tracer.graph_break()
        return inside, torch.backends.cudnn.enabled

    return f(torch.ones(1)), torch.backends.cudnn.enabled
