// Where the reader is, kept in the address so that reload, Back and a pasted link lead there: #source?file=a.py&line=3

/** A notebook's frame has no address and no storage of its own. */
const hasAddress = location.protocol !== "about:";

function readAddress() {
  const [view, query] = location.hash.slice(1).split(/\?(.*)/s);
  return { ...Object.fromEntries(new URLSearchParams(query)), view };
}

/** With `replace`, Back skips the place that the reader is leaving. */
function writeAddress({ view, ...rest }, replace) {
  const query = new URLSearchParams(Object.entries(rest).filter(([, value]) => (value ?? "") !== "")).toString();
  const address = `#${view}${query && "?"}${query}`;
  if (hasAddress && address !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", address);
}

/** Reads a setting, after storing `value` if one is given. A browser may refuse a page its storage. */
function kept(name, value) {
  try {
    if (value) localStorage.setItem(`tracer.${name}`, value);
    return localStorage.getItem(`tracer.${name}`);
  } catch {
    return value;
  }
}
