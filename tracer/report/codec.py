"""Turns findings into JSON and back. The records' annotations are the schema, and reading checks every value."""

from __future__ import annotations

import dataclasses
import functools
import json
import types
import typing
from collections.abc import Callable
from typing import Any

from tracer.errors import TracerError
from tracer.report.records import Findings

FORMAT = "tracer-report"
VERSION = 2

_NAMES = {str: "text", int: "a whole number", float: "a number", bool: "true or false", list: "a list"}
_LARGEST = 2**53


class ReportError(TracerError, ValueError):
    """A file can't be read as a report."""


def encode(findings: Findings) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, **_plain(findings)}


def decode(content: bytes) -> Findings:
    """Reads UTF-8, UTF-16 or UTF-32, with or without a byte order mark. An error's text follows the file's name."""
    document = _parse(content)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ReportError("is JSON, but not a tracer report; `tracer explain --json FILE` writes one")
    version = _expect(int, document.get("version"), "version")
    if version < 1:
        raise _damaged("version", "is out of range")
    if version > VERSION:
        raise ReportError(f"has format version {version}, newer than the {VERSION} that this tracer reads; upgrade it")
    findings: Findings = _reader(Findings, version)(document, "")
    _check_references(findings)
    return findings


def _plain(value: Any) -> Any:
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return dict(value)
    if callable(value):
        return _plain(value())
    return {name: _plain(getattr(value, name)) for name in value.__dataclass_fields__}


def _parse(content: bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        text = content.decode(json.detect_encoding(content), "replace").strip()
        if not text:
            raise ReportError("is empty") from None
        if text.startswith("<"):
            raise ReportError("is a page, not JSON; give the file that `tracer explain --json FILE` wrote") from None
        if not text.startswith("{") and f'"{FORMAT}"' in text:
            raise ReportError("is damaged: it has other text before its JSON") from None
        if not text.startswith("{") or isinstance(error, RecursionError):
            raise ReportError("is not a tracer report; `tracer explain --json FILE` writes one") from None
        if isinstance(error, UnicodeDecodeError) and error.end < len(content):
            raise ReportError(f"is damaged: byte {error.start} is not valid {error.encoding}") from None
        if not isinstance(error, json.JSONDecodeError):
            raise ReportError(f"is cut short or damaged: {error}") from None
        if error.msg.startswith("Unterminated") or not set(error.doc[error.pos :]) & set("{}[],"):
            raise ReportError(f"is cut short: its JSON ends early, after {len(content):,} bytes") from None
        raise ReportError(f"is damaged: invalid JSON at line {error.lineno}, column {error.colno}") from None


_Reader = Callable[[Any, str], Any]


@functools.cache
def _reader(annotation: Any, version: int) -> _Reader:
    """A function from a JSON value and its path to a value of this type."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if dataclasses.is_dataclass(annotation):
        return _record_reader(annotation, version)
    if origin is None:
        return functools.partial(_expect, annotation)
    inner = _reader(arguments[0] if origin in (list, types.UnionType, typing.Union) else arguments[-1], version)
    if origin is list:
        return lambda value, path: [inner(item, f"{path}[{i}]") for i, item in enumerate(_expect(list, value, path))]
    if origin is dict:
        return lambda value, path: {k: inner(v, f"{path}[{k!r}]") for k, v in _expect(dict, value, path).items()}
    if origin is Callable:
        return lambda value, path: _constant(inner(value, path))
    return lambda value, path: None if value is None else inner(value, path)


def _record_reader(record: Any, version: int) -> _Reader:
    readers = {name: _reader(annotation, version) for name, annotation in typing.get_type_hints(record).items()}
    optional = {each.name for each in dataclasses.fields(record) if each.metadata.get("since", 1) > version}

    def read(value: Any, path: str) -> Any:
        _expect(dict, value, path)
        prefix = f"{path}." if path else ""
        if missing := [name for name in readers if name not in value and name not in optional]:
            raise _damaged(prefix + missing[0], "is missing")
        return record(**{name: reader(value[name], prefix + name) for name, reader in readers.items() if name in value})

    return read


def _constant(value: Any) -> Callable[[], Any]:
    return lambda: value


def _expect(kind: Any, value: Any, path: str) -> Any:
    if kind is int and type(value) is float and value.is_integer():
        value = int(value)
    if type(value) is not kind and not (kind is float and type(value) is int):
        raise _damaged(path, f"should be {_NAMES.get(kind, 'an object')}")
    if kind in (int, float) and not -1 <= value < _LARGEST:
        raise _damaged(path, "is out of range")
    return value


def _check_references(findings: Findings) -> None:
    segments = [*findings.graphs, *findings.graphless]
    segment_ids = {None, *(segment.id for segment in segments)}
    break_ids = {None, *(stop.id for stop in findings.breaks)}
    if any(not {link.source, link.target} <= segment_ids for link in findings.links):
        raise _damaged("links", "names a segment that isn't there")
    if any(not {recompile.segment, recompile.replaces} <= segment_ids for recompile in findings.recompiles):
        raise _damaged("recompiles", "names a segment that isn't there")
    if any(
        each.follows is not None and not 0 <= each.follows < index for index, each in enumerate(findings.recompiles)
    ):
        raise _damaged("recompiles", "has one that follows no earlier one")
    for segment in segments:
        listing = segment.listing()
        if segment.stop not in break_ids:
            raise _damaged("stop", f"of segment {segment.id} names a break that isn't there")
        uses = [(scope.parent, index) for index, scope in enumerate(listing.scopes)]
        uses += [(node.scope, len(listing.scopes)) for node in listing.nodes]
        if any(used is not None and not 0 <= used < bound for used, bound in uses):
            raise _damaged("listing", f"of segment {segment.id} names a scope that isn't there")


def _damaged(path: str, problem: str) -> ReportError:
    return ReportError(f"is damaged: `{path}` {problem}")
