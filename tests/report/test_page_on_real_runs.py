"""The page, in headless Chromium, on what `tracer explain` reports of the scripts in `programs/`."""

import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tracer.report import Report
from tracer.report import page as page_module
from tracer.report.wording import duration

HERE = Path(__file__).parent
PROGRAMS = ["language_model", "training", "falling_back"]
LINES, NODES = "[aria-label='Source lines']", "[aria-label='Nodes']"
AUDITS = (HERE / "audits.js").read_text()


@pytest.fixture(scope="session")
def explained(tmp_path_factory):
    """Gives a program's report, and what the program itself has measured."""

    @functools.cache
    def run(name):
        folder = tmp_path_factory.mktemp(name)
        script = folder / f"{name}.py"
        script.write_bytes((HERE / "programs" / script.name).read_bytes())
        command = [sys.executable, "-m", "tracer", "explain", "--json", "report.json", script.name]
        environment = os.environ | {"PYTHONPATH": str(HERE.parents[1])}
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True, timeout=900)
        outside = folder / "outside.json"
        return Report.load(folder / "report.json"), outside.exists() and json.loads(outside.read_text())

    return run


@pytest.fixture
def open_run(visit, explained):
    return lambda name, address="": visit(explained(name)[0], address)


def figure(page, label):
    return page.locator(".figure", has_text=label).locator("b")


def line(page, text):
    return page.locator(f"{LINES} .row", has_text=text)


def search(page, text):
    page.fill("#search", text)
    return page.locator("#results")


# The gain, and true figures


def test_the_page_leads_with_the_gain(open_run, explained):
    (function,) = explained("language_model")[0].functions
    call, page = function.settled, open_run("language_model")
    traced, eager = duration(call.seconds), duration(call.eager_seconds)
    expect(page.locator("h1")).to_have_text(re.compile(rf"next_token is .*: {traced} a call, against {eager} in eager"))
    expect(page.locator(".figure span")).to_have_text(["Settled call", "In eager mode", "Compile time", "Pays after"])
    expect(figure(page, "Compile time")).to_have_text(duration(function.wait_seconds))
    pays = figure(page, "Pays after").inner_text()
    if call.eager_seconds > 1.05 * call.seconds:
        exact = function.wait_seconds / (call.eager_seconds - call.seconds)
        assert exact <= int(pays.split()[0].replace(",", "")) <= 1.1 * exact + 1
    else:
        assert pays == "never"


def test_each_effect_happens_once_and_the_times_agree_with_the_programs_own_clock(open_run, explained):
    report, outside = explained("training")
    (function,), seconds = report.functions, sorted(outside["seconds"])
    assert function.calls == outside["steps"] == len(seconds) and 0 < function.eager_calls < function.calls / 2
    compiling = seconds[-len(report.graphs) :]
    assert 0.9 * sum(compiling) < function.wait_seconds < sum(compiling)
    for settled in (function.settled.seconds, function.settled.eager_seconds):
        assert 0.002 < settled < seconds[-len(compiling) - 1]
    page = open_run("training")
    expect(page.locator(".caption", has_text="Waiting, in all")).to_contain_text(duration(function.wait_seconds))
    expect(page.locator(".captured")).to_contain_text(f"Calls{function.calls} with {function.eager_calls} in plain")


def test_the_time_in_plain_python_after_a_fallback_is_counted(open_run, explained):
    report, outside = explained("falling_back")
    (fallback,) = report.fallbacks
    assert fallback.count == len(outside) == 4 and sum(outside) < fallback.lost_seconds < 2 * sum(outside)
    page = open_run("falling_back")
    expect(page.locator("h1")).to_contain_text("step is no faster")
    expect(page.locator(".legend span", has_text="in fallbacks")).to_contain_text(duration(fallback.lost_seconds))
    expect(page.locator(".first").first).to_contain_text(f"4 times · {duration(fallback.lost_seconds)} in plain Python")


def test_breaks_and_recompilations_are_ranked_by_time_lost(open_run, explained):
    page, (sleep, explicit) = open_run("training"), explained("training")[0].breaks
    expect(page.locator(".finding.break .slug")).to_have_text(["native-call", "explicit"])
    assert sleep.count == explicit.count and sleep.lost_seconds > 0.002 * sleep.count
    expect(page.locator(".finding.recompile").last).to_contain_text("weight.grad")  # Its graph was in the cache.


def test_warming_up_is_left_out_of_a_segments_time(open_run, explained):
    graph = explained("language_model")[0].graphs[0]
    facts = open_run("language_model", "#code").locator(".facts", has_text="a settled run")
    expect(facts).to_contain_text(f"graph and effects {duration(graph.settled_run_seconds)}")


@pytest.mark.parametrize("name", PROGRAMS)
def test_operators_are_counted_once_and_alike_everywhere(open_run, explained, name):
    report, page = explained(name)[0], open_run(name)
    count = int(re.search(r"Operators\s*(\d+)", page.locator(".captured").inner_text())[1])
    assert count == {"training": 6, "falling_back": 1}.get(name, sum(graph.operators for graph in report.graphs))
    page.keyboard.press("3")
    expect(page.locator(".card", has_text="Operators by kind")).to_contain_text(f"{count} operator")
    expect(page.locator(".tree:not(.modules) .amount").first).to_have_text(str(count))
    by_module = page.locator(".calls .modules > * .amount:visible").all_inner_texts()
    assert sum(map(int, by_module)) == (0 if name == "falling_back" else count)


# Recompilations


def test_recompilations_name_each_change_at_the_line_that_used_it(open_run):
    cards = open_run("training").locator(".finding.recompile")
    flags = cards.filter(has_text="options.clip False").locator(".change")
    expect(flags).to_have_text(["options.clip False → True", "and options.scale False → True"])
    label = cards.filter(has_text="options.label '")
    expect(label.locator("del")).to_have_text("'a -> b'")
    expect(label.locator("ins")).to_have_text("'c -> d'")
    expect(cards.filter(has_text="x.shape[0] is 1").locator("mark")).to_have_text("model(x)")


# From line to kernel and back


def test_a_line_leads_to_its_kernel_and_the_kernel_back(open_run):
    page = open_run("language_model", "#source")
    line(page, "logits.mul_(4)").click()
    expect(page.locator(".details .kernel")).to_have_text(re.compile(r"softmax.* · C\+\+ · [\d.]+%"))
    page.locator(".details .kernel").click()
    expect(page.get_by_label("Kernel", exact=True)).to_contain_text('extern "C"')
    expect(page.locator(".kernels .about")).to_contain_text("of the time in kernels")
    page.locator(".kernels .about .chip", has_text="softmax").click()
    expect(page.locator(f"{LINES} .chosen mark")).to_have_text("logits.mul_(4).softmax(-1)")
    expect(page.locator(".details .kernel")).to_have_count(1)


def test_the_kernels_shares_add_up_and_a_repeated_blocks_kernel_has_all_its_nodes(open_run, explained):
    page = open_run("language_model", "#kernels")
    shares = [float(text.partition("%")[0]) for text in page.locator(".kernels .segment small").all_inner_texts()]
    assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(100, abs=4)
    listing = explained("language_model")[0].graphs[0].listing()
    (silu,) = (kernel for kernel in listing.kernels if "silu" in kernel.name)
    nodes = [node for node in listing.nodes if node.name in silu.nodes and node.target.endswith("silu")]
    assert silu.calls == 4 and [node.module for node in nodes] == [
        f"model.model.layers[{i}].mlp.act_fn" for i in range(4)
    ]


def test_operators_are_counted_by_module(open_run):
    page = open_run("language_model", "#calls")
    linear = page.locator(".modules details", has=page.get_by_text("Linear", exact=True))
    expect(linear.locator("summary")).to_have_text("Linear× 2929")
    linear.locator("summary .name").click()
    linear.locator(".branch", has_text="model.lm_head").locator(".amount").click()
    expect(page.locator(f"{NODES} .row")).to_have_text([re.compile("lm_head_weight")])


def test_search_finds_operators_by_what_they_call_and_reaches_every_hit(open_run):
    page = open_run("language_model")
    expect(search(page, "Tensor.mul_").locator(".result").first).to_have_text(re.compile(r"mul_ = \w+\.mul_\(4\)"))
    results = search(page, "_nn.linear")
    expect(results.locator("h2").first).to_have_text("Operators29")
    for key in ["ArrowDown"] * 6 + ["Enter"] + ["ArrowDown"] * 22 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.locator(".details h3")).to_have_text("linear_28")
    expect(search(page, "softmax").locator("h2").first).to_have_text("Operators1")  # `amax` reads one of that name.
    search(page, "LlamaMLP.forward").locator(".result").first.click()
    expect(page.locator(".scope")).to_contain_text("LlamaMLP.forward")


def test_only_the_users_file_is_listed_as_theirs(open_run):
    page = open_run("language_model", "#source")
    expect(page.locator("optgroup[label='Your code'] option")).to_have_text(["language_model.py"])
    expect(page.locator("optgroup[label='Libraries']")).to_contain_text("modeling_llama.py")
    page.get_by_label("File").select_option("transformers/models/llama/modeling_llama.py")
    expect(page.locator(LINES)).to_be_focused()
    page.go_back()
    expect(page.get_by_label("File")).to_have_value("language_model.py")


def test_in_a_condition_of_several_lines_the_tensors_comparison_is_marked(open_run):
    expect(open_run("language_model").locator("#break-1 mark")).to_have_text(["chances.amax(-1).mean()", "> threshold"])


# A page that behaves


def test_reload_back_and_a_pasted_link_keep_the_place(open_run):
    page = open_run("training", "#source")
    line(page, "y = model(x)").click()
    link = page.url
    page.keyboard.press("4")
    page.locator(".code .segment").nth(2).click()
    page.get_by_role("button", name="Inductor", exact=True).click()
    page.keyboard.press("t")
    page.reload()
    expect(page.locator(".code [aria-current='true']")).to_have_text([re.compile("^G3"), "Inductor"])
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    for _ in range(3):
        page.go_back()
    expect(page.locator(f"{LINES} .chosen")).to_contain_text("y = model(x)")
    page = open_run("training", link[link.index("#") :])
    expect(page.locator(f"{LINES} .chosen")).to_contain_text("y = model(x)")
    for address in ("#source?file=gone.py&line=x&node=1&nodes=line", "#code?graph=G99&tab=x&line=-4", "#%zz?%"):
        expect(open_run("training", address).locator("#views > :visible")).to_have_count(1)


@pytest.mark.parametrize("width", [800, 1280])
def test_the_worst_breaks_fit_the_first_screen_and_the_headline_links_to_them(open_run, width):
    page = open_run("training")
    page.set_viewport_size({"width": width, "height": 600})
    expect(page.locator(".first.break").last).to_be_in_viewport(ratio=1)
    page.get_by_role("button", name="2 graph breaks").click()
    expect(page.locator("#break-1")).to_be_focused()
    expect(page.locator("#break-1 mark")).to_be_in_viewport()


def test_keys_scroll_at_once_and_focus_survives_a_click(open_run):
    page = open_run("language_model")
    page.set_viewport_size({"width": 1280, "height": 500})
    page.keyboard.press("PageDown")
    assert page.locator(".overview").evaluate("view => view.scrollTop") > 300
    page.get_by_role("button", name="Code", exact=True).click()
    page.keyboard.press("End")
    assert page.locator(".code .rows").evaluate("rows => rows.scrollTop") > 300
    page.keyboard.press("2")
    line(page, "logits.mul_(4)").click()
    expect(page.locator(LINES)).to_be_focused()
    page.locator(f"{NODES} .row").last.click()
    page.locator(".details .chip", has_text="mul_").last.click()
    expect(page.locator(NODES)).to_be_focused()
    page.keyboard.press("j")
    expect(page.locator(".details h3")).to_have_text("softmax")


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("width, theme", [(800, "light"), (1280, "dark")])
def test_nothing_is_cut_off_and_all_text_has_enough_contrast(open_run, name, width, theme):
    page = open_run(name)
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=theme)
    for keys in ("1", "n", "2", "j", "n", "lj", "3", "4", "5", "/mul"):
        page.keyboard.type(keys)
        assert page.evaluate(AUDITS) == [], keys


def test_the_page_works_in_a_notebooks_frame(visit, explained):
    page = visit(f"<meta charset=utf-8>{explained('language_model')[0]._repr_html_()}")
    frame = page.frame_locator("iframe")
    frame.get_by_role("button", name="1 graph break").click()
    frame.locator("#break-1 h3 .link").click()
    frame.locator(".details .kernel").click()
    page.keyboard.press("t")
    expect(frame.locator(".kernels .about")).to_contain_text("A kernel in C++")
    expect(frame.locator("html")).to_have_attribute("data-theme", "dark")


def test_one_page_holds_several_ranks(visit, explained):
    page = visit(page_module.render(explained("training")[0], explained("falling_back")[0]), "#code")
    page.select_option("#rank", "1")
    expect(page.locator(".code .about")).to_contain_text("falling_back.py")
    page.keyboard.press("1")
    expect(page.locator(".card", has_text="Ranks").locator("tbody tr td:last-child")).to_have_text(["0", "1"])
    page.get_by_role("button", name="Rank 0").click()
    expect(page.locator(".counts")).to_contain_text("2 graph breaks")
    page.go_back()
    expect(page.locator(".counts")).to_contain_text("1 fallback")
