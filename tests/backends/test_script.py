import operator
import os
import runpy
import sys

import torch
import torch.nn.functional as F
from jobs import assert_runs_like, call, make_job

from differential import compare_with_eager
from tracer.backends import export_script, save_script
from tracer.events import SourceSpan


def program(n, x, weight, ids, rate):
    hidden = F.linear(x, weight)[..., 1:].clamp(max=float("inf"))  # """ a 'comment' \
    picked = call(torch.ops.aten.index_select.default, hidden, 0, ids).to(torch.device("cpu"), torch.float64)
    call(torch._C._set_grad_enabled, False)
    weight.mul_(rate)
    call(torch._C._set_grad_enabled, True)
    return picked * 1j, call(operator.add, n, 1), x.contiguous(memory_format=torch.contiguous_format).split(2, 1)[0]


def inputs():
    return 5, torch.randn(5, 4), torch.randn(6, 8)[:, 4:].requires_grad_(), torch.tensor([0, 2]), 0.3


def test_a_script_says_what_the_graph_does_and_runs(tmp_path, monkeypatch, capsys):
    text = export_script(make_job(program, *inputs()).module)
    assert 'x2: "f32[6, 4][8, 1]cpu"' in text
    assert f"# {__file__}:" in text and "in program: weight.mul_(rate)" in text
    assert "import tracer" not in text
    path = tmp_path / "graph.py"
    path.write_text(text)
    monkeypatch.setattr(sys, "argv", [str(path)])
    script = runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out == "The graph ran.\n"
    assert_runs_like(program, script["forward"], *inputs())
    assert script["inputs"]()[2].storage_offset() == 4


def test_a_saved_script_is_private_and_has_the_modes_and_numbers_of_the_call(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with torch.no_grad(), torch.autocast("cpu"):
        job = make_job(lambda x, s: (x @ x) * s, torch.ones(2, 2), 0.125)
        path = save_script(job.module, job.inputs)
    script = runpy.run_path(str(path))
    (result,), given = script["run"](script["forward"])
    assert result.dtype == torch.bfloat16 and given[1] == 0.125
    assert os.stat(path).st_mode & 0o077 == 0


def test_a_file_name_stays_in_its_comment():
    module = make_job(lambda x: x + 1, torch.ones(2)).module
    for node in module.graph.nodes:
        node.meta["stack"] = (SourceSpan("odd\nraise SystemExit\r.py", "f", 1),)
    namespace = {"__name__": "graph"}
    exec(export_script(module), namespace)
    assert namespace["forward"](torch.ones(1))[0].item() == 2


def test_a_script_holds_the_subgraphs():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 2)
        backward = staticmethod(lambda context, gradient: -gradient)

    def program(x):
        return torch.vmap(torch.sin)(Reversed.apply(x))

    x = torch.randn(2, 3, requires_grad=True)
    (graph,) = compare_with_eager(program, x).graphs
    namespace = {}
    exec(export_script(graph), namespace)
    results = namespace["forward"](x)[0], program(x)
    torch.testing.assert_close(*((y, torch.autograd.grad(y.sum(), x)) for y in results))
