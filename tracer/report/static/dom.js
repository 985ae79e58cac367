// Elements and wording. page.py joins these files into one module. Text enters the page only as text nodes.

/** h("a.link", {onclick}, "text", child): a tag with its classes, optional attributes, then children. */
function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const isSvg = ["svg", "path", "title"].includes(tag);
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== null) element.setAttribute(name, value);
  }
  return fill(element, rest);
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child !== null && child !== undefined && child !== false) element.append(child);
  }
  return element;
}

const byId = (id) => document.getElementById(id);
const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);
const number = new Intl.NumberFormat("en-US", { maximumFractionDigits: 2 }).format;
const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const shareOf = (part, whole) => `${((100 * part) / whole).toFixed(part < whole / 10 ? 1 : 0)}%`;
const percent = (part, whole) => `${whole ? (100 * part) / whole : 0}%`;

function duration(seconds) {
  for (const [scale, unit] of [[1, "s"], [1e-3, "ms"], [1e-6, "µs"]]) {
    if (seconds >= scale) return `${(seconds / scale).toFixed(seconds < 10 * scale ? 1 : 0)} ${unit}`;
  }
  return "0 s";
}

/** Text in which `code` stands out. */
const prose = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));

function entry(map, key, create) {
  if (!map.has(key)) map.set(key, create());
  return map.get(key);
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) entry(groups, keyOf(item), () => []).push(item);
  return groups;
}

function card(title, remark, ...body) {
  return h("section.card", h("header", h("h2", title), h("span.remark", remark)), body);
}

const field = (name, ...content) => [h("dt", name), h("dd", content)];
const bar = (part, whole) => h("span.share", h("i", { style: `width: ${percent(part, whole)}` }));

function emptyView(text) {
  const element = h("p.empty", { tabindex: -1 }, prose(text));
  return { element, scroller: element };
}

/** Draw the first items, and a button for the next ones. */
function paged(items, size, draw, from = 0) {
  const left = items.length - from - size;
  const more = () => {
    const next = paged(items, size * 4, draw, from + size);
    button.replaceWith(...next);
    if (!next[0].matches("button, [tabindex]")) next[0].tabIndex = -1;
    next[0].focus({ preventScroll: true });
  };
  const button = h("button.more", { onclick: more }, `Show more (${number(left)} left)`);
  const drawn = items.slice(from, from + size).map((item, index) => draw(item, from + index));
  return left > 0 ? [...drawn, button] : drawn;
}

/** A list of any length, of which only the visible rows exist. */
class Rows {
  static HEIGHT = 22;
  #count = 0;
  #draw = null;
  #drawn = "";

  constructor(label) {
    this.window = h(".window");
    this.extent = h(".extent", this.window);
    this.element = h(".rows", { tabindex: 0, role: "group", "aria-label": label }, this.extent);
    this.element.addEventListener("scroll", () => this.#paint());
    new ResizeObserver(() => this.#paint()).observe(this.element);
  }

  show(count, draw) {
    this.#count = count;
    this.#draw = draw;
    this.extent.style.height = `${count * Rows.HEIGHT}px`;
    this.element.scrollTo(0, 0);
    this.redraw();
  }

  redraw() {
    this.#drawn = "";
    this.#paint();
  }

  reveal(index) {
    const { scrollTop, clientHeight } = this.element;
    const top = index * Rows.HEIGHT;
    if (top < scrollTop || top + 2 * Rows.HEIGHT > scrollTop + clientHeight) this.element.scrollTop = top - clientHeight / 3;
    this.redraw();
  }

  #paint() {
    const first = Math.max(0, Math.floor(this.element.scrollTop / Rows.HEIGHT) - 20);
    const end = Math.min(this.#count, first + Math.ceil(this.element.clientHeight / Rows.HEIGHT) + 40);
    if (this.#drawn === `${first}-${end}`) return;
    this.#drawn = `${first}-${end}`;
    this.window.style.transform = `translateY(${first * Rows.HEIGHT}px)`;
    fill(this.window, Array.from({ length: Math.max(0, end - first) }, (_, offset) => this.#draw(first + offset)));
  }
}
