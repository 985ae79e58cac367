"""`TRACER_LOG=breaks,recompiles,graphs,guards`: events as they happen, through the loggers `tracer.TOPIC`."""

from __future__ import annotations

import logging
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tracer import events, progress
from tracer.errors import TracerWarning
from tracer.report import hints
from tracer.report.ranks import own_rank

TOPICS = ("breaks", "recompiles", "graphs", "guards", "progress")


def enable_from_environment() -> None:
    words = os.environ.get("TRACER_LOG", "").lower().replace(",", " ").split()
    for word in words:
        if word not in (*TOPICS, "all"):
            message = f"TRACER_LOG has the unknown word {word!r}; it takes {', '.join(TOPICS)} and all"
            warnings.warn(message, TracerWarning, stacklevel=2)
    topics = frozenset(topic for topic in TOPICS if topic in words or "all" in words)
    events.listeners[:] = [listener for listener in events.listeners if not isinstance(listener, _Log)]
    for topic in topics:
        logger = logging.getLogger(f"tracer.{topic}")
        logger.setLevel(logging.INFO)
        if not any(isinstance(handler, _LastResort) for handler in logger.handlers):
            logger.addHandler(_LastResort())
    if topics - {"progress"}:
        events.listeners.append(_Log(topics))
    progress.listeners[:] = [_log_stage] if "progress" in topics else []


def _log_stage(function: str, stage: str) -> None:
    logging.getLogger("tracer.progress").info("%s: %s", function, stage)


class _LastResort(logging.Handler):
    """Writes to stderr until the program sets up a handler of its own, so that nothing appears twice."""

    def emit(self, record: logging.LogRecord) -> None:
        if len(logging.getLogger(record.name).handlers) == 1 and not logging.getLogger("tracer").hasHandlers():
            prefix = "" if (rank := own_rank()) is None else f"[rank {rank}] "
            try:
                sys.stderr.write(f"{prefix}[{record.name}] {record.getMessage()}\n")
            except (AttributeError, OSError, ValueError):
                self.handleError(record)


@dataclass(frozen=True, eq=False)
class _Log:
    """The listener that logs the events of the chosen topics."""

    topics: frozenset[str]
    fallbacks: set[events.FellBack] = field(default_factory=set)
    """The fallbacks that have been logged. Each recurs with every call, and is logged once."""

    def __call__(self, event: events.Event) -> None:
        for topic, message in self._messages(event):
            if topic in self.topics:
                logging.getLogger(f"tracer.{topic}").info("%s", message)

    def _messages(self, event: events.Event) -> Iterator[tuple[str, str]]:
        match event:
            case events.Recompiled():
                yield "recompiles", f"{_where(event.stack)}recompiling {event.function}: {event.cause}"
            case events.FellBack(function, reason, _, stack) if event not in self.fallbacks:
                self.fallbacks.add(event)
                yield "breaks", f"{_where(stack)}{function} fell back: {_explain(event, hints.for_reason(reason))}"
            case events.Compiled(segment):
                if self.topics & {"graphs", "guards"}:
                    yield from _contents(segment)
                if stop := segment.stop:
                    yield "breaks", f"{_where(stop.stack)}graph break: {_explain(stop, hints.for_break(stop))}"


def _contents(segment: events.SegmentInfo) -> Iterator[tuple[str, str]]:
    listing, where = segment.listing(), _where(segment.start)
    if segment.operators:
        lines = (f"{node.code}  # {node.value}" if node.value else node.code for node in listing.nodes)
        yield "graphs", f"{where}graph of {segment.function}, for {segment.backend}{_indented(lines)}"
    yield "guards", f"{where}guards of {segment.function}{_indented(listing.guards)}"


def _explain(finding: events.Break | events.FellBack, hint: str) -> str:
    inside = [f"Inside {span} in {span.function}" for span in finding.stack[-1:] if span.in_library]
    return f"{finding.what} [{finding.reason}]{_indented([*inside, hint])}"


def _where(stack: events.Stack) -> str:
    return f"{events.innermost_user_span(events.with_user_callers(stack))}: " if stack else ""


def _indented(lines: Iterable[str]) -> str:
    return "".join(f"\n    {line}" for line in lines)
