// Source lines on the left and FX nodes on the right. Choosing either leads to the other.

function nodeLink(node) {
  return h("button.chip", { title: node.value, onclick: () => openView("source").showNode(node) }, node.name);
}

function nodeDetails(node) {
  const frames = scopesOf(node).map((scope) => ({ ...scope.frame, function: scope.caller }));
  return [
    h("header", tag(node.graph), h("h3", node.name), h("span.slug", node.kind === "operator" ? node.target : node.kind)),
    h(
      "dl",
      field("Code", h("span.mono", painted(node.code))),
      node.value ? field("Gives", h("span.mono", node.value)) : null,
      node.operands.length > 0 && field("Reads", paged(node.operands, 24, nodeLink)),
      node.users.length > 0 && field("Read by", paged(node.users, 24, nodeLink)),
      frames.length > 0 && field("From", frameList(frames)),
    ),
  ];
}

function findingDetails(finding) {
  return [
    h("header", badge(finding), h("h3", where(finding)), h("span.slug", finding.reason ?? "recompilation")),
    finding.kind === "recompile" ? cause(finding) : h("p.what", prose(finding.what)),
    finding.innermost !== finding.frame && h("dl", field("Inside", frameList([finding.innermost]))),
    fix(finding.hint),
  ];
}

function sourceView() {
  const lineRows = new Rows("Source lines");
  const nodeRows = new Rows("Nodes");
  const [scope, details] = [h("span.scope"), h(".details", { "aria-live": "polite" })];
  const listed = [...files.values()].filter((each) => each.uses.size || (each.text && !each.library)).sort((a, b) => a.library - b.library);
  const options = (label, library) => h("optgroup", { label }, listed.map((each, value) => each.library === library && h("option", { value }, each.path)));
  const chooser = h("select", { "aria-label": "File", onchange: () => showFile(listed[chooser.value]) }, options("Your code", false), options("Libraries", true));
  const legend = h("span.legend");
  let [file, line, marked, shown, chosen] = [null, 0, null, nodes, null];

  function drawLine(index) {
    const use = file.uses.get(index + 1);
    const graphs = [...(use?.graphs ?? [])];
    const isChosen = index + 1 === line;
    const finding = use?.findings[0];
    const frame = (isChosen && marked) || finding?.stack.findLast((each) => each.file === file.name && each.line === index + 1);
    const tint = use?.graphs.has(chosen?.graph) ? chosen.graph.tint : graphs[0]?.tint;
    return h(
      `.row.${tint ? "captured" : ""}.${isChosen ? "chosen" : ""}.${finding?.kind ?? ""}`,
      { style: tint, "data-line": index + 1, onclick: () => getSelection().isCollapsed && showLine({ file: file.name, line: index + 1 }) },
      h("span.stripes", graphs.slice(0, 4).map((graph) => h("i", { style: graph.tint, title: graph.name }))),
      h("span.number", String(index + 1)),
      h("span.sign", finding && badge(finding)),
      h("span.text", paint(file.tokens[index], frame ? spanOf(frame, file.lines[index]) : null)),
      finding && h("span.aside.reason", finding.reason ?? "recompiled"),
      use?.nodes.length > 0 && h("span.aside.count", counted(use.nodes.length, "node")),
    );
  }

  function drawNode(index) {
    const node = shown[index];
    return h(
      `.row.node.${node.kind === "operator" ? "" : "boundary"}.${node === chosen ? "chosen" : ""}`,
      { style: node.graph.tint, onclick: () => showNode(node) },
      tag(node.graph),
      h("span.text", painted(node.code.slice(0, 300))),
      h("span.value", node.value),
    );
  }

  function setFile(next) {
    if (next === file) return;
    [file, line, marked] = [next, 0, null];
    chooser.value = listed.indexOf(file);
    const graphs = [...new Set([...file.uses.values()].flatMap((use) => [...use.graphs]))].sort((a, b) => a.id - b.id);
    fill(legend, graphs.slice(0, 12).map((graph) => h("button", { title: `The nodes of ${graph.name}`, onclick: () => showNodes(graph.listing.nodes, graph.name) }, tag(graph))));
    lineRows.element.dataset.empty = file.text ? "" : "The source of this file wasn't available.";
    lineRows.show(file.lines.length, drawLine);
  }

  function setLine(place, frame = null) {
    setFile(fileOf(place));
    [line, marked] = [place.line, frame];
    lineRows.reveal(line - 1);
  }

  function setNodes(list, label) {
    [shown, chosen] = [list, null];
    const everything = h("button.chip", { title: "Show all nodes (Esc)", onclick: () => showNodes(nodes) }, label, " ×");
    fill(scope, h("b", counted(list.length, "node")), label ? everything : " in all graphs");
    nodeRows.element.dataset.empty = list.length ? "" : "No operator was captured here.";
    nodeRows.show(list.length, drawNode);
    fill(details, h("p.empty", "Choose a line to see its nodes, or a node to see its line."));
  }

  function showFile(next) {
    setFile(next);
    lineRows.reveal(Math.min(...file.uses.keys(), file.lines.length) - 1);
  }

  function showLine(place) {
    const use = fileOf(place).uses.get(place.line);
    setNodes(use?.nodes ?? [], where(place));
    setLine(place);
    if (use?.findings.length) fill(details, paged(use.findings, 8, (finding) => h("", findingDetails(finding))));
    else if (use?.nodes.length) fill(details, nodeDetails(use.nodes[0]));
  }

  function showNode(node) {
    if (!shown.includes(node)) setNodes(nodes);
    chosen = node;
    const frames = scopesOf(node).map((each) => each.frame);
    const frame = frames.findLast((each) => each.file === file?.name && each.line === line && !marked) ?? usersFrame(frames);
    if (frame) setLine(frame, frame);
    nodeRows.reveal(shown.indexOf(node));
    fill(details, nodeDetails(node));
  }

  function showNodes(list, label) {
    setNodes(list, label);
    if (label && list.length) showNode(list.find((node) => node.kind === "operator") ?? list[0]);
  }

  function step(by) {
    if (document.activeElement === nodeRows.element) {
      const node = shown[shown.indexOf(chosen) + by];
      return node && showNode(node);
    }
    const next = [...(file?.uses.keys() ?? [])].filter((each) => (each - line) * by > 0).sort((a, b) => (a - b) * by)[0];
    return next && showLine({ file: file.name, line: next });
  }

  const keys = {
    j: () => step(1),
    k: () => step(-1),
    ArrowDown: () => step(1),
    ArrowUp: () => step(-1),
    h: () => lineRows.element.focus(),
    l: () => nodeRows.element.focus(),
    Escape: () => showNodes(nodes),
  };
  const element = h(
    ".split.source",
    h("section.pane", h("header", chooser, legend), lineRows.element),
    h("section.pane", h("header", scope), nodeRows.element, details),
  );
  function start() {
    setNodes(nodes);
    const captured = (each) => [...each.uses.values()].filter((use) => use.nodes.length).length;
    const fullest = listed.toSorted((a, b) => captured(b) - captured(a));
    const first = fullest.find((each) => !each.library && captured(each)) ?? fullest[0];
    if (first) showFile(first);
  }
  return { element, start, keys, showLine, showNode, showNodes, showFinding: showLine };
}
