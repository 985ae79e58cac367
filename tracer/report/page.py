"""Renders a report as one HTML file that needs no network."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import html
import json
import string
from importlib import resources

from tracer.report import codec, summary, wording
from tracer.report.records import Findings

SIGNATURE = '<meta name="generator" content="tracer">'

_STYLES = ("base", "overview", "panes")
_SCRIPTS = "dom highlight address model flow findings overview kernels source calls code search main".split()


def render(*ranks: Findings) -> str:
    """The page of one report, or of one for each rank of a job."""
    content = list(map(_content, ranks))
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    return string.Template(_asset("page.html")).substitute(
        signature=SIGNATURE,
        title=html.escape(ranks[0].run.command or "report"),
        style="\n".join(_asset(f"{name}.css") for name in _STYLES),
        # With no "<" in it, nothing in the data can end its element.
        data=json.dumps(content, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _content(findings: Findings) -> dict[str, object]:
    report = codec.encode(findings)
    files = [[file, wording.short_path(findings, file), wording.is_installed(file)] for file in report["sources"]]
    return {"report": report, "verdict": dataclasses.asdict(summary.verdict(findings)), "paths": files}


def render_framed(findings: Findings) -> str:
    """The page in an iframe, for a notebook, so that its styles and keys don't meet the notebook's."""
    return (
        '<iframe title="tracer report" sandbox="allow-scripts allow-downloads" '
        f'style="width: 100%; height: 680px; border: 0" srcdoc="{html.escape(render(findings))}"></iframe>'
    )


def _asset(name: str) -> str:
    return (resources.files("tracer.report") / "static" / name).read_text(encoding="utf-8")
