// The report, indexed for the views.

const ranks = JSON.parse(byId("data").textContent).map((each, index) => ({ ...each, rank: String(each.report.run.rank ?? index) }));
/** Two reports that claim one rank are told apart by their positions. */
if (new Set(ranks.map((each) => each.rank)).size < ranks.length) ranks.forEach((each, index) => (each.rank = String(index)));
const rankAt = (place) => ranks.find((each) => each.rank === place.rank) ?? ranks[0];
const { report, verdict, paths, rank: shownRank } = rankAt(readAddress());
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

const FINDINGS = { break: report.breaks, fallback: report.fallbacks, recompile: report.recompiles };
const findings = Object.entries(FINDINGS).flatMap(([kind, list]) => list.map((finding, index) => Object.assign(finding, { kind, rank: index + 1 })));
const problemOf = ({ kind, members }) => FINDINGS[kind][members[0]].problem;

for (const problem of verdict.problems) {
  problem.findings = problem.members.map((index) => Object.assign(FINDINGS[problem.kind][index], { problem }));
  [problem.lead] = problem.findings;
  problem.id = `${problem.kind}-${problem.lead.rank}`;
}

class SourceFile {
  #lines = null;
  #tokens = null;
  /** Line number to {nodes, graphs, findings}, for the lines that have any. */
  uses = new Map();

  constructor(name, path = name, library = false, text = "") {
    Object.assign(this, { name, path, library, text: text.replace(/\n$/, "") });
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

const files = new Map(paths.map(([name, path, installed]) => [name, new SourceFile(name, path, installed, report.sources[name])]));
/** An address names a file by its short path, unless two files share that. */
const addressOf = (file) => ([...files.values()].some((other) => other !== file && other.path === file.path) ? file.name : file.path);
const fileAt = (address) => files.get(address) ?? [...files.values()].find((file) => file.path === address);
const fileOf = (place) => entry(files, place.file, () => new SourceFile(place.file));
const where = (place) => `${fileOf(place).path}:${place.line}`;
const briefly = (place) => `${place.file.split(/[/\\]/).at(-1)}:${place.line}`;
/** The one line that a break stands for: the library's, unless there are several. */
const siteOf = (stop) => (stop.also_inside.length ? stop : (stop.innermost ?? stop));
const usersFrame = (stack) => stack.findLast((frame) => !frame.library) ?? stack.at(-1);

function useOf(frame) {
  fileOf(frame).library ||= frame.library;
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
  const named = new Map(graph.listing.nodes.map((node) => [node.name, Object.assign(node, { graph, id: `${graph.tag}.${node.name}`, users: [], kernels: [] })]));
  for (const node of graph.listing.nodes) {
    node.operands = node.inputs.map((name) => named.get(name)).filter(Boolean);
    for (const operand of node.operands) operand.users.push(node);
    for (const scope of node.kind === "operator" ? scopesOf(node) : []) {
      const use = useOf(scope.frame);
      if (use.nodes.at(-1) !== node) use.nodes.push(node);
      use.graphs.add(graph);
    }
  }
  graph.listing.kernels.forEach((kernel, index) => {
    const members = kernel.nodes.map((name) => named.get(name)).filter(Boolean);
    Object.assign(kernel, { graph, id: `${graph.tag}.${index + 1}`, members, total: (kernel.seconds ?? 0) * graph.runs });
    for (const node of members) node.kernels.push(kernel);
  });
  return graph.listing.nodes;
});
const nodeById = new Map(nodes.map((node) => [node.id, node]));
const mainGraphs = new Set(verdict.main_graphs);
/** The operators that the verdict counts: a graph that was compiled again adds none. */
const operators = nodes.filter((node) => node.kind === "operator" && mainGraphs.has(node.graph.id));
/** Format version 1 doesn't tell operators from the nodes that only help them. */
const COUNTED = operators.length === sum([...mainGraphs], (id) => segmentById.get(id).operators) ? "operator" : "node";

const kernels = report.graphs.flatMap((graph) => graph.listing.kernels).sort((a, b) => b.total - a.total);
const kernelSeconds = sum(kernels, (kernel) => kernel.total);

for (const finding of findings) {
  finding.frame = usersFrame(finding.stack);
  finding.innermost = finding.stack.at(-1);
  for (const frame of finding.stack) fileOf(frame).library ||= frame.library;
}
/** A recompilation that only follows from another marks no line. */
const leadingFindings = findings.filter((finding) => (finding.follows ?? null) === null);
for (const finding of leadingFindings) {
  for (const frame of new Set([finding.frame, finding.innermost, ...(finding.also_inside ?? [])])) if (frame) useOf(frame).findings.push(finding);
}

const SIGNS = { fallback: "!", recompile: "↻" };
const badge = (finding) => h(`span.badge.${finding.kind}`, SIGNS[finding.kind] ?? String(finding.rank));
const tag = (segment) => h("span.tag", { style: segment.tint }, segment.tag);

// The places that `go` takes.
const atLine = (place) => ({ view: "source", file: addressOf(fileOf(place)), line: place.line });
const atNode = (node, nodes) => ({ view: "source", node: node.id, nodes });
const atNodes = (kind, name) => ({ view: "source", nodes: `${kind}:${name}` });
const atSegment = (segment, tab, line) => ({ view: "code", graph: segment.tag, tab, line });
const atKernel = (kernel) => ({ view: "kernels", kernel: kernel.id });
const atProblem = (problem) => ({ view: "overview", finding: problem.id });

function placeLink(place, wording = where) {
  return h("button.link", { title: place.file, onclick: () => go(atLine(place)) }, wording(place));
}

function frameList(frames) {
  const item = (frame) => h(`li.${frame.library ? "library" : ""}`, placeLink(frame), h("span", ` in ${frame.function}`));
  return h("ol.frames", frames.toReversed().map(item));
}
