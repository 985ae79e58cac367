"""Each pass is run alone, and its graph uncompiled, so that many cases are cheap. A few also go through Inductor."""

import itertools
import operator

import pytest
import torch
from jobs import assert_runs_like, call, compiled, make_job, targets

from tracer.backends.aot.lowering import lower
from tracer.backends.calling import adapt
from tracer.backends.passes.floats import floats_to_tensors
from tracer.backends.passes.foreach import unroll_foreach_on_cpu
from tracer.backends.passes.pieces import separate_written_pieces


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def rewritten(passes, function, *inputs):
    lowered = lower(make_job(function, *inputs), passes)
    lowered.module.graph.lint()
    return adapt(lowered.module, lowered.convention), targets(lowered.module.graph)


FOREACH = {
    "unary": lambda a, b: torch._foreach_sqrt(a),
    "sign": lambda a, b: torch._foreach_sign(list(torch._foreach_log(a))),
    "number": lambda a, b: torch._foreach_mul(a, 3),
    "numbers": lambda a, b: torch._foreach_div(a, [2.0, 3.0]),
    "one tensor": lambda a, b: torch._foreach_mul(a, b[0].sum()),
    "alpha": lambda a, b: torch._foreach_add_(a, b, alpha=0.5),
    "addcmul": lambda a, b: torch._foreach_addcmul_(a, b, b, 0.5),
    "addcdiv": lambda a, b: torch._foreach_addcdiv(a, b, b, [0.5, 2.0]),
    "lerp": lambda a, b: torch._foreach_lerp_(a, b, 0.25),
    "lerp by tensors": lambda a, b: torch._foreach_lerp(a, b, b),
    "maximum": lambda a, b: torch._foreach_maximum(a, b),
    "maximum in place": lambda a, b: torch._foreach_maximum_(a, b),
    "minimum with a number": lambda a, b: torch._foreach_minimum(a, 1.0),
    "power of a number": lambda a, b: torch._foreach_pow(2.0, a),
    "norm": lambda a, b: torch._foreach_norm(a),
    "infinity norm": lambda a, b: torch._foreach_norm(a, float("inf")),
    "wide norm": lambda a, b: torch._foreach_norm(a, 1, dtype=torch.float64),
    "max": lambda a, b: torch._foreach_max(a),
    "copy": lambda a, b: torch._foreach_copy_(a, b),
    "zero": lambda a, b: torch._foreach_zero_(a),
    "overload": lambda a, b: torch.ops.aten._foreach_sub.List(a, b, alpha=2),
    "one tensor twice": lambda a, b: torch._foreach_add_([a[0], a[0]], 1.0),
}


def two_lists():
    return [torch.rand(shape) + 0.5 for shape in ((3,), (2, 2), (3,), (2, 2))]


def on_lists(operation):
    def program(a0, a1, b0, b1, *rest):
        result = operation([a0, a1], [b0, b1], *rest)
        return [item * 1 for item in result]

    return program


@pytest.mark.parametrize("case", FOREACH)
def test_foreach_is_unrolled(case):
    program = on_lists(FOREACH[case])
    run, names = rewritten([unroll_foreach_on_cpu], program, *two_lists())
    assert not any("foreach" in name for name in names)
    assert_runs_like(program, run, *two_lists())


def test_foreach_is_kept_off_the_cpu():
    inputs = [tensor.to("meta") for tensor in two_lists()]
    _, names = rewritten([unroll_foreach_on_cpu], on_lists(FOREACH["alpha"]), *inputs)
    assert names.count("_foreach_add_") == 1


def test_foreach_with_a_tensor_of_factors_is_left_alone():
    job = make_job(on_lists(lambda a, b, c: torch._foreach_add(a, b)), *two_lists(), torch.ones(2))
    *tensors, factors = job.module.graph.find_nodes(op="placeholder")
    (node,) = job.module.graph.find_nodes(op="call_function", target=torch._foreach_add)
    node.target, node.args = torch._foreach_addcmul, (*node.args, node.args[1], factors)
    unroll_foreach_on_cpu(job.module.graph)
    assert "_foreach_addcmul" in targets(job.module.graph)


def private_pieces(x):
    first, second = x.repeat(2).split(3)
    return first.div_(2) + second.mul_(x)


def whole_is_read_again(x):
    whole = x.repeat(2)
    whole.split(3)[0].div_(2)
    return whole * 1


def whole_is_an_input(x):
    return x.split(1)[0].div_(2) + 1


def whole_may_be_an_input(x):
    return torch.dropout(x, 0.5, False).split(1)[0].div_(2) + 1


def piece_escapes(x):
    return x.repeat(2).split(3)[1].div_(2)


def piece_reaches_its_neighbour(x):
    first, second = x.repeat(2).split(3)
    second.div_(2)
    return first.as_strided([6], [1]) * 1


def piece_is_taken_twice(x):
    pieces = x.repeat(2).split(3)
    pieces[1].div_(2)
    return pieces[-1] * 1


@pytest.mark.parametrize(
    "program",
    [
        private_pieces,
        whole_is_read_again,
        whole_is_an_input,
        whole_may_be_an_input,
        piece_escapes,
        piece_reaches_its_neighbour,
        piece_is_taken_twice,
    ],
)
def test_pieces_are_separated_only_if_nothing_can_tell(program):
    run, names = rewritten([separate_written_pieces], program, torch.randn(3))
    assert ("clone" in names) == (program is private_pieces)
    assert_runs_like(program, run, torch.randn(3))


def test_an_optimizer_in_the_foreach_style_makes_no_temporaries():
    def step(rate, p0, p1, g0, g1):
        params, grads = [p0, p1], [g0, g1]
        moves = list(torch._foreach_mul(grads, rate))
        torch._foreach_div_(moves, list(torch._foreach_abs(params)))
        norms = list(torch._foreach_norm(moves, float("inf")))
        rates = list(rate.repeat(2).split(1))
        torch._foreach_div_(rates, norms)
        torch._foreach_mul_(grads, rates)
        torch._foreach_add_(params, grads)
        return ()

    inputs = torch.tensor(0.1), *(torch.randn(size) for size in (20, 30, 20, 30))
    graph = compiled(step, *inputs)
    assert_runs_like(step, graph.run, *inputs)
    assert graph.code().count("= empty_strided_cpu(") == graph.code().count("= empty_strided_cpu((), ()")
    assert "slice_scatter" not in graph.code()


def assign(x, y, s):
    x[...] = s * 30
    return x


FLOATS = {
    "add": lambda x, y, s: x + s,
    "reflected": lambda x, y, s: (s - x, s / y, s**x),
    "overload": lambda x, y, s: (torch.ops.aten.mul.Tensor(x, s), torch.rsub(x, s)),
    "divide": lambda x, y, s: (x / s, torch.div(x, s, rounding_mode="floor"), x // s, x % s),
    "power": lambda x, y, s: x.pow(s),
    "compare": lambda x, y, s: (x < s, s <= x, x.ne(s), x == s, torch.greater(x, s)),
    "clamp": lambda x, y, s: (x.clamp(min=s), x.clamp(-1, s * 20), x.clamp_max(s)),
    "where": lambda x, y, s: (torch.where(x > y, x, s), torch.where(x > y, s, 0), x.where(x > y, s)),
    "masked fill": lambda x, y, s: x.masked_fill(x > y, s * 30),
    "fill": lambda x, y, s: (x.fill_(s * 30), torch.full_like(y, s * 30), y.new_full([2], s), call(torch.full, [2], s)),
    "assign": assign,
    "arithmetic": lambda x, y, s: x * (abs(-s) ** 0.5 / (1 - s) + call(max, s, 0.2)),
    "item": lambda x, y, s: x * (y.double().sum().item() * s),
}
ON_FLOATS_ONLY = {
    "alpha": lambda x, y, s: (torch.add(x, y, alpha=s), x.sub(2, alpha=s), torch.ops.aten.add.Scalar(x, 2, s)),
    "in place": lambda x, y, s: x.mul_(s).add_(y, alpha=-s).div_(s).pow_(s).clamp_(max=s * 20),
    "augmented": lambda x, y, s: (call(operator.imul, x, s), call(operator.iadd, s, y)),
    "optimizer": lambda x, y, s: (x.addcmul(y, y, value=s), x.addcdiv(y, y, value=s), x.lerp(y, s)),
    "tiny": lambda x, y, s: (x * 1000).mul_(s * 1e-7),
    "item, then a write": lambda x, y, s: (lambda total: x.zero_() + total)(x.max().item()),
}


def float_inputs(dtype, shape, number):
    return *((torch.rand(shape) * 3 + 2).to(dtype) for _ in range(2)), number


@pytest.mark.parametrize("shape", [(), (8,)], ids=str)
@pytest.mark.parametrize(
    "case, dtype",
    [
        *itertools.product([*FLOATS, *ON_FLOATS_ONLY], [torch.float32, torch.float64, torch.float16]),
        *itertools.product(FLOATS, [torch.int64]),
    ],
    ids=str,
)
def test_floats_keep_eagers_promotion_and_precision(case, dtype, shape):
    program = {**FLOATS, **ON_FLOATS_ONLY}[case]
    job_inputs = float_inputs(dtype, shape, 0.3)
    run, names = rewritten([floats_to_tensors], program, *job_inputs)
    assert "item" not in names
    assert names.count("_local_scalar_dense.default") == names.count("_assert_scalar.default")
    tolerances = {"rtol": 1e-14, "atol": 0} if dtype == torch.float64 else {}
    assert_runs_like(program, run, *float_inputs(dtype, shape, 0.1), **tolerances)


FOREACH_FLOATS = {
    "number": lambda a, b, s: torch._foreach_mul_(a, s),
    "numbers": lambda a, b, s: torch._foreach_div(a, [s, s * 2]),
    "alpha": lambda a, b, s: torch._foreach_add_(a, b, alpha=s),
    "addcdiv": lambda a, b, s: torch._foreach_addcdiv_(a, b, b, [s, 2.0]),
    "addcmul": lambda a, b, s: torch._foreach_addcmul(a, b, b, value=s),
    "lerp": lambda a, b, s: torch._foreach_lerp_(a, b, s),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("case", FOREACH_FLOATS)
def test_foreach_with_floats_stays_foreach_where_nothing_is_converted(case, dtype):
    program = on_lists(FOREACH_FLOATS[case])
    inputs = [tensor.to(dtype) for tensor in two_lists()]
    run, names = rewritten([floats_to_tensors], program, *inputs, 0.3)
    assert any("foreach" in name for name in names) == (dtype == torch.float32 and case != "lerp")
    assert not any("scalar_dense" in name for name in names)
    assert_runs_like(program, run, *inputs, 0.1)


@pytest.mark.filterwarnings("ignore:This overload")
def test_a_factor_may_come_first():
    def program(x, y, s):
        return x.add_(s, y).addcmul_(s, y, y)

    run, names = rewritten([floats_to_tensors], program, *float_inputs(torch.float32, 3, 0.3))
    assert not any("scalar_dense" in name for name in names)
    assert_runs_like(program, run, *float_inputs(torch.float32, 3, 0.1))


def test_floats_through_inductor_keep_double_precision():
    def program(x, y, s):
        total = y.sum().item()
        return x * (s / 3), x + total, x.float() * s, total / s, torch.full_like(x, s)

    run = compiled(program, *float_inputs(torch.float64, 3, 0.3)).run
    for number in (0.1, 0.7):
        assert_runs_like(program, run, *float_inputs(torch.float64, 3, number), rtol=1e-14, atol=0)
    with pytest.raises(RuntimeError):  # Python raises ZeroDivisionError, so infinity would be a wrong result.
        run(*float_inputs(torch.float64, 3, 0.0))


def test_a_float_that_no_rule_covers_is_read_back():
    def program(x, y, s):
        return torch.nn.functional.leaky_relu(x - y, s * 2)

    run = compiled(program, *float_inputs(torch.float32, 8, 0.3)).run
    assert_runs_like(program, run, *float_inputs(torch.float32, 8, 0.1))


def test_gradients_flow_through_a_rewritten_write():
    def program(x, s):
        return (x * 2).pow_(s)

    x = torch.rand(3, requires_grad=True)
    run, _ = rewritten([floats_to_tensors], program, x, 0.3)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (run(x, 2.5)[0], program(x, 2.5))))
