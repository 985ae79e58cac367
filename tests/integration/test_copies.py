import copy
import io
import pickle

import pytest
import torch
from torch import nn

import tracer
from differential import assert_same

X = torch.arange(4.0)


def saved_and_loaded(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


COPIERS = {"deepcopy": copy.deepcopy, "pickle": lambda each: pickle.loads(pickle.dumps(each)), "save": saved_and_loaded}


@pytest.mark.parametrize("copier", COPIERS)
@pytest.mark.parametrize("nested", [False, True])
def test_a_copy_is_traced_and_has_its_own_weights(copier, nested):
    net = nn.Linear(4, 4)
    traced, expected = tracer.trace(net, backend="eager"), net(X)
    traced(X)
    twin = COPIERS[copier](nn.Sequential(traced) if nested else traced)
    with tracer.record() as report:
        assert_same(twin(X), expected)
        for parameter in twin.parameters():
            nn.init.zeros_(parameter)
        assert not twin(X).any()
        assert_same(traced(X), expected)
    assert sum(graph.runs for graph in report.graphs) == 3


@pytest.mark.parametrize("copier", COPIERS)
def test_a_module_and_its_original_stay_one_in_a_copy(copier):
    net = nn.Linear(4, 4)
    original, traced = COPIERS[copier]([net, tracer.trace(net, backend="eager")])
    assert original.weight is traced.weight and original.weight is not net.weight


@pytest.mark.parametrize("copier", COPIERS)
def test_a_module_that_refers_to_its_traced_self(copier):
    net = nn.Linear(4, 4)
    net.helpers = [tracer.trace(net, backend="eager")]
    twin = COPIERS[copier](net.helpers[0])
    assert_same(twin.helpers[0](X), net(X))
    assert twin.helpers[0].weight is twin.weight is not net.weight


def test_a_shallow_copy_shares_the_weights():
    traced = tracer.trace(nn.Linear(4, 4), backend="eager")
    twin = copy.copy(traced).eval()
    assert twin.weight is traced.weight and traced.training
    assert_same(twin(X), traced(X))
