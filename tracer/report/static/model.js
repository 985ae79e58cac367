// The report, indexed for the views.

const { report, verdict, paths } = JSON.parse(byId("data").textContent);
const COLOURS = 8;

const segments = [...report.graphs, ...report.graphless].sort((a, b) => a.id - b.id);
const segmentById = new Map(segments.map((segment) => [segment.id, segment]));
const breakById = new Map(report.breaks.map((stop) => [stop.id, stop]));
const recompileOf = new Map(report.recompiles.map((recompile) => [recompile.segment, recompile]));

report.graphs.forEach((graph, index) => {
  Object.assign(graph, { name: `Graph ${index + 1}`, tag: `G${index + 1}`, tint: `--tint: var(--graph-${index % COLOURS})` });
});
report.graphless.forEach((segment, index) => {
  Object.assign(segment, { name: `Python only ${index + 1}`, tag: `P${index + 1}`, tint: "--tint: var(--faint)" });
});

const findings = [["break", report.breaks], ["fallback", report.fallbacks], ["recompile", report.recompiles]].flatMap(
  ([kind, list]) => list.map((finding, index) => Object.assign(finding, { kind, rank: index + 1 })),
);

class SourceFile {
  #lines = null;
  #tokens = null;
  /** Line number to {nodes, graphs, findings}, for the lines that have any. */
  uses = new Map();
  library = false;

  constructor(name, path = name, text = "") {
    Object.assign(this, { name, path, text: text.replace(/\n$/, "") });
  }

  get lines() {
    return (this.#lines ??= this.text ? this.text.split("\n") : []);
  }

  get tokens() {
    return (this.#tokens ??= tokenize(this.text));
  }

  use(line) {
    return entry(this.uses, line, () => ({ nodes: [], graphs: new Set(), findings: [] }));
  }
}

const files = new Map(paths.map(([name, path]) => [name, new SourceFile(name, path, report.sources[name])]));
const fileOf = (place) => entry(files, place.file, () => new SourceFile(place.file));
const where = (place) => `${fileOf(place).path}:${place.line}`;
const briefly = (place) => `${place.file.split(/[/\\]/).at(-1)}:${place.line}`;
/** The one line that a break stands for: the library's, unless there are several. */
const siteOf = (stop) => (stop.also_inside.length ? stop : (stop.innermost ?? stop));
const usersFrame = (stack) => stack.findLast((frame) => !frame.library) ?? stack.at(-1);

function useOf(frame) {
  fileOf(frame).library = frame.library;
  return fileOf(frame).use(frame.line);
}

/** torch's way from calling a module to its `forward` says nothing about the model, nor does a library's decorator. */
function isPlumbing({ frame }) {
  const passesOn = () => /\*\*?\w*args\b/.test(fileOf(frame).lines[frame.line - 1] ?? "");
  return frame.library && (/\b_(wrapped_)?call_impl\b/.test(frame.function) || (frame.function.includes("<locals>") && passesOn()));
}

/** The scopes that a node ran in, outermost first. */
function scopesOf(node) {
  const chain = [];
  for (let index = node.scope; index !== null; index = chain.at(-1).parent) chain.push(node.graph.listing.scopes[index]);
  const telling = chain.filter((scope) => !(scope.isPlumbing ??= isPlumbing(scope)));
  return (telling.length ? telling : chain).reverse();
}

const nodes = report.graphs.flatMap((graph) => {
  const named = new Map(graph.listing.nodes.map((node) => [node.name, Object.assign(node, { graph, users: [] })]));
  for (const node of graph.listing.nodes) {
    node.operands = node.inputs.map((name) => named.get(name)).filter(Boolean);
    for (const operand of node.operands) operand.users.push(node);
    for (const scope of node.kind === "operator" ? scopesOf(node) : []) {
      const use = useOf(scope.frame);
      if (use.nodes.at(-1) !== node) use.nodes.push(node);
      use.graphs.add(graph);
    }
  }
  return graph.listing.nodes;
});
const operators = nodes.filter((node) => node.kind === "operator");

for (const finding of findings) {
  finding.frame = usersFrame(finding.stack);
  finding.innermost = finding.stack.at(-1);
  /** Recompilations at one place share a card. */
  finding.place = report.recompiles[finding.follows]?.place ?? [finding, finding.innermost ?? finding].map(where).join(" ");
  for (const frame of finding.stack) fileOf(frame).library = frame.library;
}
/** A recompilation that only follows from another marks no line. */
const leadingFindings = findings.filter((finding) => (finding.follows ?? null) === null);
for (const finding of leadingFindings) {
  for (const frame of new Set([finding.frame, finding.innermost, ...(finding.also_inside ?? [])])) if (frame) useOf(frame).findings.push(finding);
}

const SIGNS = { fallback: "!", recompile: "↻" };
const badge = (finding) => h(`span.badge.${finding.kind}`, SIGNS[finding.kind] ?? String(finding.rank));
const tag = (segment) => h("span.tag", { style: segment.tint }, segment.tag);

function placeLink(place, wording = where) {
  return h("button.link", { title: place.file, onclick: () => openView("source").showLine(place) }, wording(place));
}

function frameList(frames) {
  const item = (frame) => h(`li.${frame.library ? "library" : ""}`, placeLink(frame), h("span", ` in ${frame.function}`));
  return h("ol.frames", frames.toReversed().map(item));
}
