"""The report that users hold: it listens, and shows itself as text, JSON or a page."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from tracer import events
from tracer.report import codec
from tracer.report.files import write_atomically
from tracer.report.recorder import Recorder
from tracer.report.records import Findings


class Report(Findings):
    """What the tracer did: `graphs`, `breaks`, `recompiles`, `fallbacks` and the rest, named as in the JSON."""

    def __init__(self) -> None:
        super().__init__()
        self._recorder = Recorder(self)
        self.run.python = sys.version.split()[0]
        self.run.torch = str(getattr(sys.modules.get("torch"), "__version__", ""))
        with contextlib.suppress(FileNotFoundError):
            self.run.folder = os.getcwd()

    def add(self, event: events.Event) -> None:
        self._recorder.add(event)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a self-contained page if the name ends in `.html`, and otherwise JSON."""
        is_page = Path(path).suffix.lower() in (".html", ".htm")
        write_atomically(path, _view("page").render(self) if is_page else as_json(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Report:
        """Read saved JSON. Raises OSError, or a ValueError that says what is wrong with the content."""
        try:
            findings = codec.decode(Path(path).read_bytes())
        except codec.ReportError as error:
            raise codec.ReportError(f"{os.fspath(path)} {error}") from None
        report = cls()
        vars(report).update(vars(findings))
        return report

    def __repr__(self) -> str:
        return f"<Report: graphs={len(self.graphs)} breaks={len(self.breaks)} recompiles={len(self.recompiles)}>"

    def __str__(self) -> str:
        return str(_view("terminal").as_text(self))

    def __rich__(self) -> Any:
        return _view("terminal").render(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return str(_view("page").render_framed(self))


def as_json(findings: Findings) -> str:
    return json.dumps(codec.encode(findings), indent=1) + "\n"


def _view(name: str) -> ModuleType:
    """Imports a view on first use, since `rich` is slow to import."""
    return importlib.import_module(f"tracer.report.{name}")
