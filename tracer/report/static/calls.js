// The tree of inlined modules and functions, and the counts of operators and calls.

/** Calls of one function from one place are one branch. */
function callTree() {
  const branch = (name, site, frame) => ({ name, site, frame, nodes: [], children: new Map() });
  const root = branch();
  for (const node of operators) {
    let [parent, site] = [root, null];
    for (const scope of scopesOf(node)) {
      const key = `${scope.caller} ${scope.frame.file} ${site?.line} ${site?.end_column}`;
      parent = entry(parent.children, key, () => branch(scope.caller, site, scope.frame));
      parent.nodes.push(node);
      site = scope.frame;
    }
  }
  return root;
}

const share = (part, whole) => h("span.share", h("i", { style: `width: ${percent(part, whole)}` }));

function branchElement(branch, depth) {
  const children = [...branch.children.values()];
  const showNodes = () => openView("source").showNodes(branch.nodes, branch.name);
  const label = [
    h(`span.name.${branch.frame.library ? "library" : ""}`, branch.name),
    h("span.site", branch.site && placeLink(branch.site, briefly)),
    share(branch.nodes.length, operators.length),
    h("button.link.amount", { title: "Show these nodes", onclick: showNodes }, number(branch.nodes.length)),
  ];
  const style = `--depth: ${depth}`;
  if (!children.length) return h(".branch", { style }, label);
  const element = h("details", h("summary.branch", { style }, label));
  const grow = () => element.children.length === 1 && element.append(...paged(children, 100, (child) => branchElement(child, depth + 1)));
  element.addEventListener("toggle", grow);
  element.open = depth < 12 && branch.nodes.length * 8 > operators.length;
  if (element.open) grow();
  return element;
}

function tally(groups, measure) {
  const rows = [...groups].map(([name, members]) => ({ name, members, count: measure(members, name) })).sort((a, b) => b.count - a.count);
  const row = ({ name, members, count }) =>
    h("button.tally", { onclick: () => openView("source").showNodes(members, name) }, h("span.name", name), share(count, rows[0].count), h("span.amount", number(count)));
  return rows.length ? h(".tallies", paged(rows, 14, row)) : h("p.empty", "None.");
}

/** For each inlined function, its nodes and the places that call it. */
function inlinedFunctions(root) {
  const [members, sites] = [new Map(), new Map()];
  for (const pending = [...root.children.values()]; pending.length; ) {
    for (const branch of pending.pop().children.values()) {
      const found = entry(members, branch.name, () => new Set());
      for (const node of branch.nodes) found.add(node);
      entry(sites, branch.name, () => new Set()).add(`${where(branch.site)}:${branch.site.end_column}`);
      pending.push(branch);
    }
  }
  return [[...members].map(([name, found]) => [name, [...found]]), (_, name) => sites.get(name).size];
}

function treeCard(root = callTree()) {
  const roots = [...root.children.values()];
  const tree = roots.length ? h(".tree", paged(roots, 100, (each) => branchElement(each, 0))) : h("p.empty", "No operator was captured.");
  return card("Inlined modules and functions", "Where each is called, and its operators", tree);
}

function callsView() {
  const root = callTree();
  const targets = groupBy(operators, (node) => node.target);
  const element = h(
    ".calls",
    h(
      ".page.columns",
      h(".column", treeCard(root)),
      h(
        ".column",
        card("Operators", `${counted(operators.length, "node")}, of ${counted(targets.size, "kind")}`, tally(targets, (members) => members.length)),
        card("Inlined calls", "Places that call each function", tally(...inlinedFunctions(root))),
      ),
    ),
  );
  return { element };
}
