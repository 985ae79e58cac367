"""`tracer explain` on programs that use torch. Each run takes seconds, so each checks several things."""

import json
import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def saved(shell, name="out.json"):
    return json.loads((shell.folder / name).read_text())


def calls(report):
    return {function["name"]: function["calls"] for function in report["functions"]}


def test_breaks_and_recompilations_of_a_script_that_then_fails(shell):
    source = """
        # coding: latin-1
        import torch, tracer

        @tracer.trace
        def step(x):
            for _ in range(3):
                x = x.sin()
                café = "[/bold]é"; tracer.graph_break()
            return x

        @tracer.trace
        def scale(x):
            return x * 2

        print(step(torch.zeros(2)).tolist())
        scale(torch.ones(2)), scale(torch.ones(2, dtype=torch.float64))
        raise SystemExit(5)
    """
    script = shell.write("my script.py", textwrap.dedent(source).lstrip().replace("\n", "\r\n"), "latin-1")
    arguments = ("--json", "out.json", "--html", "out.html", "--max-breaks", "0", script.name)
    result = shell.tracer("explain", *arguments, status=5, TRACER_LOG="recompiles")
    assert "my script.py:13: recompiling scale: `x.dtype`: torch.float32 -> torch.float64" in result.stderr
    report = saved(shell)
    assert result.stdout.startswith("[0.0, 0.0]\n") and max(map(len, result.stdout.split("\n"))) <= 80
    assert [(b["reason"], b["file"], b["line"], b["count"]) for b in report["breaks"]] == [
        ("explicit", str(script), 8, 3)
    ]
    assert [(each["file"], each["line"]) for each in report["recompiles"]] == [(str(script), 13)]
    assert {graph["backend"] for graph in report["graphs"]} == {"eager"}
    for part in ('café = "[/bold]é"; tracer.graph_break()', " -> ", "Inductor was skipped", "Over budget: 1 graph"):
        assert part in result.words
    assert "tracer.graph_break()" in (shell.folder / "out.html").read_text(encoding="utf-8")


def test_torch_compile_is_routed_here_after_the_script_has_set_up_its_environment(shell):
    shell.write(
        "run.py",
        """
        import os
        os.environ["OMP_NUM_THREADS"] = "1"
        import torch

        @torch.compile
        def bare(x): return x + 1

        @torch.compile(backend="cudagraphs", mode="max-autotune", dynamic=True)
        def with_options(x): return x + 2

        @torch.compile(disable=True)
        def disabled(x): return x + 3

        x = torch.ones(2)
        wrapped, in_place = torch.compile(torch.nn.ReLU()), torch.nn.Tanh()
        in_place.compile()
        with_options(torch.ones(5))
        print([f(x)[0].item() for f in (bare, with_options, disabled, wrapped)], torch.get_num_threads())
        assert torch.equal(in_place(x), x.tanh()) and type(wrapped._orig_mod) is torch.nn.ReLU
        """,
    )
    budgets = ("--max-breaks", "0", "--max-recompiles", "0")
    result = shell.tracer("explain", "--json", "out.json", *budgets, "run.py", OMP_NUM_THREADS="2")
    assert result.stdout.startswith("[2.0, 3.0, 4.0, 1.0] 1\n") and "routed to this tracer" in result.words
    assert len(saved(shell)["graphs"]) == 4


def test_targets_in_the_script_and_in_a_package(shell):
    shell.write("models/__init__.py", "")
    shell.write(
        "models/net.py",
        """
        import torch

        class Net(torch.nn.Module):
            def forward(self, x): return x.cos()

            @staticmethod
            def clip(x): return x.clamp(max=0.5)

        def loss(x): return x.sum()
        """,
    )
    shell.write(
        "train.py",
        """
        import torch
        from models.net import Net, loss

        @torch.no_grad()
        def step(x):
            return x * 2 if x.sum() > 0 else x

        print(loss(Net().clip(Net()(step(step(torch.nn.Identity()(torch.zeros(4))))))).item())
        """,
    )
    names = ("train:step", "models.net:Net", "models.net:Net.clip", "models/net.py:loss", "torch.nn:Identity")
    result = shell.tracer(
        "explain", "--backend=eager", "--json", "out.json", *(f"--target={name}" for name in names), "-m", "train"
    )
    report = saved(shell)
    assert result.stdout.startswith("2.0\n")
    assert calls(report) == {"step": 2, "Net.forward": 1, "Net.clip": 1, "loss": 1, "Identity.forward": 1}
    assert [(stop["reason"], stop["line"]) for stop in report["breaks"]] == [("tensor-branch", 6)]


def test_by_default_the_scripts_own_backend_runs_so_the_report_has_its_code_and_a_refused_break_ends_the_script(shell):
    shell.write(
        "run.py",
        """
        import torch, tracer

        print(tracer.trace(lambda x: x * 2 + 1, verify=True)(torch.ones(4)).sum().item())
        torch.compile(lambda x: x if x.sum() > 0 else -x, fullgraph=True)(torch.ones(4))
        """,
    )
    result = shell.tracer("explain", "--json", "out.json", "run.py", status=1)
    (graph,), (stop,) = saved(shell)["graphs"], saved(shell)["breaks"]
    assert result.stdout.startswith("12.0\n") and "The gain wasn't measured. That takes three calls" in result.words
    assert graph["backend"] == "inductor" and "def call(" in graph["listing"]["backend_code"]
    assert (stop["reason"], stop["line"]) == ("tensor-branch", 4) and "failed with GraphBreakError" in result.words


def test_the_walkthrough_does_what_it_says(shell):
    """Applies the page's patches and runs its commands. Each prints the page's lines, whatever the times are."""
    source, statuses, entropies = (ROOT / "examples" / "tagger.py").read_text(), [], []
    page = (ROOT / "docs" / "walkthrough.md").read_text(encoding="utf-8")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "diff":
            source = patched(source, block)
        else:
            command, *shown = block.splitlines()
            shell.write("tagger.py", source)
            result = shell.python("-m", *command.removeprefix("$ ").split())
            printed = {"...", *map(timeless, result.stdout.split("\n"))}
            assert [line for line in shown if timeless(line) not in printed] == [], result.stdout
            statuses.append(result.returncode)
            entropies += [re.findall("^entropy .*", result.stdout, re.MULTILINE)] * ("explain" in command)
    assert statuses == [0, 1, 0, 0]
    assert entropies[0] and entropies[0] == entropies[1] == entropies[2]


def patched(source, patch):
    for hunk in patch.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return source


def timeless(line):
    """The ranking of breaks with equal hits goes by their times, so that is left out too."""
    return " ".join(re.sub(r"^ ?\d+\. |[\d.]+ (µs|ms|s)\b", "", line).split())
