"""What reports say of programs that the tracer has really run."""

import dataclasses
import enum
import functools
import importlib
import linecache
import os
import subprocess
import sys
import threading

import pytest
import torch
from torch import nn

import tracer
from tracer import events

X = torch.ones(4, 3)
LIBRARY = """\
def clip(x):
    if x.sum() > 0:
        x = x / 2
    return x if x.max() < 9 else -x
"""
eager = functools.partial(tracer.trace, backend="eager")


def line_of(finding):
    return linecache.getline(finding.file, finding.line).strip()


def marked(frame):
    return linecache.getline(frame.file, frame.line)[frame.column : frame.end_column]


def links(report):
    return {(link.source, link.target): link.count for link in report.links}


@pytest.fixture
def library(tmp_path, monkeypatch):
    """An installed package with two breaks in it."""
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "installed.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("installed")
    del sys.modules["installed"]


def test_a_break_in_a_loop_is_one_place_with_a_count():
    def program(x):
        for _ in range(5):
            x = x.sin()
            tracer.graph_break()
        return x.cos()

    report = tracer.explain(program, X)
    assert [(line_of(stop), stop.count) for stop in report.breaks] == [("tracer.graph_break()", 5)]
    assert "6 graphs a call, 1 graph break, no recompilations." in str(report)


def test_the_caret_is_under_the_condition_not_the_statement():
    def program(x, flag):
        if flag:
            x = x + 1
        while not flag:
            x = x + 1
        return x

    assert {marked(stop.stack[-1]) for stop in tracer.explain(program, X, X.any()).breaks} <= {
        "flag",
        "not flag",
    }


def test_a_break_in_a_library_leads_with_the_users_line(library):
    (stop,) = tracer.explain(lambda x: library.clip(x) + 1, X).breaks
    assert (marked(stop.stack[0]), marked(stop.stack[1])) == ("library.clip(x)", "x.sum() > 0")
    assert (stop.count, [marked(frame) for frame in stop.also_inside]) == (2, ["x.max() < 9"])
    assert stop.file == __file__ and "library that you can't edit" in stop.hint


def test_a_traced_library_leads_with_the_line_that_calls_it(library):
    clip = eager(library.clip)
    with tracer.record() as report:
        clip(X)
        clip(X.double())
    assert [line_of(each) for each in (*report.breaks, report.recompiles[0])] == ["clip(X)", "clip(X.double())"]
    assert "Inside installed.py:2 in clip" in str(report) and "Also   installed.py:4 in clip" in str(report)


def test_a_callback_starts_a_way_of_its_own_and_compiling_it_is_not_native_time():
    def program(x):
        tracer.graph_break()
        return sys.call_tracing(lambda y: y.cos(), (x.sin(),)) + 1

    def slow_backend(module, inputs):
        threading.Event().wait(0.5 if "cos" in module.code else 0)
        return module

    report = tracer.explain(tracer.trace(program, backend=slow_backend), X)
    callback, before, after = report.graphs[1], report.graphs[0], report.graphs[2]
    assert links(report) == {(None, 1): 1, (1, before.id): 1, (None, callback.id): 1, (before.id, after.id): 1}
    assert sum(stop.native_seconds for stop in report.breaks) < callback.compile_seconds


def test_each_traced_function_has_its_own_counts_when_one_calls_another():
    inner = eager(lambda x: x.cos())

    @eager
    def outer(x):
        return tracer.disable(inner)(x.sin()) + 1

    with tracer.record() as report:
        outer(X)
    assert [each.graph_runs for each in report.functions] == [2, 1]


def test_the_break_that_fullgraph_refuses_is_reported():
    def program(x):
        return x if x.sum() > 0 else -x

    with tracer.record() as report, pytest.raises(tracer.GraphBreakError, match=r"return x if x.sum\(\) > 0"):
        eager(program, fullgraph=True)(X)
    assert [(stop.reason, stop.count) for stop in report.breaks] == [("tensor-branch", 1)]


def test_a_break_that_was_never_reached_is_not_listed():
    def program(x, index):
        x = x.index_select(0, index)
        tracer.graph_break()

    with tracer.record() as report, pytest.raises(IndexError):
        eager(program)(X, torch.tensor([9]))
    assert not report.breaks and [each.reason for each in report.fallbacks] == ["graph-failed"]


@dataclasses.dataclass(slots=True)
class Options:
    activation: str = "relu"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(3, 3), nn.Dropout()])
        self.options = Options()

    def forward(self, tokens, mask=None):
        for layer in self.layers:
            tokens = layer(tokens)
        return getattr(torch, self.options.activation)(tokens if mask is None else tokens * mask)


CAUSES = {
    "`tokens.shape[0]`: 4 -> 2": (lambda net: net(X[:2]), "mark_dynamic"),
    "`tokens.stride(0)`: 3 -> 1": (lambda net: net(torch.ones(3, 4).t()), "contiguous"),
    "`tokens.shape[0]`: 4 -> 1": (lambda net: net(X[:1]), "0 and 1"),
    "`tokens.ndim`: 2 -> 3": (lambda net: net(X[None]), "number of dimensions"),
    "keyword arguments: 0 -> 1 ('mask')": (lambda net: net(X, mask=X), "same arguments"),
    "positional arguments: 1 -> 2": (lambda net: net(X, X), "same arguments"),
    "grad mode: True -> False": (torch.no_grad()(lambda net: net(X)), "Training and evaluation"),
    "`self.layers[1].training`: True -> False": (lambda net: net.eval()(X), "Training and evaluation"),
    "`self.layers[1].p`: 0.5 -> 0.25": (lambda net: (setattr(net.layers[1], "p", 0.25), net(X)), "becomes an input"),
    "`self.options.activation`: 'relu' -> 'tanh'": (
        lambda net: (setattr(net.options, "activation", "tanh"), net(X)),
        "a few cases",
    ),
    "`len(self.layers[0]._forward_hooks)`: 0 -> 1": (
        lambda net: (net.layers[0].register_forward_hook(lambda *_: None), net(X)),
        "before the first call",
    ),
    "`self.layers._modules` gained the key '2'": (lambda net: (net.layers.append(nn.Tanh()), net(X)), "unrolled"),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_a_recompilation_is_explained_in_the_users_names(cause):
    change, hint = CAUSES[cause]
    net = eager(Net())
    net(X)
    with tracer.record() as report:
        change(net)
    (recompile,) = report.recompiles
    assert (recompile.cause, recompile.file) == (cause, __file__) and hint in recompile.hint


def test_a_global_has_its_own_name_after_a_break(monkeypatch):
    function = eager(lambda: (tracer.graph_break(), X.sin()))
    function()
    monkeypatch.setitem(globals(), "X", X.double())
    with tracer.record() as report:
        function()
    assert [recompile.cause for recompile in report.recompiles] == ["`X.dtype`: torch.float32 -> torch.float64"]


def test_enums_and_environment_variables_read_as_they_are_written(monkeypatch):
    Mode = enum.Enum("Mode", "SUM MEAN")
    reduce = eager(lambda x, mode: x.sum() if Mode.SUM is mode or "ALWAYS_SUM" in os.environ else x.mean())
    with tracer.record() as report:
        reduce(X, Mode.SUM), reduce(X, Mode.MEAN)
        monkeypatch.setenv("ALWAYS_SUM", "1")
        reduce(X, Mode.MEAN)
    causes = [recompile.cause for recompile in report.recompiles]
    assert causes == ["`mode`: Mode.SUM -> Mode.MEAN", "`os.environ['ALWAYS_SUM']`: absent -> b'1'"]


def test_several_sizes_that_change_at_once_are_all_named():
    double = eager(lambda x: x * 2)
    with tracer.record() as report:
        double(X), double(torch.ones(5, 6))
    assert report.recompiles[0].cause == "`x.shape`: (4, 3) -> (5, 6)" and "mark_dynamic" in report.recompiles[0].hint


def test_a_size_of_one_gets_a_hint_of_its_own_at_the_line_that_used_it():
    @eager(dynamic=True)
    def program(x, y):
        doubled = x * 2
        return doubled, y.sin()

    with tracer.record() as report:
        program(X, X + 1), program(X, X[:1])
    assert "0 and 1" in report.recompiles[0].hint and line_of(report.recompiles[0]) == "return doubled, y.sin()"


def test_every_change_is_named_and_like_ones_are_counted():
    model = nn.Sequential(*(nn.Dropout() for _ in range(10)))
    program = eager(lambda x, flag: model(x) if flag else x + 1)
    with tracer.record() as report:
        program(X, True), model.eval(), program(torch.ones(5, 3).double(), True)
    changes = report.recompiles[0].changes
    assert {each.subject for each in changes} == {
        "`x.dtype`",
        "`x.shape[0]`",
        *(f"`model[{i}].training`" for i in range(3)),
    }
    assert "(and 7 more like it)" in report.recompiles[0].cause


def test_different_flags_on_the_two_sides_of_a_break_are_two_changes():
    @eager
    def program(x, first, second):
        x = x + 1 if first else x - 1
        tracer.graph_break()
        return x * 2 if second else x / 2

    with tracer.record() as report:
        program(X, False, False), program(X, True, True)
    assert [(each.changes[0].subject, each.follows) for each in report.recompiles] == [
        ("`first`", None),
        ("`second`", None),
    ]


def test_naming_the_changes_runs_none_of_the_programs_code():
    calls = []

    class Number:
        def __mul__(self, other):
            calls.append(other)
            return 1

    program = eager(lambda x, number: x + 1 if number * 2 > 0 else x)
    program(X, 1), program(X, 2)
    with tracer.record() as report:
        program(X, Number())
    assert calls == [2] and len(report.recompiles[0].changes) == 1


def test_of_a_condition_the_part_that_breaks_is_marked():
    def program(x, flag, count):
        found = (
            count > 0
            and flag
            and count < 5
        )  # fmt: skip
        if (
            count > 0
            and x.any()
        ):  # fmt: skip
            return found

    assert {marked(stop.stack[-1]) for stop in tracer.explain(program, X, X.any(), 1).breaks} == {"flag", "x.any()"}


def test_one_change_is_told_once_however_many_segments_it_reaches():
    @eager
    def program(x):
        y = x.sin()
        tracer.graph_break()
        return y.cos()

    with tracer.record() as report:
        program(X), program(X.double())
    assert [each.follows for each in report.recompiles] == [None, 0]
    assert str(report).count("float64\n") == 1 and "the same change in 1 segment" in str(report)


def test_a_listing_has_the_users_names_and_lines():
    (graph,) = tracer.explain(Net().eval(), X).graphs
    listing = graph.listing()
    linear = next(node for node in listing.nodes if node.target.endswith("linear"))
    assert (linear.inputs, linear.value) == (["tokens", "layers_0_weight", "layers_0_bias"], "f32[4, 3][3, 1]cpu")
    assert listing.scopes[linear.scope].caller == "Linear.forward"
    assert "tokens is a torch.float32 tensor on cpu, shape [4, 3], stride [3, 1]" in listing.guards[:20]


def test_a_listing_has_the_operators_of_inner_graphs_too():
    def program(x):
        return torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,))

    listing = tracer.explain(program, X).graphs[0].listing()
    names = [node.name for node in listing.nodes]
    inner = [node for node in listing.nodes if node.target in ("Tensor.sin", "Tensor.cos")]
    assert [marked(listing.scopes[node.scope].frame) for node in inner] == ["y.sin()", "y.cos()"]
    assert len(set(names)) == len(names) and all(set(node.inputs) <= set(names) for node in listing.nodes)


def test_changing_numbers_show_in_the_prologue_and_effects_in_the_epilogue():
    @eager
    def program(x, step, seen):
        seen.append(step)
        return x * 0.9**step

    with tracer.record() as report:
        for step in range(3):
            program(X, step, [])
    listing = report.graphs[-1].listing()
    assert "0.9 ** step" in listing.prologue and "is seen" in listing.epilogue


def test_an_exported_graph_runs_without_the_tracer(tmp_path):
    script = tracer.explain(Net(), X).graphs[0].listing().script
    assert 'tokens: "f32[4, 3][3, 1]cpu"' in script and "in Net.forward: tokens = layer(tokens)" in script
    (tmp_path / "graph.py").write_text(f"import sys; sys.modules['tracer'] = None\n{script}")
    printed = subprocess.check_output([sys.executable, "graph.py"], cwd=tmp_path, text=True, timeout=300)
    assert printed == "The graph ran.\n"


def test_verify_names_the_operator_and_the_line_and_has_no_effect(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def wrong(module, inputs):
        for node in module.graph.find_nodes(op="call_function", target=torch.cos):
            node.target = torch.sin
        module.recompile()
        return module

    def program(x, total, seen):
        seen.append(total.add_(1))
        return torch.cos(x.exp()) + 1

    total, seen = torch.zeros(()), []
    with pytest.raises(tracer.VerificationError) as raised:
        tracer.trace(program, backend=wrong, verify=True)(X, total, seen)
    (script,) = tmp_path.glob("*.py")
    for part in ("`cos = torch.cos(exp)`", "return torch.cos(x.exp()) + 1", str(script)):
        assert part in str(raised.value)
    assert total == 0
    seen.clear()
    eager(program, verify=True)(X, total, seen)
    assert total == 1 and len(seen) == 1


def test_a_failed_backend_names_the_script_that_it_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.warns(tracer.TracerWarning):
        report = tracer.explain(tracer.trace(lambda x: x.tanh(), backend=lambda module, inputs: 1 / 0), X)
    (script,) = tmp_path.glob("*.py")
    assert str(script) in report.fallbacks[0].what and ".tanh()" in script.read_text()


def test_a_recording_ends_with_its_block():
    with pytest.raises(KeyError), tracer.record():
        raise KeyError
    assert events.listeners == []
