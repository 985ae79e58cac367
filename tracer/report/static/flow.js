// The picture of a call: segments from top to bottom, breaks between them, and arcs for loops and branches.

const JOINT_HEIGHT = 38;
const OWNER_HEIGHT = 26;
const LANES = 5;

const heightOf = (stage) => (stage.members[0].operators ? 46 : 28);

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
  const [first] = stage.members;
  const runs = sum(stage.members, (segment) => segment.runs);
  const button = (segment) =>
    h("button", { title: `${segment.name}: guards and code`, onclick: () => openView("code").showSegment(segment) }, tag(segment));
  const hidden = stage.members.length - 3;
  return h(
    `.stage.${first.operators ? "" : "graphless"}`,
    { style: `${first.tint}; height: ${heightOf(stage)}px` },
    h(".tags", stage.members.slice(0, 3).map(button), hidden > 0 && h("small", `+${hidden}`)),
    h(".about", first.operators > 0 ? [h("b", counted(first.operators, "operator")), placeLink(first, briefly)] : "Python only"),
    h("span.runs", counted(runs, "run")),
  );
}

function joint(stage, following) {
  const stop = breakById.get(stage.members[0].stop);
  const label = stop
    ? h("button", { title: stop.what, onclick: () => openView("overview").showFinding(stop) }, badge(stop), h("b", stop.reason), briefly(siteOf(stop)))
    : h("span", "the call ends");
  return h(`.joint.${stop ? "" : "end"}.${stage.next.has(following) ? "through" : ""}`, { style: `height: ${JOINT_HEIGHT}px` }, label);
}

function arcs(stages) {
  const jumps = stages.flatMap((stage, index) =>
    [...stage.next].filter(([to]) => to !== stages[index + 1] && to.top !== undefined).map(([to, count]) => ({ from: stage, to, count })),
  );
  const width = jumps.length ? 12 + 7 * Math.min(jumps.length, LANES) : 0;
  jumps.sort((a, b) => Math.abs(a.from.top - a.to.top) - Math.abs(b.from.top - b.to.top));
  const paths = jumps.map(({ from, to, count }, index) => {
    const [start, end] = [from.top + heightOf(from) + JOINT_HEIGHT / 2, to.top + heightOf(to) / 2];
    const [x, bend] = [width - 15 - 7 * (index % LANES), end > start ? 7 : -7];
    const route = `M${width + 14} ${start}H${x + 7}q-7 0 -7 ${bend}V${end - bend}q0 ${bend} 7 ${bend}H${width - 1}m-5 -4l5 4l-5 4`;
    return h("path", { d: route }, h("title", `${bend < 0 ? "Back" : "On"} to ${to.members[0].name}, ${counted(count, "time")}`));
  });
  return h("svg.arcs", { width }, paths);
}

function flowPicture(limit = 12) {
  const all = flowStages();
  const stages = all.slice(0, limit);
  let [top, owner] = [0, null];
  const rows = stages.map((stage, index) => {
    const name = stage.members[0].function;
    const title = name !== owner && h(".owner", { style: `height: ${OWNER_HEIGHT}px` }, name);
    stage.top = top + (title ? OWNER_HEIGHT : 0);
    [top, owner] = [stage.top + heightOf(stage) + JOINT_HEIGHT, name];
    return [title, stageBox(stage), joint(stage, stages[index + 1])];
  });
  const more = () => picture.replaceWith(flowPicture(Infinity));
  const picture = h(
    "",
    h(".flow", arcs(stages), h(".stages", rows)),
    all.length > limit && h("button.more", { onclick: more }, `Show all ${number(all.length)}`),
  );
  return picture;
}
