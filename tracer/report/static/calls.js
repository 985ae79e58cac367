// The tree of inlined modules and functions, and the counts of operators by module and by kind.

let allBranches = null;

/** The tree's branches, its root first. Calls of one function from one place are one branch. */
function branches() {
  if (allBranches) return allBranches;
  allBranches = [];
  const branch = (name, site, frame) => {
    allBranches.push({ index: allBranches.length, name, site, frame, nodes: [], children: new Map() });
    return allBranches.at(-1);
  };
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
  return allBranches;
}

const amount = (count, place) => h("button.link.amount", { title: "Show these nodes", onclick: () => go(place) }, number(count));

/** A row that unfolds. Its children are drawn when it first does. */
function unfolding(label, depth, children, draw, isOpen = false) {
  const style = `--depth: ${depth}`;
  if (!children.length) return h(".branch", { style }, label);
  const element = h("details", h("summary.branch", { style }, label));
  const grow = () => element.children.length === 1 && element.append(...paged(children, 100, draw));
  element.addEventListener("toggle", grow);
  element.open = isOpen;
  if (isOpen) grow();
  return element;
}

function branchElement(branch, depth) {
  const label = [
    h(`span.name.${branch.frame.library ? "library" : ""}`, branch.name),
    h("span.site", branch.site && placeLink(branch.site, briefly)),
    bar(branch.nodes.length, operators.length),
    amount(branch.nodes.length, atNodes("branch", branch.index)),
  ];
  const isOpen = depth < 12 && branch.nodes.length * 8 > operators.length;
  return unfolding(label, depth, [...branch.children.values()], (child) => branchElement(child, depth + 1), isOpen);
}

function treeCard() {
  const roots = [...branches()[0].children.values()];
  const tree = roots.length ? h(".tree", paged(roots, 100, (each) => branchElement(each, 0))) : h("p.empty", "No operator was captured.");
  return card("Inlined modules and functions", `Where each is called, and the ${COUNTED}s under it`, tree);
}

const largestFirst = (groups) => [...groups].sort(([, a], [, b]) => b.length - a.length);

/** Each operator counts once, for the innermost module that was running. */
function modulesCard() {
  const classes = largestFirst(groupBy(operators, (node) => node.module_class));
  const row = (name, remark, members, place) => [h("span.name", name), h("span.site", remark), bar(members.length, classes[0][1].length), amount(members.length, place)];
  const instance = ([path, members]) => unfolding(row(path, "", members, atNodes("module", path)), 1, []);
  const kind = ([name, members]) => {
    const instances = [...groupBy(members, (node) => node.module)].filter(([path]) => path);
    const label = row(name || "(in no module)", instances.length > 1 && `× ${number(instances.length)}`, members, atNodes("class", name));
    return unfolding(label, 0, instances, instance);
  };
  return classes.some(([name]) => name) && card("Operators by module", "Without those of its submodules", h(".tree.modules", paged(classes, 14, kind)));
}

function tally(kind, counts) {
  const rows = counts.toSorted(([, a], [, b]) => b - a);
  const row = ([name, count]) => h("button.tally", { onclick: () => go(atNodes(kind, name)) }, h("span.name", name), bar(count, rows[0][1]), h("span.amount", number(count)));
  return rows.length ? h(".tallies", paged(rows, 14, row)) : h("p.empty", "None.");
}

function callsView() {
  const targets = [...groupBy(operators, (node) => node.target)].map(([name, members]) => [name, members.length]);
  const sites = (calls) => new Set(calls.map(({ site }) => `${where(site)}:${site.end_column}`)).size;
  const inlined = [...groupBy(branches().filter((branch) => branch.site), (branch) => branch.name)].map(([name, calls]) => [name, sites(calls)]);
  const element = h(
    ".calls",
    { tabindex: -1 },
    h(
      ".page.columns",
      h(".column", modulesCard(), treeCard()),
      h(
        ".column",
        card("Operators by kind", `${counted(operators.length, COUNTED)}, of ${counted(targets.length, "kind")}`, tally("operator", targets)),
        card("Inlined calls", "Places that call each function", tally("function", inlined)),
      ),
    ),
  );
  return { element, scroller: element };
}
