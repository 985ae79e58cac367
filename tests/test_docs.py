"""Runs the examples in the manual, and follows its links.

A page's `python` blocks run in order in one namespace, with the eager backend. A `py` block is a sketch, and is only
parsed. A `text` block after the line "It prints:" is the output of the block before it, in which `...` is anything.
"""

import ast
import doctest
import re
import sys
import types
from pathlib import Path

import pytest

from tracer.api import override_backend

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^(It prints:\n\n)?```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_the_examples_run_and_print_what_the_page_says(page, tmp_path, monkeypatch, capsys):
    text, module = page.read_text(encoding="utf-8"), types.ModuleType("example")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    printed = ""
    for block in BLOCK.finditer(text):
        is_output, language, code = block.groups()
        if language == "py":
            ast.parse(code)
        elif language == "python":
            file = tmp_path / f"example_at_line_{text.count(chr(10), 0, block.start()) + 1}.py"
            file.write_text(code, encoding="utf-8")
            with override_backend("eager"):
                exec(compile(code, file, "exec"), vars(module))
            printed = capsys.readouterr().out
        elif is_output:
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(code, printed, flags), printed


@each_page
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
