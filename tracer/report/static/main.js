// Views, keys and the theme.

/** Each view has an `element`, a `scroller` that the keys move, and may `show` a place and have `keys` of its own. */
const VIEWS = new Map([["overview", overviewView], ["source", sourceView], ["calls", callsView], ["code", codeView], ["kernels", kernelsView]]);
const built = new Map();
const lastPlaces = new Map();
let currentView = null;

/** Goes to a place, such as {view: "code", graph: "G2", tab: "Guards"}. Every change of what is shown comes by here. */
function go(place, replace = false) {
  place = { rank: ranks.length > 1 ? shownRank : null, ...place };
  writeAddress(place, replace);
  show(place);
}

function show(place) {
  if (rankAt(place).rank !== shownRank) return location.reload();
  const name = VIEWS.has(place.view) ? place.view : "overview";
  const isNew = !built.has(name);
  currentView = entry(built, name, VIEWS.get(name));
  if (isNew) byId("views").append(currentView.element);
  for (const view of built.values()) view.element.hidden = view !== currentView;
  for (const tab of byId("tabs").children) tab.setAttribute("aria-current", tab.dataset.view === name);
  lastPlaces.set(name, place);
  currentView.show?.(place);
  const focused = document.activeElement;
  if (focused === document.body || !focused.checkVisibility()) currentView.scroller.focus({ preventScroll: true });
}

const openView = (view) => go({ ...lastPlaces.get(view), view, finding: null });

function press(keys, event) {
  if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  keys[event.key]();
}

/** Scrolls the list that has the focus, or else the view's own. */
function scroll(distance) {
  const scroller = document.activeElement.closest(".rows, .details") ?? currentView.scroller;
  scroller.scrollTop += distance(scroller);
}

function switchTheme() {
  const root = document.documentElement;
  const current = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = kept("theme", current === "dark" ? "light" : "dark");
}

let currentBreak = null;

function stepBreak(by) {
  const total = report.breaks.length;
  if (!total) return;
  currentBreak = ((currentBreak ?? (by > 0 ? -1 : 0)) + by + total) % total;
  const stop = report.breaks[currentBreak];
  go(currentView === built.get("source") ? atLine(stop) : atProblem(stop.problem), true);
}

const [down, up] = [1, -1].map((by) => () => scroll(() => by * 3 * Rows.HEIGHT));
const KEYS = {
  "/": () => byId("search").select(),
  "?": () => byId("help").showModal(),
  t: switchTheme,
  n: () => stepBreak(1),
  p: () => stepBreak(-1),
  j: down,
  k: up,
  ArrowDown: down,
  ArrowUp: up,
  PageDown: () => scroll((scroller) => scroller.clientHeight * 0.9),
  PageUp: () => scroll((scroller) => -scroller.clientHeight * 0.9),
  End: () => scroll((scroller) => scroller.scrollHeight),
  Home: () => scroll((scroller) => -scroller.scrollHeight),
};

[...VIEWS.keys()].forEach((name, index) => {
  KEYS[index + 1] = () => openView(name);
  byId("tabs").append(h("button", { "data-view": name, onclick: () => openView(name) }, name[0].toUpperCase() + name.slice(1)));
});
fill(byId("rank"), ranks.map(({ rank }) => h("option", { value: rank }, `Rank ${rank}`)));
Object.assign(byId("rank"), { value: shownRank, hidden: ranks.length < 2 });
byId("rank").addEventListener("change", () => go({ ...readAddress(), view: readAddress().view || "overview", rank: byId("rank").value }));
if (kept("theme")) document.documentElement.dataset.theme = kept("theme");
byId("theme").addEventListener("click", switchTheme);
byId("ask").addEventListener("click", KEYS["?"]);
document.addEventListener("keydown", (event) => {
  if (!event.target.closest("input, select, dialog")) press({ ...KEYS, ...currentView.keys }, event);
});
window.addEventListener("popstate", () => show(readAddress()));
startSearch();
show(readAddress());
