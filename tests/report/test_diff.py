"""Findings are recognised when their lines move."""

import re

import pytest
from report_samples import File, report_of, with_breaks

from tracer.events import Change, Recompiled
from tracer.report import diff

BEFORE = "a = x.sin()\nprobe(x)\nb = a.cos()\nc = b.tan()\nprobe(x)\nd = c.exp()\n"


@pytest.fixture
def changes(tmp_path):
    """The lines that went, that came, and that stayed, between BEFORE and a text. Each `probe` or `peek` breaks."""

    def report(name, text, reason="native-call"):
        file = File(tmp_path / name / "model.py", text)
        places = [file.at(word, occurrence=n) for word in ("probe", "peek") for n in range(text.count(word))]
        return with_breaks(file, *places, reason=reason)

    def compare(text, **details):
        found = diff.compare(report("old", BEFORE), report("new", text, **details))["Graph breaks"]
        kept = sorted((before.line, after.line) for before, after in found.kept)
        return [entry.line for entry in found.gone], [entry.line for entry in found.new], kept

    return compare


def test_lines_that_moved_or_were_indented_are_the_same(changes):
    assert changes("\n\n" + BEFORE.replace("probe", "    probe")) == ([], [], [(2, 4), (5, 7)])


def test_of_two_equal_lines_the_right_one_is_gone(changes):
    assert changes("c = b.tan()\nprobe(x)\nd = c.exp()\n") == ([2], [], [(5, 2)])


def test_a_line_that_was_edited_a_little_is_the_same(changes):
    assert changes(BEFORE.replace("probe(x)", "probe(x, 1)", 1)) == ([], [], [(2, 2), (5, 5)])


def test_another_break_on_the_same_line_number_is_new(changes):
    assert changes(BEFORE.replace("probe(x)", "total = peek(a, b)", 1)) == ([2], [2], [(5, 5)])


def test_another_reason_is_another_break(changes):
    assert changes(BEFORE, reason="disabled") == ([2, 5], [2, 5], [])


def test_recompilations_are_matched_by_what_changed(model):
    def report(*causes):
        return report_of(
            Recompiled("step", (Change(*re.split(": | -> ", cause)),), (model.at("x * 2"),)) for cause in causes
        )

    old, new = report("`n`: 1 -> 2", "`n`: 2 -> 3"), report("`n`: 1 -> 2", "`x.dtype`: f32 -> f64")
    text = " ".join(str(diff.render(old, new)).split())
    assert "Recompilations: 1 new, 1 gone, 1 still there" in text
    assert text.index("+ new") < text.index("`x.dtype`") < text.index("- gone") < text.index("`n`: 2 -> 3")
