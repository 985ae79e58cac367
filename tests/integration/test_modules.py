"""nn.Module, its hooks and containers, and the training loop around it."""

import copy

import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

from differential import case, compare_with_eager, probe


def batch():
    return torch.randn(4, 3)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 5), nn.Linear(5, 2)

    def forward(self, x):
        return self.second(probe(self.first(x)).relu())


def gradients(model):
    return {name: p.grad for name, p in model.named_parameters()}


@case(whole=True)
def test_forward_and_backward(jit):
    model = Net()
    loss = jit(model)(batch()).square().mean()
    loss.backward()
    return loss, gradients(model)


@case(whole=True)
def test_state_dict_keys_are_kept(jit):
    compiled, donor = jit(Net()), Net()
    keys = list(compiled.state_dict()), [name for name, _ in compiled.named_parameters()]
    before = compiled(batch())
    compiled.load_state_dict(donor.state_dict(), strict=False)
    return keys, before, compiled(batch())


@case(whole=True)
def test_compiled_module_shares_state_with_its_original(jit):
    class Scaled(nn.Module):
        scale = 2

        def forward(self, x):
            return probe(x) * self.scale + self.training

        def describe(self):
            return f"times {self.scale}"

    model = Scaled()
    compiled = jit(model)
    before = compiled(batch())
    compiled.scale = 5
    compiled.eval()
    return before, compiled(batch()), compiled.describe(), model.scale, model.training, isinstance(compiled, nn.Module)


@case(whole=True)
def test_deep_copy_of_a_compiled_module_is_independent(jit):
    compiled, x = jit(Net()), batch()
    before = compiled(x)
    twin = copy.deepcopy(compiled)
    nn.init.zeros_(twin.second.weight)
    return before, twin(x), compiled(x)


@case(whole=True)
def test_decorated_methods(jit):
    class Model(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.layer = nn.Linear(3, width)

        @jit
        def forward(self, x):
            return self.normalize(self.layer(x))

        @staticmethod
        @jit
        def normalize(x):
            return probe(x).softmax(-1)

    return Model(2)(batch()), Model(4)(batch()), Model.normalize(batch()), Model.forward.__name__


@case(whole=True)
def test_forward_hooks_in_order(jit):
    model, log, features = Net(), [], {}
    model.register_forward_pre_hook(lambda module, args: (args[0] * 2,))
    model.first.register_forward_hook(lambda module, args, output: features.update(first=output))
    model.second.register_forward_hook(lambda *_: log.append("added first"))
    model.second.register_forward_hook(lambda *_: log.append("prepended"), prepend=True)
    model.register_forward_hook(lambda module, args, kwargs, output: output + len(kwargs), with_kwargs=True)
    compiled = jit(model)
    return compiled(batch()), compiled(batch()), log, features


@case(breaks=["tensor-state"])
def test_full_backward_hooks(jit):
    model, seen = Net(), []
    model.second.register_full_backward_pre_hook(lambda module, grads: (grads[0] * 3,))
    model.second.register_full_backward_hook(lambda module, inputs, outputs: seen.append(inputs[0]))
    jit(model)(batch()).sum().backward()
    return seen, gradients(model)


@case(whole=True)
def test_parametrization_and_weight_norm(jit):
    class Positive(nn.Module):
        def forward(self, weight):
            return weight.exp()

    model = Net()
    parametrize.register_parametrization(model.first, "weight", Positive())
    parametrizations.weight_norm(model.second)
    output = jit(model)(batch())
    output.sum().backward()
    return output, gradients(model)


@case(whole=True, compiles=2)
def test_batch_norm_statistics(jit):
    norm = nn.BatchNorm1d(3)
    f = jit(lambda x: norm(probe(x)))
    training = [f(batch()) for _ in range(3)]
    norm.eval()
    return training, f(batch()), dict(norm.state_dict())


@case(whole=True, compiles=1)
def test_buffer_reassigned_in_forward(jit):
    class Average(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(3))

        def forward(self, x):
            self.mean = 0.9 * self.mean + 0.1 * probe(x).mean(0)
            return x - self.mean

    model = Average()
    compiled = jit(model)
    return [compiled(batch()) for _ in range(3)], dict(model.named_buffers()), "mean" in vars(model)


@case(whole=True)
def test_shared_weights(jit):
    embed, head = nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)
    head.weight = embed.weight
    model = nn.Sequential(embed, head)
    f = jit(lambda tokens: (probe(model(tokens)).square().sum(), len(list(model.parameters()))))
    loss, count = f(torch.tensor([0, 3, 3]))
    loss.backward()
    return loss, count, embed.weight.grad


@case(whole=True)
def test_containers(jit):
    heads = nn.ModuleDict({"b": nn.Linear(3, 3), "a": nn.Tanh()})
    scales = nn.ParameterList([torch.randn(3), torch.randn(3)])
    trunk = nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3))

    @jit
    def f(x, name):
        for head, scale in zip(heads.values(), scales):
            x = head(probe(x)) * scale
        return trunk[:-1](x) + trunk[-1](x), heads[name](x) if name in heads else None

    return f(batch(), "a"), f(batch(), "z")


@case(whole=True)
def test_walking_the_module_tree(jit):
    model = Net()

    @jit
    def f(x):
        penalty = sum(p.square().sum() for name, p in model.named_parameters() if name.endswith("weight"))
        widths = [m.out_features for m in model.modules() if isinstance(m, nn.Linear)]
        return model(x.to(next(model.parameters()).dtype)) + penalty, widths

    return f(batch())


@case(whole=True)
def test_stateless_modules_built_in_forward(jit):
    f = jit(lambda x, target: nn.CrossEntropyLoss(label_smoothing=0.1)(nn.Softplus()(probe(x)), target))
    return f(batch(), torch.tensor([0, 1, 2, 1]))


@case(whole=True)
def test_lazy_module(jit):
    model = nn.Sequential(nn.LazyLinear(3), Net())
    compiled = jit(model)
    return compiled(batch()), compiled(batch()), type(model[0]).__name__, model[0].weight


@case(whole=True)
def test_lstm_and_gru(jit):
    lstm, gru = nn.LSTM(3, 4, num_layers=2, batch_first=True), nn.GRU(4, 2, bidirectional=True)

    @jit
    def f(x):
        y, (hidden, cell) = lstm(probe(x))
        return probe(gru(y)[0]), hidden, cell

    return f(torch.randn(2, 5, 3))


@case(whole=True)
def test_transformer_layer(jit):
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    padding = torch.tensor([[False, False, True], [False, False, False]])
    return jit(lambda x: layer(probe(x), src_key_padding_mask=padding))(torch.randn(2, 3, 8))


@case(whole=True)
def test_functional_call(jit):
    model = Net()
    f = jit(lambda parameters, x: torch.func.functional_call(model, parameters, (x,)))
    doubled = {name: p.detach() * 2 for name, p in model.named_parameters()}
    return f(doubled, batch()), dict(model.state_dict())


@case(whole=True)
def test_distributions(jit):
    @jit
    def f(mean):
        normal = torch.distributions.Normal(probe(mean), 2.0)
        sample = normal.rsample()
        return probe(sample), probe(normal.log_prob(sample))

    return f(batch()), f(batch())


@case(compiles=8)
def test_whole_training_step(jit):
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    @jit
    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return probe(loss.detach())

    return [step(batch()) for _ in range(6)], dict(model.state_dict())


@case(compiles=4)
def test_adam_under_a_scheduler(jit):
    weight = nn.Parameter(batch())
    optimizer = torch.optim.AdamW([weight], lr=0.1)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
    step = jit(lambda: optimizer.step())
    for _ in range(12):
        weight.grad = batch()
        step()
        scheduler.step()
    return weight, optimizer.state[weight], scheduler.get_last_lr()


@case(whole=True, compiles=3)
def test_hand_written_optimizer_with_a_changing_rate(jit):
    class SignDescent(torch.optim.Optimizer):
        def __init__(self, parameters):
            super().__init__(parameters, {"lr": 0.1})

        @jit
        @torch.no_grad()
        def update(self):
            for group in self.param_groups:
                for p in group["params"]:
                    state = self.state[p]
                    state["trend"] = state.get("trend", 0) * 0.5 + probe(p.grad)
                    p -= group["lr"] * state["trend"].sign()

    weight = nn.Parameter(batch())
    optimizer = SignDescent([weight])
    for _ in range(12):
        weight.grad = batch()
        optimizer.update()
        optimizer.param_groups[0]["lr"] *= 0.9
    return weight, optimizer.state[weight]


def test_moving_a_module_to_where_it_is_needs_no_break():
    def f(layer, x):
        return layer.to(x.device).float()(x)

    assert compare_with_eager(f, nn.Linear(3, 2), torch.ones(3), calls=2).is_whole
