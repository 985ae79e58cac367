"""The report as text."""

import io
import re
import types

import pytest
from report_samples import File, call, operator, report_of, segment, with_breaks
from rich.cells import cell_len
from rich.console import Console

from tracer.events import Compiled, SourceSpan
from tracer.report import Report, terminal


def underlined(report):
    """What the first row of carets lies under."""
    lines = str(report).split("\n")
    row = next(index for index, line in enumerate(lines) if line.endswith("^"))
    cells = [cell for character in lines[row - 1] for cell in [character, ""][: cell_len(character)]]
    return "".join(cells[lines[row].index("^") : len(lines[row])])


def test_the_verdict_comes_first_and_each_kind_of_finding_follows(story):
    text = " ".join(str(story).split())
    expected = [
        "3 graphs a call, 2 graph breaks, 1 recompilation, 1 fallback.",
        "Breaks hit 9 in 3 traced calls",
        "100 ms tracing · 2.5 s compiling",
        "120 µs in guards",
        "a debugger is active [foreign-mode]",
        "1. model.py:11 in forward 6 hits",
        "x = helper.normalise(x)",
        "Inside helper.py:2 in normalise",
        "From model.py:16 in step",
        "Why It may read or change anything",
        "Fix This is in a library",
        "2. model.py:9",
        "`x.shape[0]`: 4 -> 8",
        "mark_dynamic",
    ]
    assert re.search(".*".join(map(re.escape, expected)), text)


@pytest.mark.parametrize("width", [40, 80, 200])
def test_lines_fit_and_are_not_padded(story, width):
    console = Console(file=io.StringIO(), width=width)
    console.print(story)
    lines = console.file.getvalue().split("\n")
    assert max(map(cell_len, lines)) <= width and all(line == line.rstrip() for line in lines)


def test_a_console_such_as_ipythons_prints_the_whole_report(story):
    printer = types.SimpleNamespace(text=(printed := []).append)
    story._repr_pretty_(printer, cycle=False)
    assert printed == [str(story)]


def test_a_clean_run_and_an_empty_one_say_what_they_are(model):
    place = model.at("x * 2")
    piece = segment((place,), None, [operator("mul", (place,))])
    clean = report_of([Compiled(piece), *call(piece)])
    assert "1 graph a call, no graph breaks, no recompilations." in str(clean)
    assert "Nothing was traced" in str(Report()) and "--target" in str(Report())


@pytest.mark.parametrize(
    "text, encoding",
    [
        ("def f(x):\n    größe = '模型'; y = x.item() + 1\n", "utf-8"),
        ("def f(x):\r\n\tif x:\r\n\t\ty =\tx.item() + 1\r\n", "utf-8-sig"),
        ("# coding: latin-1\ndef f(x):\n    café = 'é' + x.item()\n", "latin-1"),
        ("# coding: shift_jis\ndef f(x):\n    値 = x.item()\n", "shift_jis"),
        ("def f(x):\n\x0c\n    s = '\u2028'; y = x.item()\n", "utf-8"),
        ("def f(x):\n    y = " + "a + " * 60 + "x.item()" + " + b" * 60, "utf-8"),
    ],
    ids=["wide", "tabs-crlf-bom", "latin-1", "shift-jis", "odd-line-ends", "long"],
)
def test_the_caret_is_under_the_expression(tmp_path, text, encoding):
    file = File(tmp_path / "my model.py", text, encoding)
    assert underlined(with_breaks(file, file.at("x.item()"))) == "x.item()"


def test_each_line_of_a_long_expression_has_carets(tmp_path):
    file = File(tmp_path / "model.py", "if (a and x.sum()\n        > limit):\n    pass\n")
    text = str(with_breaks(file, SourceSpan(str(file.path), "f", 1, 2, 10, 15)))
    assert [row.partition("│ ")[2] for row in text.split("\n") if "^" in row] == [" " * 10 + "^" * 7, " " * 8 + "^" * 7]


def test_a_place_without_columns_or_without_source_still_shows(model):
    assert underlined(with_breaks(model, SourceSpan(str(model.path), "forward", 10))) == "x = x * 2"
    assert "<stdin>:3 in f" in str(with_breaks(model, SourceSpan("<stdin>", "f", 3)))


def test_markup_and_escape_codes_stay_text(tmp_path):
    file = File(tmp_path / "[red]m.py", "y = f('[/bold] :smile: \x1b[2J')\n")
    text = str(with_breaks(file, file.at("f(", "[link=x]g"), what="[/bold] \x1b]0;title\x07 \udc80"))
    for part in ("[red]m.py:1 in [link=x]g", r"f('[/bold] :smile: \x1b[2J')", r"[/bold] \x1b]0;title\x07 \udc80"):
        assert part in text


def test_a_stream_that_is_not_unicode_gets_ascii(story):
    story.run.notes.append("größe")
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    terminal.render(story).show(stream)
    assert b"9 | if x.sum() > 0:" in stream.buffer.getvalue() and rb"gr\xf6\xdfe" in stream.buffer.getvalue()


def test_of_many_breaks_all_are_listed_and_the_first_explained(tmp_path):
    file = File(tmp_path / "many.py", "".join(f"call_{index}_()\n" for index in range(40)))
    text = str(with_breaks(file, *(file.at(f"call_{index}_") for index in range(40))))
    assert text.count("[tensor-branch]") == 40 and text.count("    Fix ") == 12
