// The kernels that Inductor has written or calls, by their share of the time, with the lines that they come from.

const kernelShare = (kernel) => (kernel.seconds === null || !kernelSeconds ? "not timed" : shareOf(kernel.total, kernelSeconds));
/** Inductor names a kernel after all its operators, which can take several lines. */
const kernelTitle = ({ name }) => (name.length > 44 ? `${name.slice(0, 32)}…${name.slice(-8)}` : name);

function kernelLinks(list) {
  const link = (kernel) =>
    h("button.chip.kernel", { title: kernel.name, onclick: () => go(atKernel(kernel)) }, `${kernelTitle(kernel)} · ${kernel.language} · ${kernelShare(kernel)}`);
  return paged([...new Set(list)].sort((a, b) => b.total - a.total), 8, link);
}

/** The user's line for each of a kernel's nodes, and the library's line that made the node. */
function kernelLines(kernel) {
  const stacks = kernel.members.map((node) => scopesOf(node).map((scope) => scope.frame)).filter((frames) => frames.length);
  const nearest = (frames) => frames.findLast((frame) => !/[/\\]torch[/\\]/.test(frame.file)) ?? frames.at(-1);
  const frames = [...stacks.map(usersFrame), ...stacks.map(nearest)];
  return [...new Map(frames.map((frame) => [where(frame), frame])).values()];
}

function kernelFacts(kernel) {
  const kind = kernel.language === "library" ? "A library's kernel" : `A kernel in ${kernel.language}`;
  const time = [h("b", kernelShare(kernel)), ` of the time in kernels: ${duration(kernel.seconds)} for ${counted(kernel.calls, "call")} in each run of the graph`];
  const line = (frame) => h("li", placeLink(frame, briefly), " ", h("span.mono", (fileOf(frame).lines[frame.line - 1] ?? "").trim()));
  return [
    h("h3.mono", kernel.name),
    h(
      "dl",
      field("Is", `${kind}, in `, h("button.link", { onclick: () => go(atSegment(kernel.graph, "Inductor", kernel.line)) }, kernel.graph.name)),
      field("Time", kernel.seconds === null ? prose("Not measured. `tracer explain` measures it.") : time),
      kernel.members.length > 0 && [
        field("Nodes", paged(kernel.members, 12, (node) => nodeLink(node, `kernel:${kernel.id}`))),
        field("Lines", h("ol.frames", paged(kernelLines(kernel), 4, line))),
      ],
    ),
  ];
}

function kernelsView() {
  if (!kernels.length) return emptyView("This report has no kernels. Inductor makes them, so run `tracer explain` with no `--backend`.");
  const [rows, facts] = [new Rows("Kernel"), h(".about")];
  const item = (kernel) =>
    h(
      "button.segment",
      { "data-kernel": kernel.id, onclick: () => go(atKernel(kernel)) },
      tag(kernel.graph),
      h("span", h("b", kernelTitle(kernel)), h("small", `${kernelShare(kernel)} · ${kernel.language}`, kernelLines(kernel).slice(-1).map((frame) => ` · ${briefly(frame)}`))),
    );
  const list = h("nav.pane.segments", { "aria-label": "Kernels" }, paged(kernels, 100, item));
  let shown = null;

  function show(place) {
    shown = kernels.find((kernel) => kernel.id === place.kernel) ?? kernels[0];
    const find = () => list.querySelector(`[data-kernel="${shown.id}"]`);
    while (!find()) list.querySelector(".more").click();
    for (const each of list.children) each.setAttribute("aria-current", each === find());
    find().scrollIntoView({ block: "nearest" });
    fill(facts, kernelFacts(shown));
    const text = shown.graph.listing.backend_code.split("\n").slice(shown.line - 1, shown.end_line).join("\n");
    const lines = tokenize(shown.language === "library" ? text.trim() : text, shown.language === "C++" ? CPP : PYTHON);
    rows.show(lines.length, (index) => h(".row", h("span.number", String(index + 1)), h("span.text", paint(lines[index]))));
  }

  const step = (by) => () => go(atKernel(kernels[kernels.indexOf(shown) + by] ?? shown), true);
  return { element: h(".split.code.kernels", list, h("section.pane", facts, rows.element)), scroller: rows.element, show, keys: { j: step(1), k: step(-1) } };
}
