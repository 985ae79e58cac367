"""TRACER_LOG."""

import logging

import pytest
from report_samples import operator, segment

from tracer import events
from tracer.errors import TracerWarning
from tracer.report.log import TOPICS, enable_from_environment


@pytest.fixture
def log(monkeypatch, model):
    """Turns on the given words and emits one event of each kind."""
    monkeypatch.setattr(events, "listeners", [])
    for topic in TOPICS:
        monkeypatch.setattr(logging.getLogger(f"tracer.{topic}"), "handlers", [])

    def run(words):
        monkeypatch.setenv("TRACER_LOG", words)
        enable_from_environment()
        enable_from_environment()
        stack = (model.at("x * 2"),)
        piece = segment(stack, events.Break("explicit", "100% asked for", stack), [operator("mul", stack)])
        events.emit(events.Recompiled("step", (events.Change("`n`", "1", "2"),), stack))
        events.emit(events.Compiled(piece))
        events.emit(events.Ran(piece, 0, 0, 0, "step", None))

    return run


@pytest.mark.parametrize(
    "topic, expected",
    [
        ("breaks", "model.py:10: graph break: 100% asked for [explicit]"),
        ("recompiles", "model.py:10: recompiling step: `n`: 1 -> 2"),
        ("graphs", "mul = torch.mul(x)  # f32[4, 8]"),
        ("guards", "type(net) is Net"),
    ],
)
def test_each_word_logs_its_own_topic_once(log, caplog, capsys, topic, expected):
    log(f" {topic.upper()}, ")
    (record,) = caplog.records
    assert record.name == f"tracer.{topic}" and expected in record.getMessage()
    assert capsys.readouterr().err == ""


def test_a_fallback_is_logged_once_however_many_calls_take_it(log, caplog, model):
    log("breaks")
    caplog.clear()
    for _ in range(3):
        events.emit(events.FellBack("step", "foreign-mode", "a mode is active", (model.at("x * 2"),)))
    assert ["model.py:10: step fell back" in record.getMessage() for record in caplog.records] == [True]


def test_without_a_handler_messages_go_to_stderr(log, capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tracer"), "propagate", False)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    log("all")
    assert capsys.readouterr().err.count("[rank 1] [tracer.") == 4


def test_unset_means_no_listener(log):
    log("")
    assert events.listeners == []


def test_an_unknown_word_warns_and_the_others_work(log, caplog):
    with pytest.warns(TracerWarning, match="'brakes'.*breaks, recompiles"):
        log("brakes,guards")
    assert [record.name for record in caplog.records] == ["tracer.guards"]
