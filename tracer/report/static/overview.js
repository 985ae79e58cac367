// The verdict, the ranked findings and the timeline.

function excerpt(frame, context) {
  const file = fileOf(frame);
  if (file.lines[frame.line - 1] === undefined) return null;
  let first = Math.max(1, frame.line - context);
  while (first < frame.line && !file.lines[first - 1].trim()) first += 1;
  const last = Math.max(frame.line, Math.min(frame.end_line ?? 0, frame.line + 3));
  const lines = file.lines.slice(first - 1, last);
  const indent = Math.min(...lines.filter((line) => line.trim()).map((line) => line.length - line.trimStart().length));
  const row = (text, index) => {
    const [line, isIt] = [first + index, first + index === frame.line];
    const code = paint(file.tokens[line - 1], isIt ? spanOf(frame, text) : null, indent);
    return h(`.row.${line < frame.line ? "context" : ""}`, h("span.number", String(line)), h("span.text", code));
  };
  return h(".excerpt", lines.map(row));
}

const field = (name, ...content) => [h("dt", name), h("dd", content)];
const folded = (frames, noun) => h("details.folded", h("summary", counted(frames.length, noun)), frameList(frames));
const fix = (hint) => (hint ? h("dl.fix", field("Fix", prose(hint))) : null);

function cause(recompile) {
  const [, subject, before, after] = recompile.cause.match(/^(.*?): (.*) -> (.*)$/) ?? [];
  if (subject === undefined) return h("p.what", prose(recompile.cause));
  return h("p.what", prose(subject), " ", h("del", prose(before)), " → ", h("ins", prose(after)));
}

function findingCard(finding, cost, message, hints = [finding.hint]) {
  const { innermost } = finding;
  const callers = finding.stack.filter((frame) => !frame.library && frame !== finding.frame);
  const between = finding.stack.slice(finding.stack.indexOf(finding.frame) + 1, -1).filter((frame) => !isPlumbing({ frame }));
  return h(
    `article.finding.${finding.kind}`,
    { tabindex: -1, id: `${finding.kind}-${finding.rank}` },
    h(
      "header",
      badge(finding),
      h("h3", placeLink(finding), h("span", ` in ${finding.function}`)),
      finding.reason && h("span.slug", finding.reason),
      h("span.cost", cost),
    ),
    message,
    finding.frame && excerpt(finding.frame, 1),
    h(
      "dl",
      innermost !== finding.frame && field("Inside", frameList([innermost]), excerpt(innermost, 0)),
      callers.length > 0 && field("From", frameList(callers)),
      between.length > 0 && field("Via", folded(between, "library frame")),
      finding.also_inside?.length > 0 && field("Also", folded(finding.also_inside, "other line")),
      finding.why ? field("Why", prose(finding.why)) : null,
    ),
    [...hints].map(fix),
  );
}

function findingCards() {
  const what = (finding) => h("p.what", prose(finding.what));
  const stop = (each) => findingCard(each, `${counted(each.count, "hit")} · ${duration(each.native_seconds)}`, what(each));
  const fallback = (each) => findingCard(each, counted(each.count, "time"), what(each));
  const recompiles = (group) => {
    const cost = `${counted(group.length, "time")} · ${duration(sum(group, (each) => each.seconds))}`;
    const causes = group.filter((each) => each.follows === null);
    const followers = group.length - causes.length;
    const rest = followers > 0 && h("p.note", `and the same change in ${counted(followers, "segment")} after breaks`);
    return findingCard(group[0], cost, [paged(causes, 8, cause), rest], new Set(causes.map((each) => each.hint)));
  };
  const groups = [...groupBy(report.recompiles, (each) => each.place).values()].sort((a, b) => b.length - a.length);
  const cards = [
    ["Graph breaks", "Costliest first", report.breaks, stop],
    ["Recompilations", "What changed, and the line that made it matter", groups, recompiles],
    ["Fallbacks", "Code that ran natively or uncompiled", report.fallbacks, fallback],
  ].filter(([, , items]) => items.length);
  if (!cards.length) return treeCard(); // With nothing to change, the room goes to what was captured.
  return cards.map(([title, remark, items, draw]) => card(title, remark, paged(items, 30, draw)));
}

function timeCard() {
  const parts = Object.entries(verdict.seconds);
  const meter = (title, shown) => {
    const total = sum(shown, ([, seconds]) => seconds);
    return h(
      ".meter",
      h(".caption", h("b", title), duration(total)),
      h(".track", shown.map(([name, seconds]) => h(`i.${name}`, { style: `width: ${percent(seconds, total)}` }))),
      h(".legend", shown.map(([name, seconds]) => h("span", h(`i.${name}`), `${name} `, h("b", duration(seconds))))),
    );
  };
  return card("Time", "", meter("To prepare", parts.slice(0, 2)), meter("To run", parts.slice(2)));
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
      { title: recompile ? `${title}\n${recompile.cause}` : title, onclick: () => openView("code").showSegment(segment) },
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

function functionsCard() {
  const each = (total, { calls }) => h("td", number(total / Math.max(1, calls)));
  const row = (traced) => h("tr", h("th", traced.name), h("td", number(traced.calls)), each(traced.graph_runs, traced), each(traced.break_hits, traced));
  const head = h("tr", ["", "Calls", "Graphs a call", "Breaks a call"].map((title) => h("th", title)));
  return report.functions.length > 0 && card("Traced", "", h("table", h("thead", head), h("tbody", report.functions.map(row))));
}

function overviewView() {
  const { run } = report;
  const figure = ({ label, value, detail, tone }) => h(`.figure.${tone}`, h("span", label), h("b", value), h("small", detail));
  const versions = [run.python && `Python ${run.python}`, run.torch && `torch ${run.torch}`].filter(Boolean);
  const element = h(
    ".overview",
    h(
      ".page",
      h(`.verdict.${verdict.tone}`, h("h1", verdict.headline), h("p", prose(verdict.advice))),
      run.failure ? h("p.failure", `${run.failure} This report covers what ran until then.`) : null,
      verdict.figures.length > 0 && [
        h(".figures", verdict.figures.map(figure)),
        run.notes.map((note) => h("p.note", prose(note))),
        h(
          ".columns",
          h(".column", findingCards()),
          h(".column", segments.length > 0 && card("The way of a call", "Segments and breaks", flowPicture()), timeCard(), timelineCard(), functionsCard()),
        ),
      ],
      h("footer", versions.join(" · ")),
    ),
  );
  function showFinding(finding) {
    const lead = finding.kind === "recompile" ? report.recompiles.find((other) => other.place === finding.place) : finding;
    const find = () => byId(`${lead.kind}-${lead.rank}`);
    for (let more; !find() && (more = element.querySelector(".finding + .more")); ) more.click();
    find().focus({ preventScroll: true });
    find().scrollIntoView({ block: "nearest" });
  }
  return { element, showFinding };
}
