// One box that finds breaks, nodes, guards, generated code and source lines.

const RESULTS_OF_A_KIND = 6;

function* searchable() {
  for (const finding of leadingFindings) {
    const text = [finding.what ?? finding.cause, finding.reason].filter(Boolean).join(" ").replaceAll("`", "");
    yield { kind: "Findings", text, place: where(finding), go: () => openView("overview").showFinding(finding) };
  }
  for (const node of nodes) {
    yield { kind: "Nodes", text: annotated(node), place: node.graph.name, node, go: () => openView("source").showNode(node) };
  }
  for (const file of [...files.values()].sort((a, b) => a.library - b.library)) {
    for (const [index, text] of file.lines.entries()) {
      const place = { file: file.name, line: index + 1 };
      if (!file.library || file.uses.has(place.line)) yield { kind: "Source", text, place: where(place), go: () => openView("source").showLine(place) };
    }
  }
  for (const part of PARTS.filter(({ title }) => !["Graph", "Script"].includes(title))) {
    for (const segment of segments) {
      for (const [index, text] of part.read(segment.listing).split("\n").entries()) {
        yield { kind: part.title, text, place: segment.name, go: () => openView("code").showSegment(segment, part, index) };
      }
    }
  }
}

function startSearch() {
  const [input, results] = [byId("search"), byId("results")];
  let [index, options, current] = [null, [], 0];

  function setOpen(isOpen) {
    results.hidden = !isOpen;
    input.setAttribute("aria-expanded", isOpen);
  }

  function choose(position) {
    current = (position + options.length) % options.length;
    options.forEach((option, each) => option.setAttribute("aria-selected", each === current));
    options[current]?.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", options[current]?.id ?? "");
  }

  function option({ text, place, go }) {
    const onclick = () => {
      input.blur();
      go();
    };
    const element = h(".result", { role: "option", id: `result-${options.length}`, onclick }, h("span.mono", text.trim().slice(0, 200)), h("small", place));
    options.push(element);
    return element;
  }

  function update() {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    setOpen(words.length > 0);
    options = [];
    if (!words.length) return;
    index ??= Array.from(searchable(), (item) => Object.assign(item, { folded: `${item.text} ${item.kind === "Findings" ? item.place : ""}`.toLowerCase() }));
    const hits = index.filter(({ folded }) => words.every((word) => folded.includes(word)));
    const showAll = (items) => () => openView("source").showNodes(items.map((item) => item.node), input.value);
    const group = ([kind, items]) => [
      h("h2", kind, h("span", number(items.length))),
      items.slice(0, RESULTS_OF_A_KIND).map(option),
      kind === "Nodes" && items.length > RESULTS_OF_A_KIND && option({ text: `Show all ${counted(items.length, "node")}`, place: "", go: showAll(items) }),
    ];
    fill(results, hits.length ? [...groupBy(hits, (hit) => hit.kind)].map(group) : h("p.empty", "Nothing matches."));
    choose(0);
  }

  const keys = {
    ArrowDown: () => choose(current + 1),
    ArrowUp: () => choose(current - 1),
    Enter: () => options[current]?.click(),
    Escape: () => input.blur(),
  };
  input.addEventListener("keydown", (event) => press(keys, event));
  input.addEventListener("input", update);
  input.addEventListener("focus", update);
  input.addEventListener("blur", () => setOpen(false));
  results.addEventListener("mousedown", (event) => event.preventDefault());
}
