"""Renders a report as one HTML file that needs no network."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import html
import json
import string
from importlib import resources

from tracer.report import codec, summary
from tracer.report.records import Findings

SIGNATURE = '<meta name="generator" content="tracer">'

_STYLES = ("base", "overview", "panes")
_SCRIPTS = ("dom", "highlight", "model", "flow", "overview", "source", "calls", "code", "search", "main")


def render(findings: Findings) -> str:
    report = codec.encode(findings)
    content = {
        "report": report,
        "verdict": dataclasses.asdict(summary.verdict(findings)),
        "paths": [[file, summary.short_path(findings, file)] for file in report["sources"]],
    }
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    return string.Template(_asset("page.html")).substitute(
        signature=SIGNATURE,
        title=html.escape(findings.run.command or "report"),
        style="\n".join(_asset(f"{name}.css") for name in _STYLES),
        # With no "<" in it, nothing in the data can end its element.
        data=json.dumps(content, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def render_framed(findings: Findings) -> str:
    """The page in an iframe, for a notebook, so that its styles and keys don't meet the notebook's."""
    return (
        '<iframe title="tracer report" sandbox="allow-scripts allow-downloads" '
        f'style="width: 100%; height: 680px; border: 0" srcdoc="{html.escape(render(findings))}"></iframe>'
    )


def _asset(name: str) -> str:
    return (resources.files("tracer.report") / "static" / name).read_text(encoding="utf-8")
