// One segment at a time: its guards and the code that was generated for it.

const annotated = (node) => (node.value ? `${node.code}  # ${node.value}` : node.code);

/** Each part's title, its text, and what to say if it has none. */
const PARTS = [
  ["Guards", (listing) => listing.guards.join("\n"), "This segment depends on nothing that could change."],
  ["Prologue", (listing) => listing.prologue, "No number has to be worked out before the graph."],
  ["Graph", (listing) => listing.nodes.map(annotated).join("\n"), "This segment has no operator."],
  ["Epilogue", (listing) => listing.epilogue, "Nothing has to be done after the graph."],
  ["Inductor", (listing) => listing.backend_code, "No backend generated code here. For Inductor's, run `tracer explain` with no `--backend`."],
  ["Script", (listing) => listing.script, "This segment has no graph to export."],
].map(([title, read, absent]) => ({ title, read, absent }));

function download(name, text) {
  const address = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
  h("a", { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60000);
}

function segmentFacts(segment) {
  const fact = (name, value) => h("span", `${name} `, h("b", value));
  const [stop, recompile] = [breakById.get(segment.stop), recompileOf.get(segment.id)];
  const times = (remark, guards, run) => [fact("guards", duration(guards)), fact("graph and effects", duration(run)), h("span", remark)];
  const mean = (seconds) => seconds / segment.runs;
  return [
    h("h3", `${segment.name} of ${segment.function}`),
    h("p", "From ", placeLink(segment), stop ? [" to the break at ", placeLink(siteOf(stop))] : " to the end of the call"),
    recompile && h(".again", "Compiled again for ", causeOf(recompile)),
    h(
      "p.facts",
      segment.operators > 0 && fact("backend", segment.backend),
      segment.compiled_at === null
        ? fact("compiled", "before the recording")
        : [fact("tracing", duration(segment.trace_seconds)), fact("compiling", duration(segment.compile_seconds))],
      fact("runs", number(segment.runs)),
      segment.check ? fact("check against eager:", segment.check) : null,
      segment.storage ? fact("disk cache:", segment.storage) : null,
    ),
    segment.runs > 0 &&
      h(
        "p.facts",
        segment.settled_run_seconds === null
          ? times("a run, with warming up", mean(segment.guard_seconds), mean(segment.run_seconds))
          : times("a settled run", segment.settled_guard_seconds, segment.settled_run_seconds),
      ),
  ];
}

function codeView() {
  if (!segments.length) return emptyView("No segment was compiled.");
  const rows = new Rows("Code");
  const [facts, absent] = [h(".about"), h("p.empty")];
  let [segment, part] = [null, null];
  const item = (each) =>
    h("button.segment", { onclick: () => go(atSegment(each, part.title)) }, tag(each), h("span", h("b", each.function), h("small", `${counted(each.operators, "operator")} · ${briefly(each)}`)));
  const listed = [...report.graphs, ...report.graphless];
  const items = listed.map(item);
  const tabs = PARTS.map((each) => h("button", { onclick: () => go(atSegment(segment, each.title)) }, each.title));
  const fileName = () => `${segment.name} ${part.title}.${part === PARTS[0] ? "txt" : "py"}`.toLowerCase().replaceAll(" ", "_");
  const save = h("button.button", { onclick: () => download(fileName(), part.read(segment.listing)) }, "Download");

  function show(place) {
    segment = listed.find((each) => each.tag === place.graph) ?? listed[0];
    part = PARTS.find((each) => each.title === place.tab) ?? PARTS[0];
    const line = (Number(place.line) || 0) - 1;
    items.forEach((each, index) => each.setAttribute("aria-current", listed[index] === segment));
    items[listed.indexOf(segment)].scrollIntoView({ block: "nearest" });
    tabs.forEach((each, index) => {
      each.setAttribute("aria-current", PARTS[index] === part);
      each.classList.toggle("vacant", !PARTS[index].read(segment.listing));
    });
    fill(facts, segmentFacts(segment));
    const text = part.read(segment.listing).trimEnd();
    const lines = text ? tokenize(text) : [];
    fill(absent, prose(part.absent)).hidden = Boolean(text);
    save.hidden = !text;
    rows.show(lines.length, (index) => h(`.row.${index === line ? "chosen" : ""}`, h("span.number", String(index + 1)), h("span.text", paint(lines[index]))));
    rows.reveal(line);
  }

  const element = h(
    ".split.code",
    h("nav.pane.segments", { "aria-label": "Segments" }, items),
    h("section.pane", facts, h("header", h("nav.tabs", { "aria-label": "Parts" }, tabs), save), absent, rows.element),
  );
  return { element, scroller: rows.element, show };
}
