"""Modules that do more than call their layers, and distributions."""

import pytest
import torch
from every_backend import outcome, whole
from torch import distributions, nn
from torch.nn.utils import parametrizations, parametrize, prune, rnn

from differential import case, compare_scenario, probe


def trained(result, *owners):
    result.square().sum().backward()
    return result, owners


@whole
def test_recurrent_layers(jit):
    lstm, gru = nn.LSTM(3, 4, proj_size=2, batch_first=True), nn.GRU(2, 2, bidirectional=True)
    plain, cell = nn.RNN(4, 3), nn.LSTMCell(3, 2)

    @jit
    def f(x):
        y, (hidden, _) = lstm(x)
        return cell(plain(gru(y)[0])[0][0])[0] + hidden.sum()

    return trained(f(torch.randn(1, 2, 3)), lstm, gru, plain, cell)


@case(whole=True)
def test_a_recurrent_layer_notices_a_new_weight(jit):
    lstm = nn.LSTM(3, 4)
    f, x = jit(lambda x: probe(lstm(x)[0])), torch.randn(2, 1, 3)
    before = f(x)
    lstm.weight_ih_l0 = nn.Parameter(torch.ones(16, 3))
    return before, f(x)


@whole(compiles=1)
def test_packing_and_unpacking(jit):
    @jit
    def f(x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        packed = packed._replace(data=packed.data.tanh())
        return packed, *rnn.pad_packed_sequence(packed, batch_first=True, padding_value=-1.0)

    x = torch.randn(3, 5, 2, requires_grad=True)
    results = [f(x, torch.tensor(lengths)) for lengths in ([2, 5, 3], [4, 1, 4])]
    return results, trained(results[1][1], x)


@case(breaks=["unsupported-arguments"], fallbacks=["graph-failed"])
def test_bad_lengths_raise_torchs_errors(jit):
    f = jit(lambda lengths: rnn.pack_padded_sequence(torch.ones(3, 2, 1), torch.tensor(lengths)))
    return [outcome(f, lengths) for lengths in ([1, 2], [2, 0], [2])]


def test_a_recurrent_layer_on_a_packed_sequence_is_one_break_a_call():
    def scenario(jit):
        lstm = nn.LSTM(3, 4, batch_first=True, bidirectional=True)

        @jit
        def f(x, lengths):
            packed = rnn.pack_padded_sequence(probe(x), lengths, batch_first=True, enforce_sorted=False)
            output, (hidden, _) = lstm(packed)
            padded, lengths = rnn.pad_packed_sequence(output, batch_first=True)
            return probe(padded).sum(1) * lengths[:, None] + hidden.sum()

        return [trained(f(torch.randn(3, 5, 3), torch.tensor(lengths)), lstm) for lengths in ([2, 5, 3], [4, 1, 4])]

    capture = compare_scenario(scenario)
    assert len(capture.breaks) == 2 and not capture.probes_outside_graphs, capture


class Symmetric(nn.Module):
    def forward(self, weight):
        return weight.triu() + weight.triu(1).T


REPARAMETRIZED = {
    "custom": lambda layer: parametrize.register_parametrization(layer, "weight", Symmetric()),
    "weight norm": parametrizations.weight_norm,
    "spectral norm": parametrizations.spectral_norm,
    "orthogonal": parametrizations.orthogonal,
    "old weight norm": nn.utils.weight_norm,
    "old spectral norm": nn.utils.spectral_norm,
    "pruned": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", REPARAMETRIZED)
def test_parametrizations(kind):
    def scenario(jit):
        layer = REPARAMETRIZED[kind](nn.Linear(3, 3))
        f = jit(lambda x: layer(layer(x)))
        return [trained(f(torch.randn(2, 3)), layer) for _ in range(3)], layer.weight

    capture = compare_scenario(scenario)
    assert capture.is_whole and capture.compilations <= 2, capture


@whole
def test_cached_parametrizations(jit):
    layer = parametrizations.spectral_norm(nn.Linear(3, 3))

    @jit
    def f(x):
        with parametrize.cached():
            return layer(layer(x))

    return trained(f(torch.randn(2, 3)), layer)


@case(whole=True)
def test_forward_hooks_of_every_kind(jit):
    layer, seen = nn.Linear(2, 2), []
    f, x = jit(lambda x: probe(layer(input=x))), torch.ones(2)
    results = [f(x)]
    handles = [
        layer.register_forward_pre_hook(lambda _, args, kwargs: ((kwargs["input"] * 2,), {}), with_kwargs=True),
        layer.register_forward_hook(lambda _, args, result: seen.append(result), always_call=True),
        layer.register_forward_hook(lambda _, args, kwargs, result: result + 1, prepend=True, with_kwargs=True),
        nn.modules.module.register_module_forward_hook(lambda _, args, result: result * 3),
    ]
    for handle in handles[::-1]:
        results.append(f(x))
        handle.remove()
    return results, f(x), seen


@case(breaks=["tensor-state", "real-backward"])
def test_backward_hooks(jit):
    model, seen = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1)), []
    model[1].register_full_backward_hook(lambda _, inputs, outputs: seen.append(outputs) or (inputs[0] * 2,))
    model[2].register_full_backward_pre_hook(lambda _, outputs: (outputs[0].clamp(max=0.1),))
    f, x = jit(lambda x: probe(model(probe(x)))), torch.ones(2, requires_grad=True)
    step = jit(lambda x: probe(model(probe(x))).sum().backward())
    return trained(f(x), model, x), step(x), step(x), seen


@whole
def test_lazy_modules(jit):
    model = nn.Sequential(nn.LazyConv1d(2, 1), nn.LazyBatchNorm1d(), nn.Flatten(), nn.LazyLinear(2))
    f = jit(model)
    return [trained(f(torch.randn(3, 2, 2)), model) for _ in range(2)], [type(each).__name__ for each in model]


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2)

    def forward(self, x, scale: float = 2.0):
        return self.layer(x).sigmoid() * x * scale


@whole
def test_fx_graph_modules(jit):
    module = torch.fx.symbolic_trace(Gate())
    return trained(jit(lambda x: module(x) + 1)(torch.ones(2)) + jit(module)(torch.ones(2)), module)


@whole
def test_distributions(jit):
    distributions.Distribution.set_default_validate_args(True)  # Dynamo turns it off when it runs.

    @jit
    def f(logits, mean):
        policy, normal = distributions.Categorical(logits=logits), distributions.Normal(mean, mean.exp())
        action, sample = policy.sample(), normal.rsample((2,))
        prior = distributions.Independent(distributions.Normal(torch.zeros(3), 1.0), 1)
        divergence = distributions.kl_divergence(distributions.Independent(normal, 1), prior)
        squashed = distributions.TransformedDistribution(normal, [distributions.TanhTransform()])
        terms = policy.log_prob(action), policy.entropy(), divergence, squashed.log_prob(sample.tanh() / 2)
        beta = distributions.Beta(mean.exp(), 2.0)
        terms += beta.log_prob(beta.rsample()), distributions.Binomial(4, logits=logits).sample()
        return sum(term.sum() for term in terms)

    logits, mean = torch.randn(2, 4, requires_grad=True), torch.randn(3, requires_grad=True)
    return trained(f(logits, mean), logits, mean)


@case(breaks=["tensor-branch"])
def test_a_distribution_rejects_its_arguments_as_in_eager_mode(jit):
    f = jit(lambda scale: distributions.Normal(torch.rand(2), scale, validate_args=True).rsample())
    return f(torch.ones(2)), outcome(f, -torch.ones(2)), torch.rand(1)


@whole
def test_a_transformer_with_masks(jit):
    model = nn.Transformer(4, 2, 1, 1, 8, dropout=0.0, batch_first=True).eval()
    f = jit(lambda x, mask, padding: model(x, x, tgt_mask=mask, src_key_padding_mask=padding))
    causal, padding = nn.Transformer.generate_square_subsequent_mask(3), torch.tensor([[False, False, True]])
    return [f(torch.randn(1, 3, 4), mask, padding) for mask in (causal, causal.flip(0))]


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@case(breaks=["unsupported-arguments", "unsupported-tensor"])
def test_an_encoders_fast_path_gives_zeros_for_padding(jit):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2).eval()
    f = jit(lambda x, padding: probe(model(probe(x), src_key_padding_mask=padding)))
    with torch.no_grad():
        return [f(torch.randn(1, 3, 4), torch.tensor([padding]).bool()) for padding in ([0, 0, 1], [1, 0, 0])]


@case(breaks=["operator-failed"])
def test_hooks_that_are_always_called(jit):
    layer, seen = nn.Linear(2, 2), []
    layer.register_forward_hook(lambda _, args, result: seen.append(result), always_call=True)
    return type(outcome(jit(layer), torch.ones(3))), seen
