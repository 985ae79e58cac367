// One box that finds findings, operators, modules, functions, kernels, source lines, guards and generated code.

const RESULTS_AT_FIRST = 6;

/** Each item is found by its `key`, which is its `text` unless it has one. An `exact` key must be given in full. */
function* searchable() {
  for (const finding of leadingFindings) {
    const text = [finding.what ?? finding.cause, finding.reason].filter(Boolean).join(" ").replaceAll("`", "");
    yield { kind: "Findings", text, key: `${text} ${where(finding)}`, remark: where(finding), place: () => atProblem(finding.problem) };
  }
  for (const node of nodes) {
    const item = { text: annotated(node), remark: node.graph.name, place: () => atNode(node) };
    // An operator is found by what it calls. The names of its operands are those of other operators.
    if (node.kind === "operator") yield { ...item, kind: "Operators", key: node.target, exact: node.name };
    else if (node.kind === "input") yield { ...item, kind: "Inputs", key: node.name };
  }
  for (const [path, [node]] of groupBy(operators, (each) => each.module)) {
    if (path) yield { kind: "Modules", text: path, key: `${path} ${node.module_class}`, remark: node.module_class, place: () => atNodes("module", path) };
  }
  for (const [name, [branch]] of groupBy(branches().slice(1), (each) => each.name)) {
    yield { kind: "Functions", text: name, remark: briefly(branch.frame), place: () => atNodes("function", name) };
  }
  for (const kernel of kernels) yield { kind: "Kernels", text: kernel.name, remark: kernelShare(kernel), place: () => atKernel(kernel) };
  for (const file of [...files.values()].sort((a, b) => a.library - b.library)) {
    for (const [index, text] of file.lines.entries()) {
      const at = { file: file.name, line: index + 1 };
      if (!file.library || file.uses.has(at.line)) yield { kind: file.library ? "Libraries" : "Your code", text, remark: briefly(at), place: () => atLine(at) };
    }
  }
  for (const part of PARTS.filter(({ title }) => !["Graph", "Script"].includes(title))) {
    for (const segment of segments) {
      for (const [index, text] of part.read(segment.listing).split("\n").entries()) {
        yield { kind: part.title, text, remark: segment.name, place: () => atSegment(segment, part.title, index + 1) };
      }
    }
  }
}

function startSearch() {
  const [input, results] = [byId("search"), byId("results")];
  let [index, options, current, limits] = [null, [], 0, new Map()];

  function setOpen(isOpen) {
    results.hidden = !isOpen;
    input.setAttribute("aria-expanded", isOpen);
  }

  function choose(position) {
    current = (position + options.length) % options.length || 0;
    options.forEach((option, each) => option.setAttribute("aria-selected", each === current));
    options[current]?.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", options[current]?.id ?? "");
  }

  function option(selector, onclick, ...content) {
    options.push(h(selector, { role: "option", id: `result-${options.length}`, onclick }, content));
    return options.at(-1);
  }

  function hit({ text, remark, place }) {
    const open = () => {
      input.blur();
      go(place());
    };
    return option(".result", open, h("span.mono", text.trim().length > 160 ? `${text.trim().slice(0, 160)}…` : text.trim()), h("small", remark));
  }

  function group([kind, items]) {
    const limit = limits.get(kind) ?? RESULTS_AT_FIRST;
    const shown = items.slice(0, limit).map(hit);
    const position = options.length;
    const more = () => {
      limits.set(kind, limit * 8);
      update(position);
    };
    return [h("h2", kind, h("span", number(items.length))), shown, items.length > limit && option(".result.rest", more, `Show more (${number(items.length - limit)} left)`)];
  }

  function update(position) {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    setOpen(words.length > 0);
    options = [];
    if (!words.length) return;
    index ??= Array.from(searchable(), (item) => Object.assign(item, { key: (item.key ?? item.text).toLowerCase() }));
    const hits = index.filter(({ key, exact }) => words.every((word) => key.includes(word) || word === exact));
    fill(results, hits.length ? [...groupBy(hits, (each) => each.kind)].map(group) : h("p.empty", "Nothing matches."));
    choose(position);
  }

  const keys = {
    ArrowDown: () => choose(current + 1),
    ArrowUp: () => choose(current - 1),
    Enter: () => options[current]?.click(),
    Escape: () => currentView.scroller.focus(),
  };
  input.addEventListener("keydown", (event) => press(keys, event));
  input.addEventListener("input", () => {
    limits = new Map();
    update(0);
  });
  // Coming back to the box finds the last hit still chosen, so that the next is one key away.
  input.addEventListener("focus", () => update(current));
  input.addEventListener("blur", () => setOpen(false));
  results.addEventListener("mousedown", (event) => event.preventDefault());
}
