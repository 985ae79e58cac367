import functools
import warnings

import pytest
import torch
from jobs import compiled, make_job

import tracer
from tracer.backends import backend_name, check_settings, compile_graph
from tracer.settings import Settings
from tracer.torch_compat.versions import warn_if_untested


@pytest.mark.parametrize(
    "settings, error, message",
    [
        ({"backend": "indctor"}, ValueError, "'indctor'.*'inductor', 'eager', 'aot_eager' or a callable"),
        ({"backend": 3}, TypeError, "'inductor', 'eager', 'aot_eager'"),
        ({"mode": "fast"}, ValueError, "'fast'.*'reduce-overhead'.*'max-autotune'"),
        ({"mode": "fast", "backend": "eager"}, ValueError, "'reduce-overhead'"),
        ({"mode": ["default"]}, TypeError, "'reduce-overhead'"),
        ({"options": (("max_autotun", True),)}, ValueError, "'max_autotun'.*'max_autotune'"),
        ({"options": (("max_autotune", "yes"),)}, TypeError, "bool, not 'yes'"),
    ],
)
def test_a_bad_choice_is_named_with_the_good_ones(settings, error, message):
    with pytest.raises(error, match=message):
        check_settings(Settings(**settings))


def test_names():
    def mine(module, inputs):
        return module

    backends = ["eager", mine, functools.partial(mine)]
    assert [backend_name(Settings(backend)) for backend in backends] == ["eager", "mine", "partial"]


def test_a_callable_gets_the_graph_the_real_inputs_and_the_keywords_that_it_takes():
    seen = []

    def backend(module, inputs, *, options):
        seen.extend([module, inputs, options])
        return module.forward

    job = make_job(lambda x, s: x * s, x := torch.ones(2), 2.0)
    settings = Settings(backend, mode="reduce-overhead", options=(("its own", 1),))
    check_settings(settings)
    assert compile_graph(job, settings).run(x, 3.0)[0].tolist() == [3, 3]
    assert seen[0] is job.module and seen[1][0] is x and seen[2] == {"its own": 1}


def test_a_callable_that_returns_nothing_is_an_error():
    with pytest.raises(TypeError, match="returned None"):
        compiled(lambda x: x + 1, torch.ones(2), backend=lambda module, inputs: None)


@pytest.mark.parametrize("version, count", [("2.15.0a0+git1", 1), ("3.0.0", 1), ("2.9.1", 1), ("2.14.1+cu130", 0)])
def test_an_untested_torch_gets_one_warning(monkeypatch, version, count):
    monkeypatch.setattr(torch, "__version__", version)
    warn_if_untested.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            tracer.trace(torch.sin)
    assert [(version in str(each.message), each.filename) for each in caught] == [(True, __file__)] * count
