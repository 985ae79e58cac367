"""The page, in headless Chromium, mostly on reports with fixed times and odd text."""

from pathlib import Path

import pytest
import report_samples
import torch
from playwright.sync_api import expect
from report_samples import File, call, operator, report_of, segment

import tracer
from tracer.events import Break, Called, Change, Compiled, FellBack, Ran, Recompiled
from tracer.report import Report

LINES, NODES = "[aria-label='Source lines']", "[aria-label='Nodes']"


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_the_overview_has_the_verdict_the_ranking_the_picture_and_the_timeline(visit, story):
    page = visit(story)
    expect(page.locator("h1")).to_have_text("3 graphs a call, 2 graph breaks, 1 recompilation, 1 fallback.")
    expect(page.locator(".finding .slug")).to_have_text(["foreign-mode", "native-call", "tensor-branch"])
    expect(page.locator("#break-1 mark")).to_have_text(["helper.normalise(x)", "native_norm(x)"])
    expect(page.locator(".finding.recompile .what")).to_have_text("x.shape[0] 4 → 8")
    expect(page.locator(".stage .tags")).to_have_text(["G1G4", "G2", "P1", "G3"])
    expect(page.locator(".joint b")).to_have_text(["tensor-branch", "native-call", "native-call"])
    expect(page.locator(".moment")).to_have_count(5)


def test_a_break_in_a_loop_is_drawn_as_an_arc(visit, model):
    stack = (model.at("x * 2"),)
    body = segment(stack, Break("explicit", "asked for", stack), [operator("mul", stack)])
    page = visit(report_of([Compiled(body), *call(*[body] * 8)]))
    expect(page.locator(".arcs title")).to_have_text(["Back to Graph 1, 7 times"])


def test_lines_lead_to_nodes_and_nodes_to_lines(visit, story):
    page = visit(story)
    page.locator("#break-2 h3 .link").click()
    expect(page.locator(f"{LINES} .chosen")).to_contain_text("if x.sum() > 0:")
    expect(page.locator(f"{NODES} .text")).to_have_text(["sum_1 = torch.sum(relu)"] * 2)
    expect(page.locator(".details")).to_contain_text("torch.where")
    page.locator(f"{NODES} .row").first.click()
    expect(page.locator(".details")).to_contain_text("f32[4, 8][8, 1]cpu")
    page.locator(".details .chip", has_text="relu").click()
    expect(page.locator(f"{LINES} .chosen mark")).to_have_text("self.embed(x).relu()")
    for _ in range(3):
        page.go_back()
    expect(page.locator("h1")).to_be_visible()


def test_lines_are_coloured_by_graph_and_breaks_are_marked(visit, story):
    page = visit(story)
    press(page, "2")
    rows = [page.locator(f"[data-line='{line}']") for line in (1, 8, 10, 12)]
    assert len({row.evaluate("row => getComputedStyle(row).backgroundColor") for row in rows}) == 4
    expect(page.locator("[data-line='9'] .badge")).to_have_text("2")


def test_the_tree_and_the_counts_lead_to_nodes(visit, story):
    page = visit(story)
    press(page, "3")
    expect(page.locator(".branch .name")).to_have_text(["step", "Net.forward"])
    expect(page.locator(".tally").first).to_have_text("torch.linear2")
    page.locator(".tally").first.click()
    expect(page.locator(f"{NODES} .row")).to_have_count(2)


def test_each_part_of_a_segment_shows_and_its_script_downloads(visit, story):
    page = visit(story)
    page.locator(".stage .tag").first.click()
    parts = {"Guards": "type(net) is Net", "Prologue": "beta ** step", "Epilogue": "history.append(out0)"}
    for title, text in (parts | {"Inductor": "cpp_fused_relu_0", "Script": "stands alone"}).items():
        page.get_by_role("button", name=title, exact=True).click()
        expect(page.locator(".code .rows")).to_contain_text(text)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert Path(download.value.path()).read_text() == "import torch  # stands alone"


def test_the_keyboard_is_enough(visit, story):
    page = visit(story)
    press(page, "n", "n")
    expect(page.locator("#break-2")).to_be_focused()
    press(page, "2", "j", "j", "j")
    expect(page.locator(f"{LINES} .chosen")).to_contain_text("x = x * 2")
    press(page, "l", "j")
    expect(page.locator(".details h3")).to_have_text("mul")
    press(page, "/", *"fused", "ArrowDown", "Enter")
    expect(page.locator(".code h3")).to_have_text("Graph 2 of step")
    expect(page.locator(".code .chosen")).to_contain_text("cpp_fused_relu_0")
    press(page, "?")
    expect(page.locator("#help")).to_be_visible()


def test_the_theme_follows_the_system_and_can_be_switched(visit, story):
    page = visit(story)

    def is_dark():
        return int(page.evaluate(r"getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]")) < 64

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    press(page, "t")
    assert not is_dark()


def test_users_text_stays_text_in_every_view(visit, tmp_path):
    odd = "</script><!--<img src=x><b id=odd>&amp; $data 模型"
    file = File(tmp_path / "<i>&.py", f"y = '{odd}' + probe(x)\n")
    stack = (file.at("probe(x)", odd),) * 2
    piece = segment(stack, Break(odd, odd, stack), [operator(odd, stack)], function=odd, text=odd)
    events = [
        Called(odd, stack[0]),
        Recompiled(odd, (Change(odd, odd, odd, odd, odd),), stack),
        Compiled(piece),
        Ran(piece, 0, 0, 0, odd, None),
    ]
    report = report_of([*events, FellBack(odd, odd, odd, stack)])
    report.run.command = f"</title>{odd}"
    page = visit(report)
    expect(page.locator("#break-1 mark")).to_have_text("probe(x)")
    for key in "1234":
        press(page, key)
        expect(page.locator("#views > :visible")).to_contain_text(odd)
    page.fill("#search", "img")
    expect(page.locator("#results")).to_contain_text(odd)
    assert page.title() == f"tracer: </title>{odd}"
    expect(page.locator("img, #odd")).to_have_count(0)


def test_of_ten_thousand_nodes_only_the_visible_are_drawn(visit, tmp_path):
    page = visit(report_samples.large(tmp_path))
    press(page, "2", "3", "4", "/", *"sin_9999", "Enter")
    expect(page.locator(f"{NODES} .chosen")).to_be_in_viewport()
    expect(page.locator(f"{LINES} .chosen")).to_contain_text("# 1999")
    expect(page.locator(f"{LINES} .chosen")).to_be_in_viewport()
    assert page.locator("*").count() < 3000


@pytest.mark.parametrize("saved", [None, "version1.json", "saved_by_cc0c24e.json"])
def test_every_view_opens_on_a_phone(visit, saved):
    page = visit(Report.load(Path(__file__).with_name(saved)) if saved else Report())
    page.set_viewport_size({"width": 400, "height": 800})
    for key in "12345":
        press(page, key, "j", "Escape")
        expect(page.locator("#views > :visible")).to_have_count(1)
        assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_a_real_model_shows_its_modules_and_leads_from_a_recompilation_to_its_nodes(visit):
    model = tracer.trace(torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh()), backend="eager")
    page = visit(tracer.explain(model, torch.ones(2, 3)))
    expect(page.locator(".overview .branch .name")).to_have_text(
        ["Sequential.forward", "Linear.forward", "Tanh.forward"]
    )

    @tracer.trace(backend="eager")
    def step(x):
        y = x.sin()
        tracer.graph_break()
        return y.cos()

    with tracer.record() as report:
        step(torch.ones(2)), step(torch.ones(3))
    page = visit(report)
    expect(page.locator(".finding.recompile")).to_contain_text("x.shape[0] 2 → 3and the same change in 1 segment")
    page.locator(".finding.recompile h3 .link").click()
    expect(page.locator(f"{NODES} .text")).to_have_text(["sin = x.sin()"] * 2)
    expect(page.locator(f"{NODES} .value").first).to_have_text("f32[2][1]cpu")


def test_a_notebook_gets_the_page_in_a_frame(visit, story):
    frame = visit(f"<meta charset=utf-8>{story._repr_html_()}").frame_locator("iframe")
    frame.locator("#break-2 h3 .link").click()
    expect(frame.locator(f"{LINES} .chosen")).to_contain_text("if x.sum() > 0:")
