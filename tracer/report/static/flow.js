// The picture of a call: segments from top to bottom, breaks between them, and arcs for loops and branches.

const LANES = 5;

/** Segments that differ only in their guards are one stage. Stages come in the order that they follow one another. */
function flowStages() {
  const keyOf = (segment) => JSON.stringify([segment.function, segment.file, segment.line, segment.stop]);
  const stages = new Map([...groupBy(segments, keyOf)].map(([key, members]) => [key, { members, next: new Map() }]));
  const stageOf = (id) => stages.get(keyOf(segmentById.get(id)));
  for (const link of report.links) {
    const target = stageOf(link.target);
    if (link.source === null) target.isEntry = true;
    else stageOf(link.source).next.set(target, (stageOf(link.source).next.get(target) ?? 0) + link.count);
  }
  const ordered = new Set();
  const pending = [...stages.values()].sort((a, b) => !a.isEntry - !b.isEntry).reverse();
  while (pending.length) {
    const stage = pending.pop();
    if (!ordered.has(stage)) pending.push(...[...stage.next.keys()].reverse());
    ordered.add(stage);
  }
  // A callback with no operator and no break has nothing to show.
  return [...ordered].filter((stage) => !stage.isEntry || stage.members.some((each) => each.operators || each.stop !== null));
}

function stageBox(stage) {
  const first = stage.members.find((each) => mainGraphs.has(each.id)) ?? stage.members[0];
  const runs = sum(stage.members, (segment) => segment.runs);
  const button = (segment) =>
    h("button", { title: `${segment.name}: guards and code`, onclick: () => go(atSegment(segment)) }, tag(segment));
  const hidden = stage.members.length - 3;
  return h(
    `.stage.${first.operators ? "" : "graphless"}`,
    { style: first.tint },
    h(".tags", stage.members.slice(0, 3).map(button), hidden > 0 && h("small", `+${hidden}`)),
    h(".about", first.operators > 0 ? [h("b", counted(first.operators, "operator")), placeLink(first, briefly)] : "Python only"),
    h("span.runs", counted(runs, "run")),
  );
}

function joint(stage, following) {
  const stop = breakById.get(stage.members[0].stop);
  const label = stop
    ? h("button", { title: stop.what, onclick: () => go(atProblem(stop.problem)) }, badge(stop), h("b", stop.reason), h("span", briefly(siteOf(stop))))
    : h("span", "the call ends");
  return h(`.joint.${stop ? "" : "end"}.${stage.next.has(following) ? "through" : ""}`, label);
}

/** The arcs are drawn whenever the boxes have been laid out, since their text may wrap. */
function arcs(stages, column) {
  const jumps = stages.flatMap((from, index) =>
    [...from.next].map(([to, count]) => ({ from, to, count, length: stages.indexOf(to) - index })).filter(({ to, length }) => length !== 1 && stages.includes(to)),
  );
  jumps.sort((a, b) => Math.abs(a.length) - Math.abs(b.length));
  const width = jumps.length ? 12 + 7 * Math.min(jumps.length, LANES) : 0;
  const middle = (element) => element.offsetTop + element.offsetHeight / 2;
  const path = ({ from, to, count, length }, index) => {
    const [start, end] = [middle(from.joint), middle(to.box)];
    const [x, bend] = [width - 15 - 7 * (index % LANES), length > 0 ? 7 : -7];
    const route = `M${width + 14} ${start}H${x + 7}q-7 0 -7 ${bend}V${end - bend}q0 ${bend} 7 ${bend}H${width - 1}m-5 -4l5 4l-5 4`;
    return h("path", { d: route }, h("title", `${bend < 0 ? "Back" : "On"} to ${to.members[0].name}, ${counted(count, "time")}`));
  };
  const picture = h("svg.arcs", { width });
  new ResizeObserver(() => fill(picture, jumps.map(path))).observe(column);
  return picture;
}

function flowPicture(limit = 12) {
  const all = flowStages();
  const stages = all.slice(0, limit);
  const rows = stages.map((stage, index) => {
    const name = stage.members[0].function;
    Object.assign(stage, { box: stageBox(stage), joint: joint(stage, stages[index + 1]) });
    return [name !== stages[index - 1]?.members[0].function && h(".owner", name), stage.box, stage.joint];
  });
  const column = h(".stages", rows);
  const more = () => {
    const whole = flowPicture(Infinity);
    picture.replaceWith(whole);
    whole.focus({ preventScroll: true });
  };
  const picture = h(
    "",
    { tabindex: -1 },
    h(".flow", arcs(stages, column), column),
    all.length > limit && h("button.more", { onclick: more }, `Show all ${number(all.length)}`),
  );
  return picture;
}
