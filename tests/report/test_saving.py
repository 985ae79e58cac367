"""Reports survive saving, and files that aren't reports are refused with their cause."""

import json
import os
import stat
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracer.report import Report, codec, page, terminal
from tracer.report.codec import ReportError
from tracer.report.report import as_json

VERSION_1 = Path(__file__).with_name("version1.json")


def reloaded(tmp_path, content):
    path = tmp_path / "report.json"
    path.write_bytes(content)
    return Report.load(path)


def test_saving_and_loading_loses_nothing(story, tmp_path):
    story.save(tmp_path / "a report.json")
    loaded = Report.load(tmp_path / "a report.json")
    assert as_json(loaded) == as_json(story)
    assert str(loaded) == str(story)


def test_the_json_has_the_promised_keys(story):
    document = json.loads(as_json(story))
    assert document["version"] == 2 and len(document["graphs"]) == 4
    assert {"reason", "file", "line", "count", "hint"} <= document["breaks"][0].keys()
    assert {"file", "line", "cause"} <= document["recompiles"][0].keys()


def test_the_manual_names_every_key(story):
    def keys(value):
        children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        return {*(value if isinstance(value, dict) else ()), *(key for child in children for key in keys(child))}

    manual = (Path(__file__).parents[2] / "docs" / "report-format.md").read_text(encoding="utf-8")
    assert [key for key in keys(codec.encode(story) | {"sources": {}}) if f"`{key}`" not in manual] == []


def test_a_report_of_version_1_still_loads():
    report = Report.load(VERSION_1)
    assert {stop.reason for stop in report.breaks} >= {"tensor-branch", "native-call"}
    assert report.graphs[0].listing().nodes and report.recompiles
    assert "^^^" in str(report)


def is_kept(old, new):
    """Whether all of `old` is in `new`, whose objects may have more keys."""
    if isinstance(old, dict):
        return all(key in new and is_kept(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_kept, old, new))
    return old == new


def test_a_report_that_the_first_release_saved_opens_whole():
    """`tracer explain --backend aot_eager --json` of commit cc0c24e wrote it. Only its folder was renamed."""
    path = Path(__file__).with_name("saved_by_cc0c24e.json")
    report = Report.load(path)
    assert is_kept(json.loads(path.read_bytes()) | {"version": 2}, json.loads(as_json(report)))
    assert (len(report.breaks), len(report.recompiles), len(report.fallbacks), len(report.graphs)) == (2, 2, 1, 5)
    assert "if y.sum() > 0:  # Größe: 大きい" in str(report)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("indent", [None, 4, "\t"])
def test_a_report_saved_again_by_another_tool_reads_the_same(story, tmp_path, encoding, indent):
    story.run.command = "größe.py 模型"
    text = json.dumps(codec.encode(story), indent=indent, ensure_ascii=False).replace("\n", "\r\n")
    assert as_json(reloaded(tmp_path, text.encode(encoding))) == as_json(story)


def test_unknown_keys_and_whole_numbers_with_a_point_do_no_harm(story, tmp_path):
    document = codec.encode(story) | {"novelty": 1}
    document["breaks"][0] |= {"novelty": [], "line": 11.0}
    assert as_json(reloaded(tmp_path, json.dumps(document).encode())) == as_json(story)


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (b"import torch\n", "is not a tracer report"),
        (b"\x89PNG\r\n\x1a\n\x00\x00", "is not a tracer report"),
        (b"<!doctype html>", "is a page"),
        (b'epoch 1\n{"format": "tracer-report"}', "other text before its JSON"),
        (b"[1, 2]", "not a tracer report"),
        (b'{"version": 1, "graphs": []}', "not a tracer report"),
        (b'{"a":' * 100_000, "not a tracer report|cut short"),
        (b'{"format": "tracer-report", "version": 3}', "version 3, newer"),
        (b'{"format": "tracer-report", "version": "1"}', "`version` should be a whole number"),
        (b'{"format": "tracer-report", "version": 1}', "`run` is missing"),
        (b'{"format": "tracer-report",\n "version" 1, "run": {}}', "invalid JSON at line 2"),
        (b'{"format": "caf\xe9 au lait"}', "byte 15 is not valid utf-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_refused(tmp_path, content, cause):
    with pytest.raises(ReportError, match=f"report.json .*({cause})"):
        reloaded(tmp_path, content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_report_cut_anywhere_says_so(story, encoding):
    content = as_json(story).encode(encoding)
    for length in range(4, len(content) - 4, 37):
        with pytest.raises(ReportError, match="cut short"):
            codec.decode(content[:length])


@pytest.mark.parametrize(
    "damage, cause",
    [
        (lambda d: d["breaks"][1].update(line="9"), r"`breaks\[1\].line` should be a whole number"),
        (lambda d: d["breaks"][0].update(native_seconds=float("nan")), "out of range"),
        (lambda d: d["breaks"].pop(), "names a break that isn't there"),
        (lambda d: d["graphless"].pop(), "names a segment that isn't there"),
        (lambda d: d["graphs"][0]["listing"]["scopes"][0].update(parent=0), "names a scope that isn't there"),
    ],
)
def test_damage_is_named(story, damage, cause):
    document = codec.encode(story)
    damage(document)
    with pytest.raises(ReportError, match=cause):
        codec.decode(json.dumps(document).encode())


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.randoms(), st.sampled_from([None, True, -1, 0, 10**9, 1.5, "", "\x1b[/bold]\n", [], {}]))
def test_whatever_loads_can_be_shown(random, value):
    document = json.loads(VERSION_1.read_bytes())
    holder, key = document, random.choice(list(document))
    while isinstance(holder[key], dict | list) and holder[key] and random.random() < 0.95:
        holder = holder[key]
        key = random.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    holder[key] = value
    try:
        findings = codec.decode(json.dumps(document).encode())
    except ReportError as error:
        assert "\n" not in str(error)
    else:
        assert terminal.as_text(findings).startswith("Verdict") and page.render(findings)


def test_a_failed_save_leaves_the_old_file_and_no_draft(story, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "out" / "report.json"
    path.parent.mkdir()
    path.write_text("old")
    monkeypatch.setattr(Path, "replace", full)
    with pytest.raises(OSError, match="No space left.*report.json"):
        story.save(path)
    assert path.read_text() == "old" and os.listdir(path.parent) == ["report.json"]


def test_saving_keeps_a_link_and_the_files_permissions(story, tmp_path):
    real, link = tmp_path / "real.json", tmp_path / "link.json"
    real.touch(0o600)
    link.symlink_to(real)
    story.save(link)
    assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o600
    assert len(Report.load(real).breaks) == 2
