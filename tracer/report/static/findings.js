// The cards of breaks, recompilations and fallbacks.

const MOST_LINES_OF_A_SPAN = 6;

function excerpt(frame, context) {
  const file = fileOf(frame);
  if (file.lines[frame.line - 1] === undefined) return null;
  let first = Math.max(1, frame.line - context);
  while (first < frame.line && !file.lines[first - 1].trim()) first += 1;
  const last = Math.max(frame.line, Math.min(frame.end_line ?? 0, frame.line + MOST_LINES_OF_A_SPAN - 1));
  const lines = file.lines.slice(first - 1, last);
  const indent = Math.min(...lines.filter((line) => line.trim()).map((line) => line.length - line.trimStart().length));
  const row = (text, index) => {
    const line = first + index;
    return h(".row", h("span.number", String(line)), h("span.text", paint(file.tokens[line - 1], spanOf(frame, text, line), indent)));
  };
  return h(".excerpt", lines.map(row));
}

const folded = (frames, noun) => h("details.folded", h("summary", counted(frames.length, noun)), frameList(frames));
const fix = (hint) => (hint ? h("dl.fix", field("Fix", prose(hint))) : null);

/** What a recompilation was for. A report of format version 1 has only a text. */
function causeOf(recompile) {
  const change = ({ subject, before, after, remark }, index) =>
    h("span.change", index > 0 && "and ", prose(subject), before && [" ", h("del", prose(before)), " → ", h("ins", prose(after))], remark && [" ", prose(remark)]);
  return h("p.what", recompile.changes.length ? recompile.changes.map(change) : prose(recompile.cause));
}

function message({ kind, findings, what }) {
  if (kind !== "recompile") return h("p.what", prose(what));
  const leads = findings.filter((each) => each.follows === null);
  const followers = findings.length - leads.length;
  return [paged(leads, 8, causeOf), followers > 0 && h("p.note", `and the same change in ${counted(followers, "segment")} after breaks`)];
}

function problemCard(problem) {
  const { lead } = problem;
  const { innermost } = lead;
  const callers = lead.stack.filter((frame) => !frame.library && frame !== lead.frame);
  const between = lead.stack.slice(lead.stack.indexOf(lead.frame) + 1, -1).filter((frame) => !isPlumbing({ frame }));
  return h(
    `article.finding.${lead.kind}`,
    { tabindex: -1, id: problem.id },
    h("header", badge(lead), h("h3", placeLink(lead), h("span", ` in ${lead.function}`)), lead.reason && h("span.slug", lead.reason), h("span.cost", problem.cost)),
    message(problem),
    lead.frame && excerpt(lead.frame, 1),
    h(
      "dl",
      innermost !== lead.frame && field("Inside", frameList([innermost]), excerpt(innermost, 0)),
      callers.length > 0 && field("From", frameList(callers)),
      between.length > 0 && field("Via", folded(between, "library frame")),
      lead.also_inside?.length > 0 && field("Also", folded(lead.also_inside, "other line")),
      lead.why ? field("Why", prose(lead.why)) : null,
    ),
    problem.hints.map(fix),
  );
}

function problemCards() {
  const titles = {
    fallback: ["Fallbacks", "Code that ran natively or uncompiled"],
    break: ["Graph breaks", "By time lost outside graphs"],
    recompile: ["Recompilations", "By time lost to compiling again"],
  };
  return [...groupBy(verdict.problems, (problem) => problem.kind)].map(([kind, problems]) => card(...titles[kind], paged(problems, 30, problemCard)));
}

/** The worst of each kind, a row each, so that they fit the first screen. */
function firstCard() {
  const row = (problem) =>
    h(
      `button.first.${problem.kind}`,
      { onclick: () => go(atProblem(problem)) },
      badge(problem.lead),
      h("span", h("span.link", briefly(problem.lead)), " ", prose(problem.what.split("\n")[0])),
      h("span.cost", problem.cost),
    );
  return verdict.first.length > 0 && card("Fix first", "", verdict.first.map(problemOf).map(row));
}
