"""Keeps the source that a report mentions, and finds the expression to put a caret under."""

from __future__ import annotations

import ast
import linecache
import warnings

from tracer.events import SourceSpan
from tracer.report.records import Frame

_Span = tuple[int, int | None, int | None, int | None]
_HEADS = {
    ast.If: "test",
    ast.While: "test",
    ast.Assert: "test",
    ast.IfExp: "test",
    ast.For: "iter",
    ast.Match: "subject",
}


class Excerpts:
    """Turns source spans into a report's frames, and saves each file's text in `sources`."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources
        self._heads: dict[str, dict[_Span, _Span]] = {}

    def keep(self, file: str) -> None:
        if file not in self._sources:
            linecache.checkcache(file)
            self._sources[file] = "".join(linecache.getlines(file))

    def frame(self, span: SourceSpan) -> Frame:
        self.keep(span.file)
        return Frame(*span, library=span.in_library)

    def narrow_frame(self, span: SourceSpan) -> Frame:
        """As `frame`, but narrows a whole `if` or other compound statement, which Python may give, to its condition."""
        self.keep(span.file)
        if span.file not in self._heads:
            self._heads[span.file] = _heads(self._sources[span.file])
        position = span.line, span.end_line, span.column, span.end_column
        return Frame(span.file, span.function, *self._heads[span.file].get(position, position), library=span.in_library)


def _heads(source: str) -> dict[_Span, _Span]:
    """Maps the span of each compound statement to that of the expression that it starts with."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return {}
    heads = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.With):
            heads[_span(node)] = _span(node.items[0].context_expr)
        elif isinstance(node, ast.stmt | ast.expr) and type(node) in _HEADS:
            heads[_span(node)] = _span(getattr(node, _HEADS[type(node)]))
    return heads


def _span(node: ast.stmt | ast.expr) -> _Span:
    return node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
