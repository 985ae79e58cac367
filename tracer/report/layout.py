"""Lays out lines of styled text for a terminal. Nothing here reads markup, so users' text stays text."""

from __future__ import annotations

import io
import re
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.syntax import Syntax
from rich.text import Text

from tracer.report.records import Frame

TONES = {"good": "green", "warn": "yellow", "bad": "red", "plain": ""}

_WIDEST = 110
_LINES_OF_A_SPAN = 4
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_TO_ASCII = str.maketrans("─│·µ…✓✗█", "-|-u~+x#")


def printable(text: str) -> str:
    """Escape the control characters that a terminal would obey."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text).replace("\t", "    ")


def plain(text: str, style: str = "") -> Text:
    return Text.assemble((printable(text), style))


def prose(text: str, style: str = "") -> Text:
    """Text in which `code` stands out."""
    result = plain(text, style)
    result.highlight_regex(r"`[^`]+`", "cyan")
    return result


class Sheet:
    """Collects lines that fit the console's width, with no padding at their ends."""

    def __init__(self, console: Console, width: int) -> None:
        self._console = console
        self.width = max(30, min(width, _WIDEST))
        self.lines: list[Text] = []

    def blank(self) -> None:
        if not self.lines or self.lines[-1].plain:
            self.lines.append(Text())

    def heading(self, title: str) -> None:
        self.blank()
        rule = "─" * max(0, self.width - cell_len(title) - 1)
        self.write(Text.assemble(plain(title, "bold"), " ", (rule, "dim")))

    def write(self, text: Text, label: Text | str = "", indent: int = 0) -> None:
        """Wrap `text` at `indent`, with `label` in the margin of its first line."""
        margin = Text.assemble((label, "dim") if isinstance(label, str) else label)
        margin.pad_right(max(0, indent - margin.cell_len))
        for line in text.wrap(self._console, max(10, self.width - indent), overflow="fold"):
            row = margin + line
            row.rstrip()
            self.lines.append(row)
            margin = Text(" " * indent)

    def spread(self, left: Text, right: Text, label: Text | str = "", indent: int = 0) -> None:
        """Put `right` at the right edge, or on a line of its own if there is no room."""
        gap = self.width - indent - left.cell_len - right.cell_len
        self.write(Text.assemble(left, " " * gap if gap >= 2 else "\n", right), label, indent)

    def excerpt(self, source: list[str], frame: Frame, indent: int, style: str, context: int = 1) -> None:
        """The frame's lines with a caret under its span, after `context` lines that lead up to them."""
        if not 1 <= frame.line <= len(source):
            return
        first = max(1, frame.line - context)
        while first < frame.line and not source[first - 1].strip():
            first += 1
        last = max(frame.line, min(frame.end_line or 0, frame.line + _LINES_OF_A_SPAN - 1, len(source)))
        rows = [printable(line).rstrip() for line in source[first - 1 : last]]
        dedent = len(rows[0]) - len(textwrap.dedent("\n".join(rows)).split("\n")[0])
        digits = max(3, len(str(last)))
        room = self.width - indent - digits - 3
        start, end = _span(source[frame.line - 1], frame, frame.line)
        skipped = dedent if end - dedent < room else max(dedent, min(start - 12, end + 2 - room))
        for number, row in enumerate(rows, first):
            code = _highlight(row) if number >= frame.line else plain(row, "dim")
            code = code[skipped:] if skipped == dedent else Text.assemble(("…", "dim"), code[skipped + 1 :])
            code.truncate(room, overflow="ellipsis")
            self.lines.append(Text.assemble(" " * indent, (f"{number:>{digits}} │ ", "dim"), code))
            if number >= frame.line:
                start, end = _span(source[number - 1], frame, number)
                before = min(cell_len(row[skipped:start]), room - 1)
                carets = "^" * max(1, min(cell_len(row[start:end]), room - before))
                gutter = (f"{'':>{indent + digits}} │ ", "dim")
                self.lines.append(Text.assemble(gutter, " " * before, (carets, f"bold {style}")))


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Raise, where `rich` would exit with 1, which is the status of a failed budget."""
        raise BrokenPipeError


@dataclass(frozen=True)
class Drawing:
    """A `rich` renderable that draws once the width is known."""

    draw: Callable[[Sheet], None]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        sheet = Sheet(console, options.max_width)
        self.draw(sheet)
        if sheet.lines and not sheet.lines[-1].plain:
            sheet.lines.pop()
        for line in sheet.lines:
            if options.ascii_only:
                line.plain = line.plain.translate(_TO_ASCII)
            yield line

    def __str__(self) -> str:
        buffer = io.StringIO()
        Console(file=buffer, width=80, color_system=None, force_jupyter=False, legacy_windows=False).print(self)
        return buffer.getvalue().strip("\n")

    def show(self, stream: TextIO | None = None) -> None:
        """Print, escaping whatever the stream's encoding lacks."""
        stream = stream or sys.stdout
        console = _Console(file=stream)
        with console.capture() as capture:
            console.print(self)
        stream.write(capture.get().encode(console.encoding, "backslashreplace").decode(console.encoding))
        stream.flush()


def _span(line: str, frame: Frame, number: int) -> tuple[int, int]:
    """Where the frame's span lies in the printable form of its line with this number."""

    def position(column: int) -> int:
        return len(printable(line.encode("utf-8", "replace")[:column].decode("utf-8", "ignore")))

    shown = printable(line).rstrip()
    start = position(frame.column) if frame.column and number == frame.line else len(shown) - len(shown.lstrip())
    is_last = number == (frame.end_line or frame.line)
    return start, position(frame.end_column) if frame.end_column and is_last else len(shown)


def _highlight(line: str) -> Text:
    coloured = Syntax(line, "python", theme="ansi_dark").highlight(line)
    return Text(line, spans=[span for span in coloured.spans if span.end <= len(line)])
