// Source lines on the left and FX nodes on the right. Choosing either leads to the other, and to their kernels.

/** The sets of nodes that an address can name, as in `nodes=module:model.layers[0]`. Each gives a label and the nodes. */
const SELECTIONS = {
  line: (name) => {
    const [line, address] = name.split(/:(.*)/s);
    return [`${fileAt(address)?.path}:${line}`, fileAt(address)?.uses.get(Number(line))?.nodes ?? []];
  },
  graph: (name) => [name, nodes.filter((node) => node.graph.tag === name)],
  operator: (name) => [name, operators.filter((node) => node.target === name)],
  class: (name) => [name, operators.filter((node) => node.module_class === name)],
  module: (name) => [name, operators.filter((node) => node.module === name)],
  function: (name) => [name, operators.filter((node) => scopesOf(node).some((scope) => scope.caller === name))],
  branch: (index) => [branches()[index]?.name, branches()[index]?.nodes ?? []],
  kernel: (id) => kernels.filter((kernel) => kernel.id === id).flatMap((kernel) => [kernelTitle(kernel), kernel.members]),
};

function selected(selection) {
  const [kind, name] = selection.split(/:(.*)/s);
  const [label, list] = Object.hasOwn(SELECTIONS, kind) ? SELECTIONS[kind](name ?? "") : [];
  return list ? [label, list] : [null, nodes];
}

function nodeLink(node, selection) {
  return h("button.chip", { title: node.value, onclick: () => go(atNode(node, selection)) }, node.name);
}

function nodeDetails(node) {
  const frames = scopesOf(node).map((scope) => ({ ...scope.frame, function: scope.caller }));
  const links = (list) => paged(list, 24, (each) => nodeLink(each));
  return [
    h("header", tag(node.graph), h("h3", node.name), h("span.slug", node.kind === "operator" ? node.target : node.kind)),
    h(
      "dl",
      field("Code", h("span.mono", painted(node.code))),
      node.kernels.length > 0 && field("Kernels", kernelLinks(node.kernels)),
      node.value ? field("Gives", h("span.mono", node.value)) : null,
      node.module_class ? field("Module", h("span.mono", node.module), ` (${node.module_class})`) : null,
      node.operands.length > 0 && field("Reads", links(node.operands)),
      node.users.length > 0 && field("Read by", links(node.users)),
      frames.length > 0 && field("From", frameList(frames)),
    ),
  ];
}

function findingDetails(finding) {
  return h(
    "",
    h("header", badge(finding), h("h3", where(finding)), h("span.slug", finding.reason ?? "recompilation")),
    finding.kind === "recompile" ? causeOf(finding) : h("p.what", prose(finding.what)),
    finding.innermost !== finding.frame && h("dl", field("Inside", frameList([finding.innermost]))),
    fix(finding.hint),
  );
}

function lineDetails(use) {
  const its = use.nodes.flatMap((node) => node.kernels);
  return [
    paged(use.findings, 8, findingDetails),
    its.length > 0 && h("dl", field("Kernels", kernelLinks(its))),
    !use.findings.length && !its.length && use.nodes.length > 0 && nodeDetails(use.nodes[0]),
  ];
}

function sourceView() {
  const [lineRows, nodeRows] = [new Rows("Source lines"), new Rows("Nodes")];
  const [scope, details, legend] = [h("span.scope"), h(".details", { "aria-live": "polite" }), h("span.legend")];
  const listed = [...files.values()].filter((each) => each.uses.size || (each.text && !each.library)).sort((a, b) => a.library - b.library);
  const group = (label, library) => {
    const options = listed.filter((each) => each.library === library).map((each) => h("option", { value: addressOf(each) }, each.path));
    return options.length > 0 && h("optgroup", { label }, options);
  };
  const onchange = () => {
    go({ view: "source", file: chooser.value });
    lineRows.element.focus();
  };
  const chooser = h("select", { "aria-label": "File", onchange }, group("Your code", false), group("Libraries", true));
  let [file, line, marked, selection, shown, chosen] = [null, 0, null, null, nodes, null];

  function drawLine(index) {
    const use = file.uses.get(index + 1);
    const graphs = [...(use?.graphs ?? [])];
    const finding = use?.findings[0];
    const frame = marked ?? finding?.stack.findLast((each) => each.file === file.name && each.line === index + 1);
    const tint = use?.graphs.has(chosen?.graph) ? chosen.graph.tint : graphs[0]?.tint;
    const count = use?.nodes.filter((node) => mainGraphs.has(node.graph.id)).length;
    return h(
      `.row.${tint ? "captured" : ""}.${index + 1 === line ? "chosen" : ""}.${finding?.kind ?? ""}`,
      { style: tint, "data-line": index + 1, onclick: () => getSelection().isCollapsed && go(atLine({ file: file.name, line: index + 1 })) },
      h("span.stripes", graphs.slice(0, 4).map((graph) => h("i", { style: graph.tint, title: graph.name }))),
      h("span.number", String(index + 1)),
      h("span.sign", finding && badge(finding)),
      h("span.text", paint(file.tokens[index], frame ? spanOf(frame, file.lines[index], index + 1) : null)),
      finding && h("span.aside.reason", finding.reason ?? "recompiled"),
      count > 0 && h("span.aside.count", counted(count, COUNTED)),
    );
  }

  function drawNode(index) {
    const node = shown[index];
    return h(
      `.row.node.${node.kind === "operator" ? "" : "boundary"}.${node === chosen ? "chosen" : ""}`,
      { style: node.graph.tint, onclick: () => go(atNode(node, selection)) },
      tag(node.graph),
      h("span.text", painted(node.code.length > 300 ? `${node.code.slice(0, 300)}…` : node.code)),
      h("span.value", node.value),
    );
  }

  function setFile(next) {
    if (!next || next === file) return;
    file = next;
    chooser.value = addressOf(file);
    const graphs = [...new Set([...file.uses.values()].flatMap((use) => [...use.graphs]))].sort((a, b) => a.id - b.id);
    fill(legend, graphs.slice(0, 8).map((graph) => h("button", { title: `The nodes of ${graph.name}`, onclick: () => go(atNodes("graph", graph.tag)) }, tag(graph))));
    lineRows.element.dataset.empty = file.text ? "" : "The source of this file wasn't available.";
    lineRows.show(file.lines.length, drawLine);
    lineRows.reveal(Math.min(...file.uses.keys(), file.lines.length) - 1);
  }

  function setNodes(next) {
    if (next === selection) return;
    const [label, list] = selected(next);
    [selection, shown] = [next, list];
    const everything = h("button.chip", { title: "Show all nodes (Esc)", onclick: showAll }, label, " ×");
    const graphs = new Set(list.map((node) => node.graph)).size;
    fill(scope, h("b", label ? "Nodes of" : "All nodes"), label ? everything : ` of ${counted(graphs, "graph")}`);
    nodeRows.element.dataset.empty = list.length ? "" : "No operator was captured here.";
    nodeRows.show(list.length, drawNode);
  }

  /** The file with most captured lines, the user's own if possible. */
  function firstFile() {
    const captured = (each) => [...each.uses.values()].filter((use) => use.nodes.length).length;
    const fullest = listed.toSorted((a, b) => captured(b) - captured(a));
    return fullest.find((each) => !each.library && captured(each)) ?? fullest[0];
  }

  /** The frame of a node to show: on the line whose nodes are listed, or else on the user's innermost. */
  function frameOf(node) {
    const frames = scopesOf(node).map((each) => each.frame);
    return frames.findLast((each) => selection === `line:${each.line}:${addressOf(fileOf(each))}`) ?? usersFrame(frames);
  }

  function show(place) {
    const node = nodeById.get(place.node);
    const asked = place.nodes ?? (place.line && !node ? `line:${place.line}:${place.file}` : "");
    setNodes(node && !selected(asked)[1].includes(node) ? "" : asked);
    chosen = node ?? (place.nodes && !place.file ? (shown.find((each) => each.kind === "operator") ?? shown[0]) : null);
    marked = (chosen && frameOf(chosen)) || null;
    setFile(marked ? fileOf(marked) : (fileAt(place.file) ?? firstFile()));
    line = marked?.line ?? (Number(place.line) || 0);
    if (line) lineRows.reveal(line - 1);
    if (chosen) nodeRows.reveal(shown.indexOf(chosen));
    lineRows.redraw();
    nodeRows.redraw();
    const use = file?.uses.get(line);
    fill(details, chosen ? nodeDetails(chosen) : use ? lineDetails(use) : h("p.empty", "Choose a line to see its nodes and kernels, or a node to see its line."));
    view.scroller = (chosen ? nodeRows : lineRows).element;
  }

  function step(by) {
    if (document.activeElement === nodeRows.element) {
      const node = shown[shown.indexOf(chosen) + by];
      return node && go(atNode(node, selection), true);
    }
    const next = [...(file?.uses.keys() ?? [])].filter((each) => (each - line) * by > 0).sort((a, b) => (a - b) * by)[0];
    return next && go(atLine({ file: file.name, line: next }), true);
  }

  const showAll = () => go({ view: "source", file: file && addressOf(file), line: line || null, nodes: "all" });
  const keys = {
    j: () => step(1),
    k: () => step(-1),
    h: () => lineRows.element.focus(),
    l: () => nodeRows.element.focus(),
    Escape: showAll,
  };
  const element = h(
    ".split.source",
    h("section.pane", h("header", chooser, legend), lineRows.element),
    h("section.pane", h("header", scope), nodeRows.element, details),
  );
  const view = { element, scroller: lineRows.element, show, keys };
  return view;
}
