"""`torch.func`, `torch.cond` and `torch.while_loop`."""

import torch
from every_backend import outcome, whole
from torch import func, nn
from torch._higher_order_ops.associative_scan import associative_scan

import tracer
from differential import case, compare_scenario, probe


def curve(x):
    return (x.sin() * x.roll(1)).cumsum(0)


@whole
def test_vmap_with_trees_dimensions_and_captured_tensors(jit):
    @jit
    def f(rows, columns, shared):
        offset = shared.cos()

        def example(pair, scale, *, power):
            assert pair["row"].shape == (3,)
            return {"dot": pair["row"] @ pair["column"] * scale, "outer": pair["row"] ** power + offset}, offset

        mapped = torch.vmap(example, ({"row": 0, "column": -1}, None), ({"dot": 0, "outer": 1}, None))
        return mapped({"row": rows, "column": columns}, 2.5, power=2)

    return f(torch.randn(4, 3), torch.randn(3, 4), torch.randn(3))


@whole
def test_nested_and_chunked_vmap_can_be_differentiated(jit):
    x, y = torch.randn(5, 3, requires_grad=True), torch.randn(2, 3, requires_grad=True)
    table = jit(lambda x, y: torch.vmap(lambda a: torch.vmap(lambda b: (a - b).norm())(y), chunk_size=3)(x))(x, y)
    table.sum().backward()
    return table, x, y


@whole(compiles=2)
def test_vmap_with_changing_sizes_and_numbers(jit):
    f = jit(lambda x, rate: torch.vmap(lambda row: row.sum() * rate + torch.ones(len(x) + 1))(x))
    return [f(torch.randn(size, size + 1), 1 / size) for size in (2, 3, 4, 5)]


@case(whole=True)
def test_vmap_randomness(jit):
    f = jit(lambda x, kind: torch.vmap(lambda row: row + torch.rand(3), randomness=kind)(x))
    return f(torch.zeros(2, 3), "same"), f(torch.zeros(2, 3), "different"), torch.rand(1)


@whole
def test_effects_in_a_transform_happen_once(jit):
    calls = []

    def counted(x):
        calls.append(x.shape)
        print("called")
        return x.sum()

    return jit(lambda x: torch.vmap(func.grad(counted))(x))(torch.randn(2, 3)), calls


@whole
def test_grad_with_argnums_aux_and_no_grad(jit):
    def loss(weights, x, bias, *, power):
        with torch.no_grad():
            constant = weights["w"].sum()
        hidden = x @ weights["w"] + bias * constant
        return (hidden**power).sum(), {"hidden": hidden}

    f = jit(lambda *args: func.grad_and_value(loss, argnums=(2, 0), has_aux=True)(*args, power=2))
    args = {"w": torch.randn(3, requires_grad=True), "unused": torch.ones(1)}, torch.randn(4, 3), torch.randn(4)
    with torch.no_grad():
        quiet = f(*args)
    (_, gradients), _ = result = f(*args)
    gradients["w"].sum().backward()
    return result, quiet, args


@whole
def test_grad_of_grad(jit):
    return jit(lambda x: func.grad(func.grad(lambda y: y.sin() * x))(x))(torch.tensor(0.3))


@whole
def test_per_sample_gradients_of_a_module(jit):
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    before = list(model.parameters())

    def loss(parameters, x, label):
        return nn.functional.cross_entropy(func.functional_call(model, parameters, (x[None],)), label[None])

    @jit
    def f(x, labels):
        parameters = {name: parameter.detach() for name, parameter in model.named_parameters()}
        return torch.vmap(func.grad(loss), in_dims=(None, 0, 0))(parameters, x, labels)

    result = f(torch.randn(5, 3), torch.tensor([0, 1, 1, 0, 1]))
    return result, [a is b for a, b in zip(before, model.parameters())]


@whole
def test_an_ensemble_with_buffers(jit):
    models = [nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)) for _ in range(3)]
    state = func.stack_module_state(models)
    f = jit(lambda state, x: torch.vmap(lambda *one: func.functional_call(models[0], one, (x,)))(*state))
    return f(state, torch.randn(4, 3)), state, models[0]


@whole
def test_vjp_used_inside_and_outside(jit):
    @jit
    def f(x):
        y = x * 1
        result, pull_back, extra = func.vjp(lambda x: (curve(x.exp()), x * 2), y, has_aux=True)
        y.zero_()
        return result, extra, pull_back(torch.ones(3)), pull_back

    *results, pull_back = f(torch.randn(3))
    return results, pull_back(torch.arange(3.0)), outcome(pull_back, (torch.ones(3),))


@whole
def test_jvp(jit):
    f = jit(lambda x, y: func.jvp(lambda a, b: ([curve(a) * b, a], b + 1), (x, y), (y, x), has_aux=True))
    return f(torch.randn(3), torch.randn(3))


@whole
def test_jacobians_and_hessian(jit):
    f = jit(lambda x: (func.jacrev(curve)(x), func.jacfwd(curve)(x), func.hessian(lambda x: curve(x).sum())(x)))
    return f(torch.randn(3))


def test_what_a_transform_forbids_is_eagers_error():
    def scenario(jit):
        x, shared = torch.randn(2, 3), torch.zeros(3)
        programs = [
            lambda: torch.vmap(lambda row: row * row[0].item())(x),
            lambda: torch.vmap(lambda row: row + torch.rand(3))(x),
            lambda: torch.vmap(lambda row: shared.add_(row))(x),
            lambda: torch.vmap(lambda row: 1)(x),
            lambda: func.grad(lambda x: x * 2)(x),
            lambda: func.grad(lambda x: shared.add_(1).sum() * x.sum())(x),
            lambda: func.grad(lambda x: [][0])(x),
        ]
        return [outcome(jit(program)) for program in programs], shared

    capture = compare_scenario(scenario)
    assert all(isinstance(error, Exception) for error in capture.result[0])
    assert not capture.fallbacks


@case(breaks=["inner-function", "explicit"])
def test_a_transform_that_cannot_be_captured_runs_as_a_whole(jit):
    kept = []

    def leaks(x):
        kept.append(x * 2)
        return x.sum()

    def breaks(x):
        tracer.graph_break()
        return x.sum()

    f = jit(lambda x: probe(func.grad(leaks)(probe(x)) + torch.vmap(breaks)(x)))
    return f(torch.randn(3)), len(kept)


@whole(compiles=1)
def test_cond_with_modules_trees_and_gradients(jit):
    left, right = nn.Linear(3, 2), nn.Linear(3, 2)

    @jit
    def f(x):
        shift = x.mean()
        return torch.cond(x.sum() > 0, lambda t: [left(t), t + shift], lambda t: [right(t).relu(), t * 2], (x,))

    seen = []
    for x in (torch.ones(3, requires_grad=True), torch.full((3,), -1.0, requires_grad=True)):
        results = f(x)
        (results[0].sum() + results[1].square().sum()).backward()
        seen += [results, x.grad]
    return seen, left, right


@whole
def test_cond_on_a_python_value_is_a_branch(jit):
    f = jit(lambda x: torch.cond(len(x) > 2, lambda t: t, torch.sin, (x,)))
    return f(torch.ones(3)), f(torch.ones(2))


@whole(compiles=1)
def test_while_loop(jit):
    @jit
    def f(x, limit):
        return torch.while_loop(lambda i, y: y.sum() < limit, lambda i, y: (i + 1, y * 2), (torch.tensor(0), x))

    return f(torch.ones(2), torch.tensor(10.0)), f(torch.ones(2), torch.tensor(100.0))


@whole
def test_associative_scan(jit):
    def combine(left, right):
        return left[0] * right[0], right[0] * left[1] + right[1]

    f = jit(lambda a, b: associative_scan(combine, (a, b), dim=1, combine_mode="generic"))
    return f(torch.randn(2, 3), torch.randn(2, 3))


class Exp(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x, scale):
        return x.exp() * scale

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0] * 3, None


@whole
def test_a_custom_function_inside_transforms(jit):
    @jit
    def f(x):
        curvature = torch.vmap(func.grad(func.grad(lambda number: Exp.apply(number, 2))))(x.detach())
        return curvature, torch.vmap(lambda number: Exp.apply(number, 0.5))(x)

    x = torch.randn(3, requires_grad=True)
    results = f(x)
    results[1].sum().backward()
    return results, x


@whole
def test_indexing_by_a_batched_number(jit):
    return jit(lambda table, rows: torch.vmap(lambda row: table[row, 1])(rows))(torch.randn(3, 2), torch.tensor([2, 0]))
