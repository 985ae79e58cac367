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
    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources
        self._heads: dict[str, dict[_Span, _Span]] = {}

    def keep(self, file: str) -> None:
        if file not in self._sources:
            linecache.checkcache(file)
            self._sources[file] = "".join(linecache.getlines(file))

    def frame(self, place: SourceSpan) -> Frame:
        self.keep(place.file)
        return Frame(*place, library=place.in_library)

    def narrow_frame(self, place: SourceSpan) -> Frame:
        """Python may place the test of an `if` at the whole statement, body and all. This gives just the condition."""
        self.keep(place.file)
        if place.file not in self._heads:
            self._heads[place.file] = _heads(self._sources[place.file])
        span = place.line, place.end_line, place.column, place.end_column
        return Frame(place.file, place.function, *self._heads[place.file].get(span, span), library=place.in_library)


def _heads(source: str) -> dict[_Span, _Span]:
    """From the span of each compound statement to that of the expression that it starts with."""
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
