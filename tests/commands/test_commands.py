"""The commands other than `explain`."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from tracer.reasons import CATALOGUE

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("command", ["--help", "view 'a report.json'", "diff {0} {0}", "reasons", "cache info"])
def test_light_commands_do_not_import_torch(shell, saved, command):
    result = shell.python("-X", "importtime", ROOT / "cli.py", *shlex.split(command.format("'a report.json'")))
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "tracer.cli" in imported and "torch" not in imported


def test_no_command_or_an_unknown_one_is_a_wrong_call(shell):
    assert "explain" in shell.tracer(status=2).stderr
    assert "invalid choice: 'explian'" in shell.refuses("explian")


def test_view_writes_the_same_page_from_a_report_that_windows_saved_again(shell, saved):
    shell.write("windows.json", saved.read_text().replace("\n", "\r\n"), "utf-16")
    shell.tracer("view", saved.name)
    shell.tracer("view", "windows.json", "--output", "my page.html")
    assert (shell.folder / "my page.html").read_bytes() == saved.with_suffix(".html").read_bytes()


def test_view_opens_the_browser_only_without_output(shell, saved):
    browser = shell.write("browser", f"#!{sys.executable}\nimport sys; open('opened', 'a').write(sys.argv[1])")
    browser.chmod(0o755)
    shell.tracer("view", saved.name, "--output", "other.html", BROWSER="./browser")
    shell.tracer("view", saved.name, BROWSER="./browser")
    assert (shell.folder / "opened").read_text() == saved.with_suffix(".html").as_uri()


def test_view_replaces_its_own_page_and_no_other_file(shell, saved):
    shell.tracer("view", saved.name)
    shell.tracer("view", saved.name)
    saved.with_suffix(".html").write_text("my notes")
    assert "--output" in shell.refuses("view", saved.name)
    assert "already uses" in shell.refuses("view", saved.name, "--output", saved)
    assert saved.with_suffix(".html").read_text() == "my notes" and json.loads(saved.read_text())


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: '{"traceEvents": []}', "not a tracer report"),
        (lambda text: text.replace('"version": 1', '"version": 9'), "version 9, newer"),
    ],
)
def test_an_unreadable_report_gets_one_line(shell, saved, spoil, cause):
    shell.write("bad.json", spoil(saved.read_text()))
    assert cause in shell.refuses("view", "bad.json")
    assert shell.refuses("diff", saved, "bad.json").startswith("tracer: bad.json ")


def test_a_missing_report_gets_one_line_whatever_its_name(shell):
    assert "can't read [/bold]\\n.json: No such file" in shell.refuses("view", "[/bold]\n.json")


def test_colour_is_for_terminals_and_obeys_no_color(shell, saved):
    arguments, terminal = ("reasons", "tensor-branch"), {"FORCE_COLOR": "1", "TERM": "xterm"}
    assert "\x1b" not in shell.tracer(*arguments).stdout
    assert "\x1b[36m" in shell.tracer(*arguments, **terminal).stdout
    assert "\x1b[36m" not in shell.tracer(*arguments, **terminal, NO_COLOR="1").stdout


def test_reasons_lists_the_catalogue_and_explains_an_entry(shell):
    assert set(CATALOGUE) <= set(shell.tracer("reasons").stdout.split())
    assert CATALOGUE["tensor-branch"].hint in shell.tracer("reasons", "tensor-branch").words
    assert "did you mean tensor-branch?" in shell.refuses("reasons", "tensor-brunch")


def test_the_reference_page_is_current(shell):
    page = (ROOT / "docs" / "reasons.md").read_text(encoding="utf-8")
    assert shell.tracer("reasons", "--markdown").stdout == page, "run: tracer reasons --markdown > docs/reasons.md"
    assert all(reason.why and reason.hint for reason in CATALOGUE.values())


def test_cache_names_its_folder_and_counts(shell):
    info = shell.tracer("cache", "info").stdout
    assert shell.environment["TRACER_CACHE_DIR"] in info and "0 entries" in info
    assert "Removed 0 entries" in shell.tracer("cache", "clear").stdout


def test_doctor_passes_here(shell):
    words = shell.tracer("doctor").words
    assert all(f"✓ {name}" in words for name in ("Python", "torch", "Tracing", "C++ compiler", "Cache"))
    assert "CUDA" in words and "Triton" in words


def test_doctor_names_what_is_broken_and_the_remedy(shell):
    shell.write("torch.py", "raise ImportError('libtorch is missing')")
    words = shell.tracer("doctor", status=1, CXX="absent++", TRACER_CACHE_DIR="torch.py/cache").words
    assert "✗ torch ImportError: libtorch is missing" in words
    assert "✗ C++ compiler `absent++` was not found" in words
    assert "✗ Cache" in words and "TRACER_CACHE_DIR" in words


def test_view_puts_the_ranks_of_a_job_on_one_page(shell, saved):
    for rank in (0, 1):
        (shell.folder / f"job.rank{rank}.json").write_bytes(saved.read_bytes())
    assert shell.tracer("view", "job.json").stdout == "Wrote job.html\n"
    assert (shell.folder / "job.html").read_text(encoding="utf-8").count('{"report":') == 2
