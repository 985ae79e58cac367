// The verdict: the gain, what to fix first, and where the time went.

function timeCard() {
  const meter = ([title, stages]) => {
    const total = sum(stages, ({ seconds }) => seconds);
    return h(
      ".meter",
      h(".caption", h("b", title), h("b", duration(total))),
      h(".track", stages.map(({ name, seconds }) => h(`i.${name}`, { style: `width: ${percent(seconds, total)}` }))),
      h(".legend", stages.map(({ name, label, seconds }) => h("span", h(`i.${name}`), h("b", duration(seconds)), ` ${label}`))),
    );
  };
  return card("Time", "Totals of the whole run", Object.entries(verdict.totals).map(meter));
}

function timelineCard() {
  const compiled = segments.filter((segment) => segment.compiled_at !== null);
  if (!compiled.length) return null;
  const cost = (segment) => segment.trace_seconds + segment.compile_seconds;
  const start = compiled.reduce((least, segment) => Math.min(least, segment.compiled_at), Infinity);
  const length = compiled.reduce((most, segment) => Math.max(most, segment.compiled_at + cost(segment) - start), 0);
  const row = (segment) => {
    const recompile = recompileOf.get(segment.id);
    const title = `${segment.name}: tracing ${duration(segment.trace_seconds)}, compiling ${duration(segment.compile_seconds)}`;
    return h(
      "button.moment",
      { title: recompile ? `${title}\n${recompile.cause}` : title, onclick: () => go(atSegment(segment)) },
      h("span.label", tag(segment), recompile && badge(recompile)),
      h(
        "span.track",
        h("i.tracing", { style: `margin-left: ${percent(segment.compiled_at - start, length)}; width: ${percent(segment.trace_seconds, length)}` }),
        h("i.compiling", { style: `width: ${percent(segment.compile_seconds, length)}` }),
      ),
      h("span.cost", duration(cost(segment))),
    );
  };
  return card("Timeline of compilation", `over ${duration(length)}`, h(".timeline", paged(compiled, 16, row)));
}

const table = (titles, rows) => h("table", h("thead", h("tr", titles.map((title) => h("th", title)))), h("tbody", rows));
const GAIN_COLUMNS = ["Settled call", "In eager mode", "Compile time", "Pays after"];
const gainCells = (gain) => GAIN_COLUMNS.map((label) => h("td", gain?.figures.find((each) => each.label === label)?.value ?? "–"));

function functionsCard() {
  const each = (total, { calls, eager_calls }) => h("td", number(total / Math.max(1, calls - eager_calls)));
  const row = (traced) => h("tr", h("th", traced.name), h("td", number(traced.calls)), each(traced.graph_runs, traced), each(traced.break_hits, traced));
  return report.functions.length > 1 && card("Traced", "", table(["", "Calls", "Graphs a call", "Breaks a call"], report.functions.map(row)));
}

function gainsCard() {
  const row = (gain) => h("tr", h("th", gain.function), gainCells(gain));
  return verdict.gains.length > 1 && card("The gain of each function", "", table(["", ...GAIN_COLUMNS], verdict.gains.map(row)));
}

function ranksCard() {
  const row = ({ rank, verdict: its, report: { breaks, recompiles, fallbacks } }) =>
    h(
      "tr",
      h("th", h("button.link", { onclick: () => go({ view: "overview", rank }), "aria-current": rank === shownRank }, `Rank ${rank}`)),
      gainCells(its.gains[0]),
      [breaks, recompiles, fallbacks].map((list) => h("td", number(list.length))),
    );
  return ranks.length > 1 && card("Ranks", "A step is as slow as its slowest rank", table(["", ...GAIN_COLUMNS, "Breaks", "Recompilations", "Fallbacks"], ranks.map(row)));
}

/** The gain leads if it is known. The counts link to what they count. */
function headlines() {
  const count = ([text, kind], index) => [
    index > 0 && ", ",
    kind ? h("button.jump", { onclick: () => go(atProblem(verdict.problems.find((each) => each.kind === kind))) }, text) : text,
  ];
  const [[gain], counts] = [verdict.gains, [verdict.counts.map(count), "."]];
  const lines = gain?.headline ? [h("h1", prose(gain.headline)), h("p.counts", counts)] : [h("h1.counts", counts)];
  return h(`.verdict.${gain?.headline ? gain.tone : verdict.tone}`, lines, !verdict.first.length && h("p", prose(verdict.advice)));
}

function overviewView() {
  const { run } = report;
  const figure = ({ label, value, detail, tone }) => h(`.figure.${tone}`, h("span", label), h("b", value), h("small", detail));
  const [gain] = verdict.gains;
  const fact = ({ label, value, detail }) => field(label, h("b", value), detail && ` ${detail}`);
  const facts = card("Captured", "", h("dl.captured", verdict.figures.map(fact)));
  const element = h(
    ".overview",
    { tabindex: -1 },
    h(
      ".page",
      headlines(),
      run.failure ? h("p.failure", `${run.failure} This report covers what ran until then.`) : null,
      gain && h(".figures", gain.figures.map(figure)),
      h(".column.lead", firstCard(), ranksCard(), gainsCard()),
      run.notes.map((note) => h("p.note", prose(note))),
      verdict.figures.length > 0 && [
        h(
          ".columns",
          // With nothing to change, the room goes to what was captured.
          h(".column", verdict.problems.length ? problemCards() : treeCard()),
          h(".column", facts, timeCard(), segments.length > 0 && card("The way of a call", "Segments and breaks", flowPicture()), timelineCard(), functionsCard()),
        ),
      ],
      h("footer", [run.command, run.python && `Python ${run.python}`, run.torch && `torch ${run.torch}`].filter(Boolean).join(" · ")),
    ),
  );
  function show({ finding }) {
    if (!verdict.problems.some((problem) => problem.id === finding)) return;
    for (let more; !byId(finding) && (more = element.querySelector(".finding + .more")); ) more.click();
    byId(finding).focus({ preventScroll: true });
    byId(finding).scrollIntoView({ block: "nearest" });
  }
  return { element, scroller: element, show };
}
