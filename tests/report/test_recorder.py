"""Events fold into the right counts, places and ranking."""

import dataclasses
import json
import subprocess
import sys

import pytest
from report_samples import File, call, operator, report_of, segment, with_breaks

from tracer.events import Break, Change, Compiled, FellBack, Ran, Recompiled
from tracer.reasons import CATALOGUE
from tracer.report.report import as_json


def stopping(place, function="step", **details):
    return segment((place,), Break("explicit", "asked for", (place,)), function=function, **details)


def links(report):
    return {(link.source, link.target): link.count for link in report.links}


def test_one_break_for_each_place_with_the_most_hit_first(story):
    found = [(stop.reason, stop.line, stop.count) for stop in story.breaks]
    assert found == [("native-call", 11, 6), ("tensor-branch", 9, 3)]
    assert story.breaks[1].hint == CATALOGUE["tensor-branch"].hint


def test_a_break_in_a_library_is_placed_at_the_users_line(story):
    assert story.breaks[0].file.endswith("model.py")
    assert [frame.library for frame in story.breaks[0].stack] == [False, False, True]


def test_a_segment_without_operators_is_no_graph(story):
    assert (len(story.graphs), len(story.graphless)) == (4, 1)
    assert [(each.calls, each.graph_runs, each.break_hits) for each in story.functions] == [(3, 9, 9)]


def test_a_recompilation_knows_its_line_its_segment_and_its_cost(story):
    (recompile,) = story.recompiles
    assert (recompile.line, recompile.cause, recompile.segment) == (8, "`x.shape[0]`: 4 -> 8", story.graphs[-1].id)
    assert recompile.seconds == pytest.approx(0.52)


def test_fallbacks_at_one_place_are_counted_together(story):
    assert [(fallback.reason, fallback.count) for fallback in story.fallbacks] == [("foreign-mode", 2)]


def test_a_slow_native_call_outranks_a_few_more_hits(model):
    often, slow = stopping(model.at("x * 2")), stopping(model.at("self.head"))
    report = report_of([*call(*[often] * 5), Ran(slow, 0, 0, 2.0, "step", often)])
    assert [stop.count for stop in report.breaks] == [1, 5]


def test_a_long_loop_adds_nothing_but_counts(model):
    body = stopping(model.at("x * 2"))
    short, long = (report_of(call(*[body] * runs)) for runs in (2, 20_000))
    assert long.breaks[0].count == 20_000
    assert links(long) == {(None, 1): 1, (1, 1): 19_999}
    assert len(as_json(long)) < len(as_json(short)) + 200


def test_a_segment_from_before_the_recording_costs_no_compile_time(model):
    place = model.at("x * 2")
    (graph,) = report_of(call(segment((place,), None, [operator("mul", (place,))]))).graphs
    assert (graph.compiled_at, graph.compile_seconds, graph.runs) == (None, 0, 1)


def test_listings_are_worked_out_once_and_only_for_saving(model):
    place, asked = model.at("x * 2"), []
    piece = segment((place,), None, [operator("mul", (place,))])
    counting = dataclasses.replace(piece, listing=lambda: asked.append(1) or piece.listing())
    report = report_of([Compiled(counting)])
    str(report)
    assert not asked
    as_json(report), as_json(report)
    assert asked == [1]


def test_a_file_that_only_nodes_mention_is_saved_too(model, tmp_path):
    layer = File(tmp_path / "layer.py", "y = x.sin()\n")
    place = model.at("x * 2")
    report = report_of([Compiled(segment((place,), None, [operator("sin", (place, layer.at("x.sin()")))]))])
    assert json.loads(as_json(report))["sources"][str(layer.path)] == "y = x.sin()\n"


def test_a_break_keeps_the_source_as_it_was(model):
    report = with_breaks(model, model.at("x.sum() > 0"))
    model.path.write_text("edited\n")
    assert "if x.sum() > 0:" in str(report)


def test_events_with_no_stack_or_an_unknown_reason_still_show():
    text = str(
        report_of(
            [Recompiled("step", (Change("grad mode", "on", "off"),), ()), FellBack("step", "novel", "who knows", ())]
        )
    )
    assert "grad mode: on -> off" in text and "who knows" in text


def test_importing_the_report_and_the_log_is_light():
    program = "import sys, tracer.report.log; print(sorted({'rich', 'torch'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120) == "[]\n"
