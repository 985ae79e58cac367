"""For each workaround, a scenario of the same name that goes wrong without it. `test_workarounds.py` runs them."""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._inductor import lowering
from torch._inductor.cpu_vec_isa import pick_vec_isa
from torch.nn.attention.flex_attention import flex_attention

ORDER = torch.tensor([2, 0, 3, 1])


class Program(NamedTuple):
    scenario: Callable
    tolerance: float | None = None
    crashes: bool = False
    """Whether the fault may end the process."""
    raises: bool = False
    """Whether one of its calls fails, and so is run again as plain Python."""
    only_on: str | None = None
    """The instruction set or device under which the fault is known to show."""


PROGRAMS = {}


def program(scenario=None, **traits):
    if scenario is None:
        return lambda scenario: program(scenario, **traits)
    PROGRAMS[scenario.__name__] = Program(scenario, **traits)


def outcome(function, *args):
    try:
        return function(*args)
    except (RuntimeError, IndexError) as error:
        return type(error).__name__


def with_gradients(function, *inputs):
    leaves = [each.requires_grad_() for each in inputs]
    result = function(*leaves)
    result.backward(torch.linspace(1, 2, result.numel()).view(result.shape))
    return result, leaves


def matrices(count):
    return [torch.randn(4, 4) for _ in range(count)]


def with_inputs(function, *inputs):
    return function(*inputs), inputs


calls = []


@torch.library.custom_op("faulty_programs::count", mutates_args=())
def count(x: torch.Tensor, label: str) -> torch.Tensor:
    calls.append(label)
    return x + len(calls)


count.register_fake(lambda x, label: torch.empty_like(x))


def with_calls(function, *inputs):
    calls.clear()
    return function(*inputs), list(calls)


# copies.py


@program
def keep_copies_that_show(jit):
    def copies(x, w):
        y, old = w @ w, x.clone()
        x.add_(1)
        old[ORDER[:2]] = 0.0
        return old, y.clone().t(), y.clone()

    return with_inputs(jit(copies), *matrices(2))


@program
def scatter_from_copies(jit):
    def permute(x):
        y = x @ x
        y[ORDER] = y.clone()
        return y

    return jit(permute)(*matrices(1))


@program
def scatter_into_copies(jit):
    def patch_and_reset(x, y):
        patched = torch.select_scatter(x, y[0], 0, 2)
        x.fill_(-1)
        return patched

    return with_inputs(jit(patch_and_reset), *matrices(2))


# cpp.py


@program(crashes=True, only_on="AVX512", tolerance=1e-3)
def tile_reductions_on_one_axis(jit):
    def mix(image):
        active = F.gelu(image)
        wide = F.pad(active.permute(3, 2, 1, 0), (0, 0, 0, 42), value=0.5)
        return F.pad(active, (0, 0, 0, 0, 0, 42), value=0.5) @ wide

    return jit(mix)(torch.randn(1, 8, 50, 50).contiguous(memory_format=torch.channels_last))


@program(crashes=True)
def keep_remainders_nonnegative(jit):
    return jit(lambda x: (x.t() * 2).flatten().repeat_interleave(2).flip(0), dynamic=True)(torch.randn(3, 3))


@program(tolerance=0)
def counted_values_keep_their_dtype(jit):
    def counted(x):
        steps = torch.arange(len(x))
        wrapped = steps.byte() * 50, steps.int() * 1103515245, (steps * 9).char(), steps.bool(), (steps * 99).bfloat16()
        return [each.double() + x for each in wrapped], torch.arange(len(x), dtype=torch.uint8).neg().double()

    return jit(counted)(torch.zeros(19, dtype=torch.float64))


@program
def split_only_loops_that_divide(jit):
    def stretch(x, scales):
        return x * scales.repeat_interleave(16, 1)[:, :40]

    return jit(stretch)(torch.randn(3, 40), torch.randn(3, 3))


@program
def precise_expm1(jit):
    return jit(lambda x: x.expm1() / x)(torch.full((32,), 1e-9))


@program
def precise_atanh(jit):
    return jit(lambda x: x.atanh() / x)(torch.full((32,), 1e-9))


@program
def keep_roundings_in_kernels(jit):
    return jit(lambda x: x - x.bfloat16().float())(torch.randn(8) * 1000)


@program(only_on="AVX512")
def floats_wrap_into_small_integers(jit):
    values = torch.tensor([math.nan, math.inf, -math.inf, 300.5, -129.0, 70000.0, 3e9, -1.5]).repeat(8)
    flat = jit(lambda x: (x.char(), x.byte(), x.short(), x.double().char(), x.bfloat16().char()))(values)
    return flat, jit(lambda x: x.char(memory_format=torch.channels_last))(values[:36].view(2, 3, 2, 3))


@program
def sums_wrap_around(jit):
    return jit(lambda x: x + 1 > x)(torch.tensor([2**31 - 1], dtype=torch.int32))


@program
def differences_wrap_around(jit):
    return jit(lambda x: x - 1 < x)(torch.tensor([-(2**31)], dtype=torch.int32))


@program
def products_wrap_around(jit):
    return jit(lambda x: x * 2 > 0)(torch.tensor([2**30], dtype=torch.int32))


# effects.py


@program
def eager_random_numbers(jit):
    return jit(lambda x: F.dropout(x, 0.5) + torch.randn_like(x))(torch.ones(20)), torch.rand(())


def divide_for_the_error_alone(jit):
    def validated(x):
        7 // x
        return x + 1

    return [outcome(jit(validated), torch.tensor([n])) for n in (1, 0)]


@program(raises=True)
def keep_operators_whose_result_is_unused(jit):
    return divide_for_the_error_alone(jit)


@program
def keep_equal_calls_apart(jit):
    def twice(x, y):
        return (x * count(y, "same") + count(y, "same")).sin()

    return with_calls(jit(twice), torch.randn(4, requires_grad=True), torch.ones(4))


@program(raises=True)
def keep_the_order_of_nodes(jit):
    def divide_first(x, y):
        share = 7 // x
        return count(y, "after the division").sin(), share + 1

    return with_calls(lambda: [outcome(jit(divide_first), torch.tensor([n]), torch.ones(2)) for n in (1, 0)])


@program(raises=True)
def keep_the_order_of_kernels(jit):
    return divide_for_the_error_alone(jit)


# gradients.py


@program
def trainable_lstm(jit):
    lstm = nn.LSTM(2, 3)
    jit(lambda x: lstm(x)[0])(torch.randn(2, 1, 2)).sum().backward()
    return lstm


@program(only_on="AVX512")
def compare_extremes_with_stored_values(jit):
    return with_gradients(jit(lambda x: x.sigmoid().amax(1)), torch.randn(200, 3))


@program
def note_what_eager_saves(jit):
    """Every input would be copied, and a write to one that eager mode has saved would pass."""
    x, w = torch.randn(4), torch.randn(4, requires_grad=True)
    y = jit(lambda x, w: (x * w).sum())(x, w)
    x.add_(1)
    return outcome(y.backward)


@program
def save_copies_of_what_may_change(jit):
    scale, batch = torch.ones(4, requires_grad=True), torch.randn(4)
    loss = jit(lambda x: ((x - 0.5) * scale).sum())(batch)
    batch.zero_()
    loss.backward()
    return scale


# operators.py


@program
def round_each_half_precision_result(jit):
    return jit(lambda x: (x * 1024) / 1024)(torch.full((8,), 100.0, dtype=torch.half))


@program
def avg_pool_backward_with_ceil_mode(jit):
    return with_gradients(jit(lambda x: F.avg_pool2d(x, 3, stride=2, ceil_mode=True)), torch.randn(1, 2, 6, 8))


@program
def floor_division_of_floats(jit):
    x, y = torch.tensor([[1.0, 0.5, math.inf], [0.1, -math.inf, 2]], dtype=torch.float64)
    return jit(lambda x, y: (x // y, x // 0.1, torch.div(x, y, rounding_mode="floor"), x % y))(x, y)


@program
def remainder_in_half_precision(jit):
    return jit(lambda x: x.fmod(math.tau))(torch.tensor([math.tau, 2 * math.tau], dtype=torch.bfloat16))


@program
def comparisons_in_half_precision(jit):
    return jit(lambda x: (x == 0.1, x <= 0.1, x < 257))(torch.tensor([0.1, 256], dtype=torch.bfloat16))


@program(only_on="AVX512")
def extremes_of_small_integers(jit):
    pixels = torch.arange(21, 0, -1, dtype=torch.uint8) + 20
    return jit(lambda x, y: (x.min(), x.argmin(), (y > -1).min(1).indices))(pixels, torch.randn(19, 40))


@program
def flat_position_of_an_extreme(jit):
    return jit(lambda x: (x.t() + 1).argmax())(torch.randn(6, 9))


@program
def arithmetic_that_widens_small_integers(jit):
    def widened(x):
        return [(-each).float() for each in (x.abs(), x.sign(), x.pow(2), x.pow(x), x.fmod(7), x.char().abs())]

    return jit(widened)(torch.tensor([128], dtype=torch.uint8))


@program
def variance_in_double_precision(jit):
    return jit(lambda x: x.std(1))(torch.randn(2, 40) * 1e25) / 1e25


@program
def mean_beside_a_variance(jit):
    return jit(lambda x: torch.var_mean(x, 1))(torch.tensor([[1.0, math.inf, 2.0], [1.0, 2.0, 4.0]]))


@program
def addend_that_is_ignored(jit):
    def product(junk, a, b):
        return torch.addmm(junk, a, b, beta=0), torch.addmv(junk[0], a, b[:, 0], beta=0)

    return jit(product)(torch.full((1, 1), math.nan), torch.ones(1, 3), torch.ones(3, 1))


@program
def products_of_integers(jit):
    def products(a, b):
        return a[None, :1] @ b[None], torch.addmv(a[0], a, b[0]), a[0] @ b[0]

    return jit(products)(*torch.randint(2**20, (2, 3, 3), dtype=torch.int32))


@program
def truth_of_bytes(jit):
    return jit(lambda x: (x.any(), x.all(0)))(torch.tensor([[0, 3], [2, 1]], dtype=torch.uint8))


@program
def reductions_to_narrow_integers(jit):
    def totals(x):
        return x.sum(1, dtype=torch.bool), x.prod(1, dtype=torch.uint8), x.sum(1, dtype=torch.int8)

    return jit(totals)(torch.randint(1, 4, (3, 70)))


@program(only_on="AVX512")
def hyperbolic_functions_of_large_values(jit):
    """Eager mode takes its own vector routines only from two vectors on."""
    curves = jit(lambda *inputs: [(x.sinh(), x.cosh(), (x * 1e30).asinh()) for x in inputs])
    return curves(torch.full((16,), 89.0), torch.full((32,), 89.0))


@program
def margin_losses_stay_whole(jit):
    scores = torch.tensor([[math.nan, 0.0, 1.0], [0.5, math.inf, 1.0], [0.5, 0.0, -math.inf]])
    return jit(F.multi_margin_loss)(scores, torch.tensor([1, 1, 2]), reduction="none")


@program(tolerance=0, only_on="AVX512_BF16")
def transposed_convolution_in_half_precision(jit):
    return jit(F.conv_transpose2d)(torch.randn(1, 4, 4, 4).bfloat16(), torch.randn(4, 4, 3, 3).bfloat16(), stride=2)


def with_warnings(jit, function, *inputs):
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always", FutureWarning)
        warnings.filterwarnings("always", ".*complex")
        result = jit(function, options={"force_disable_caches": True})(*inputs)
    return result, [str(each.message) for each in given if "force_disable_caches" not in str(each.message)]


@program
def no_warning_about_torchs_own_code(jit):
    return with_warnings(jit, lambda x: (x + 1).diagonal().sum(), *matrices(1))


@program
def no_warning_about_complex_numbers(jit):
    lowering._warn_complex_not_supported.cache_clear()
    return with_warnings(jit, lambda x: torch.fft.fft(x).exp(), *matrices(1))


# patterns.py


@program
def no_folding_of_constants(jit):
    def neutral(x):
        return x * 0, 1 / (x.trunc() + torch.zeros_like(x)), x.sin() * False

    return jit(neutral)(torch.tensor([math.inf, -0.25]))


@program
def no_padding_in_place(jit):
    def project(x, weight, bias):
        return F.linear(F.pad(x.tanh() * 2, (0, -3, 0, 0)), weight, bias)

    return jit(project)(torch.randn(4, 11), torch.randn(5, 8), torch.randn(5))


@program
def nothing_fused_into_flex_attention(jit):
    if not pick_vec_isa():
        pytest.skip("Inductor's kernel needs vector instructions")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "flex_attention called without")
        return jit(lambda *qkv: flex_attention(*qkv) * 2)(*(torch.randn(1, 2, 32, 16) for _ in range(3)))


@program
def multiply_by_alpha(jit):
    return jit(lambda x, a: (x.add(a.t() @ a, alpha=0.5), (a @ a).add(x, alpha=3)))(*matrices(2))


@program
def keep_running_sums(jit):
    def positions(x):
        return torch.full((3,), 7).cumsum(0, dtype=torch.int32), torch.ones(4, 4, dtype=torch.bool).cumsum(0), x + 1

    return jit(positions)(*matrices(1))


@program
def keep_casts_that_round(jit):
    return jit(lambda x: x - x.bfloat16().float())(torch.randn(8) * 1000)


@program
def keep_shuffles(jit):
    """The rules are only set up once a graph has had a `bmm`."""
    return jit(lambda x, y: (x[torch.randperm(3)] + 1, y @ y))(torch.randn(8, 2), torch.ones(2, 3, 3))


@program(tolerance=1e-4)
def fuse_only_plain_attention(jit):
    def slots_compete(q, k, v):
        return q + (q @ k.transpose(-2, -1) / 4.0).softmax(dim=-2) @ v

    return jit(slots_compete)(*torch.randn(3, 2, 3, 5, 16).clone())


# scheduling.py


@program
def writes_in_order(jit):
    def mask_after_scatter(x, y):
        z = x.index_add(1, ORDER, x)
        z[torch.eye(4, dtype=torch.bool)] = 0
        y.t().copy_(y.roll(1, 1))
        return z

    return with_inputs(jit(mask_after_scatter), *matrices(2))


@program
def reads_before_second_writes(jit):
    def clip_and_mix(x, y):
        x[y > 0] = 2.0
        x[:, 1:] += x.flip(1)[:, :-1]

    return with_inputs(jit(clip_and_mix), *matrices(2))


@program(tolerance=1e-4)
def reads_keep_waiting_for_writes(jit):
    def pool_where_low(x, weight, is_high):
        features = F.conv2d(x, weight, padding=1)
        return torch.where(is_high, features, F.max_pool2d(features, 3, stride=1, padding=1))

    pool, is_high = jit(pool_where_low), torch.randn(1, 4, 6, 7) > 0
    return with_gradients(lambda *leaves: pool(*leaves, is_high), torch.randn(1, 3, 6, 7), torch.randn(4, 3, 3, 3))


@program(only_on="cuda")
def scatters_end_before_reads(jit):
    def group_totals(x, groups):
        return x.new_zeros(1, 4).scatter_add_(0, groups[:, None].expand_as(x), x).index_select(0, groups)

    return jit(group_totals)(torch.randn(8, 4, device="cuda"), torch.zeros(8, dtype=torch.long, device="cuda"))


@program
def reads_through_other_dtypes_before_writes(jit):
    def digest(words):
        halves = words.view(torch.int32) + 7
        halves.mul_(3)
        words[:, 1:3] = 0
        return halves.view(torch.int64)

    return with_inputs(jit(digest), torch.arange(24).view(4, 6))


@program
def pieces_kept_apart(jit):
    def reuse_pieces(x, y):
        z, other = x + 1, y + 1
        z[ORDER] = torch.stack([y + 1, z]).sum(0)
        return z, other[None][0], torch.cat([other, other.clone()], 1).softmax(1)

    return jit(reuse_pieces)(*matrices(2))


@program
def layouts_where_sizes_depend_on_data(jit):
    def pick(x):
        rows = x[x[:, 0] > 0]
        return rows.t().contiguous() + 1, rows.t().contiguous().t() * 2, rows.t()[1:]

    return jit(pick)(torch.rand(6, 4))


@program
def results_keep_a_common_base(jit):
    def two_views(x):
        whole = x.t() * 2
        return whole.t(), whole[None][0].mul_(0.5)

    return jit(two_views)(*matrices(1))


@program(only_on="cuda")
def no_tiles_where_sizes_depend_on_data(jit):
    return jit(lambda x: x[x[:, 0] > 0].t().contiguous() + 1)(-torch.rand(40, 32, device="cuda"))


def optimizer_steps(jit, **options):
    parameters = [nn.Parameter(torch.randn(size, 5, device="cuda")) for size in (3, 4)]
    optimizer = torch.optim.AdamW(parameters, foreach=True)
    for step in range(4):
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        (jit(optimizer.step, **options) if step else optimizer.step)()
        optimizer.param_groups[0]["lr"] *= 0.9
    return parameters


@program(only_on="cuda", crashes=True, tolerance=1e-4)
def inputs_left_on_cpu(jit):
    return optimizer_steps(jit, mode="reduce-overhead")


@program(only_on="cuda", tolerance=1e-4)
def foreach_loops_in_order(jit):
    def step(weights, x):
        gradients = torch.autograd.grad((x @ weights[0].t() @ weights[1].t()).tanh().sum(), weights)
        with torch.no_grad():
            torch._foreach_addcmul_(weights, gradients, torch._foreach_sqrt(torch._foreach_abs(gradients)))

    weights = [torch.randn(8, 8, device="cuda", requires_grad=True) for _ in range(2)]
    return with_inputs(jit(step), weights, torch.randn(3, 8, device="cuda"))


@program(only_on="cuda")
def independent_foreach_items(jit):
    def count_down(x, skipped):
        counts, shared = [x[0].clone(), x[1].clone()], skipped + 1
        torch._foreach_sub_(counts, [shared, shared])
        return counts, shared

    return jit(count_down)(torch.randn(2, device="cuda"), torch.randn((), device="cuda"))


# writes.py


@program
def keep_written_layouts(jit):
    def write(x, y):
        first, second = x + 1, y.t() * 2
        first.t().tril_()
        torch.add(x, y, out=second)
        return first, second

    return jit(write)(*matrices(2))


@program
def fill_diagonals_through_views(jit):
    def fill(x):
        z = x + 1
        z[None][0].t().fill_diagonal_(7)
        x[:2].fill_diagonal_(7)
        return z

    return with_inputs(jit(fill), *matrices(1))


@program
def attention_saves_doubles(jit):
    def attend(joined):
        q, k, v = (part.unflatten(-1, (2, -1)).transpose(1, 2) for part in joined.chunk(3, -1))
        return ((q @ k.mT).softmax(-1) @ v).transpose(1, 2).flatten(2)

    return with_gradients(jit(attend), torch.randn(3, 5, 24, dtype=torch.float64))
