// Views, keys and the theme.

const VIEWS = new Map([["overview", overviewView], ["source", sourceView], ["calls", callsView], ["code", codeView]]);
const built = new Map();
let currentView = null;

/** Show a view, building it on first use, and return it. */
function openView(name, remember = true) {
  const isNew = !built.has(name);
  const view = entry(built, name, VIEWS.get(name));
  if (isNew) byId("views").append(view.element);
  for (const other of built.values()) other.element.hidden = other !== view;
  for (const tab of byId("tabs").children) tab.setAttribute("aria-current", tab.dataset.view === name);
  if (isNew) view.start?.();
  // A notebook's frame has no address of its own.
  if (remember && view !== currentView && window === window.top) history.pushState(null, "", `#${name}`);
  currentView = view;
  return view;
}

function openFromAddress() {
  const name = location.hash.slice(1);
  openView(VIEWS.has(name) ? name : "overview", false);
}

function press(keys, event) {
  if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  keys[event.key]();
}

function switchTheme() {
  const root = document.documentElement;
  const current = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = current === "dark" ? "light" : "dark";
}

let currentBreak = null;

function stepBreak(by) {
  const total = report.breaks.length;
  if (!total) return;
  currentBreak = ((currentBreak ?? (by > 0 ? -1 : 0)) + by + total) % total;
  (currentView.showFinding ? currentView : openView("overview")).showFinding(report.breaks[currentBreak]);
}

const KEYS = {
  "/": () => byId("search").select(),
  "?": () => byId("help").showModal(),
  t: switchTheme,
  n: () => stepBreak(1),
  p: () => stepBreak(-1),
};

[...VIEWS.keys()].forEach((name, index) => {
  KEYS[index + 1] = () => openView(name);
  byId("tabs").append(h("button", { "data-view": name, onclick: () => openView(name) }, name[0].toUpperCase() + name.slice(1)));
});
byId("theme").addEventListener("click", switchTheme);
byId("ask").addEventListener("click", KEYS["?"]);
document.addEventListener("keydown", (event) => {
  if (!event.target.closest("input, select, dialog")) press({ ...KEYS, ...currentView.keys }, event);
});
window.addEventListener("popstate", openFromAddress);
startSearch();
openFromAddress();
