"""`tracer explain`: runs a program under a recording, then reports."""

from __future__ import annotations

import argparse
import ast
import contextlib
import functools
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from tracer import events
from tracer.commands import outputs
from tracer.commands.imports import after_import
from tracer.commands.program import Outcome, Program
from tracer.commands.status import FAILED_CHECK, UsageError
from tracer.commands.targets import Target, route_torch_compile, torch_compile_was_routed
from tracer.disk_cache import storage
from tracer.report import Report, page, summary, terminal, wording
from tracer.report.gain import gains
from tracer.report.layout import Drawing, Sheet, plain
from tracer.report.ranks import own_rank
from tracer.report.report import as_json

BACKENDS = ("eager", "aot_eager", "inductor")

_OWN_OPTIONS = ("--json", "--html", "--max-breaks", "--max-recompiles")
_SKIPPED_INDUCTOR = "Inductor was skipped to answer quickly. For the gain, run with no budget and no `--backend`."
_TOO_FEW_CALLS = "The gain wasn't measured. That takes three calls with the same sizes, of which two compile nothing."
_ALL_TRACED = "The gain wasn't measured, since a budget needs every call to be traced."
_OTHER_PROCESSES = "Processes that the script starts aren't recorded. For ranks, run `torchrun -m tracer explain`."
_ROUTED = "`torch.compile` was routed to this tracer: these are its findings, and torch.compile's may differ."


def run(options: argparse.Namespace) -> int:
    program = Program.named_in(options, "explain")
    targets = [Target(text) for text in dict.fromkeys(options.target)]
    rank, has_budget = own_rank(), (options.max_breaks, options.max_recompiles) != (None, None)
    files = _files(options, program, rank)
    program.prepare()
    process = os.getpid()
    with _own_stdout() as stdout:
        report, outcome = _record(program, targets, options.backend or ("eager" if has_budget else None), has_budget)
        if os.getpid() != process:
            return outcome.status  # The script forked, and this is its child.
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        if rank is not None:
            report.run.rank = rank
            report.run.notes.append(f"This is rank {rank} of {os.environ['WORLD_SIZE']}.")
        excesses = _exceeded_budgets(report, options)
        try:
            for path, render in files.items():
                outputs.write(path, render(report))
        finally:
            with contextlib.suppress(BrokenPipeError):
                _show(report, rank, stdout)
        with contextlib.suppress(BrokenPipeError):
            Drawing(functools.partial(_closing, report, list(files), excesses)).show(stdout)
    if outcome.status:
        return outcome.status
    if missed := [target for target in targets if not target.applied]:
        raise missed[0].error(f"the script never imported {missed[0].module}, or never reached the definition")
    if not summary.was_traced(report) and has_budget:
        raise UsageError("nothing was traced, so the budget can't be checked")
    return FAILED_CHECK if excesses else 0


def _files(options: argparse.Namespace, program: Program, rank: int | None) -> dict[Path, Callable[[Report], str]]:
    files: dict[Path, Callable[[Report], str]] = {}
    for name, render in ((options.json, as_json), (options.html, page.render)):
        if name is None:
            continue
        if name.endswith(".py"):
            raise UsageError(f"won't write a report to {name}: --json and --html each take a file name of their own")
        path = outputs.check(name, [program.name, *files])
        files[path] = render
    return {path if rank is None else path.with_stem(f"{path.stem}.rank{rank}"): each for path, each in files.items()}


@contextlib.contextmanager
def _own_stdout() -> Iterator[TextIO]:
    """A copy of standard output, since the script may close or redirect the original."""
    if sys.__stdout__ is None or sys.stdout is not sys.__stdout__:
        yield sys.stdout  # Whoever called `main` captures it.
        return
    stream = open(os.dup(sys.__stdout__.fileno()), "w", encoding=sys.__stdout__.encoding)
    try:
        yield stream
    finally:
        with contextlib.suppress(BrokenPipeError):
            stream.close()


def _record(program: Program, targets: list[Target], backend: str | None, has_budget: bool) -> tuple[Report, Outcome]:
    report = Report()
    report.run.command = shlex.join([*["-m"] * program.is_module, program.name, *program.arguments])
    in_script = [target for target in targets if target.module in program.module_names]

    def decorate(tree: ast.Module, namespace: dict[str, Any]) -> None:
        for target in in_script:
            target.apply_to_script(tree, namespace)

    def set_up(api: Any) -> None:
        if backend is not None:
            stack.enter_context(api.override_backend(backend))
        if backend != "eager" and not has_budget:
            stack.enter_context(api.measuring_gain())

    with contextlib.ExitStack() as stack:
        stack.enter_context(events.listening(report.add))
        stack.enter_context(storage.turned_off())  # Stored segments would hide recompilations from the second run on.
        route_torch_compile()
        after_import("tracer.api", set_up)
        for target in targets:
            if target not in in_script:
                target.apply_on_import()
        outcome = program.run(decorate if in_script else None)
    report.run.torch = str(getattr(sys.modules.get("torch"), "__version__", ""))
    report.run.failure = outcome.failure
    if misplaced := [word for word in program.arguments if word.partition("=")[0] in _OWN_OPTIONS]:
        report.run.notes.append(f"`{misplaced[0]}` went to the script. Options of `tracer explain` come before it.")
    if not summary.was_traced(report) and any(name.startswith("multiprocessing.popen_") for name in sys.modules):
        report.run.notes.append(_OTHER_PROCESSES)
    if torch_compile_was_routed():
        report.run.notes.append(_ROUTED)
    if report.graphs and not any(gain.headline for gain in gains(report)):
        report.run.notes.append(
            _SKIPPED_INDUCTOR if backend == "eager" else _ALL_TRACED if has_budget else _TOO_FEW_CALLS
        )
    return report, outcome


def _exceeded_budgets(report: Report, options: argparse.Namespace) -> list[str]:
    """A message for each budget that is exceeded.

    A fallback counts as a break: otherwise a function that isn't captured at all would pass.
    """
    excesses = []
    if options.max_breaks is not None and len(report.breaks) + len(report.fallbacks) > options.max_breaks:
        found = wording.counted(len(report.breaks), "graph break")
        found += f" and {wording.counted(len(report.fallbacks), 'fallback')}" if report.fallbacks else ""
        excesses.append(f"Over budget: {found}, and --max-breaks is {options.max_breaks}.")
    if options.max_recompiles is not None and len(report.recompiles) > options.max_recompiles:
        found = wording.counted(len(report.recompiles), "recompilation")
        excesses.append(f"Over budget: {found}, and --max-recompiles is {options.max_recompiles}.")
    return excesses


def _show(report: Report, rank: int | None, stdout: TextIO) -> None:
    """Prints the report. Ranks share a terminal, so only the first prints in full."""
    if rank:
        verdict = summary.verdict(report)
        parts = (verdict.headline, *(gain.headline for gain in verdict.gains[:1]), report.run.failure)
        print(f"Rank {rank}:", *filter(None, parts), file=stdout)
    else:
        terminal.render(report).show(stdout)


def _closing(report: Report, written: list[Path], excesses: list[str], sheet: Sheet) -> None:
    if written or excesses:
        sheet.blank()
    for path in written:
        sheet.write(plain(f"Wrote {wording.short_path(report, str(path))}", "dim"))
    for excess in excesses:
        sheet.write(plain(excess, "bold red"))
