// Colours Python, and C++ well enough. It runs in the page, so that only the text on display costs time.

const KEYWORDS =
  "and as assert async await break class continue def del elif else except finally for from global if import in is " +
  "lambda nonlocal not or pass raise return try while with yield";
const CPP_KEYWORDS = "auto bool const constexpr double else extern float for if int int64_t long return static static_cast template void while";
const tokenPattern = (comment, keywords) => new RegExp(
  [
    comment,
    /(?<string>(?:\b[rbfu]{1,2})?(?:"""[^]*?"""|'''[^]*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'))/,
    new RegExp(`(?<keyword>\\b(?:${keywords.replaceAll(" ", "|")})\\b|^[ \\t]*@[\\w.]+)`),
    /(?<constant>\b(?:True|False|None|\d[\d_]*\.?\d*(?:e[-+]?\d+)?)\b)/,
    /(?<call>\b[A-Za-z_]\w*(?=\())/,
  ].map((pattern) => pattern.source).join("|"),
  "gm",
);
const [PYTHON, CPP] = [tokenPattern(/(?<comment>#.*)/, KEYWORDS), tokenPattern(/(?<comment>#.*|\/\/.*)/, CPP_KEYWORDS)];

/** For each line of the text, its [kind, text] pieces. */
function tokenize(text, pattern = PYTHON) {
  const lines = [[]];
  const add = (kind, piece) =>
    piece.split("\n").forEach((part, index) => {
      if (index) lines.push([]);
      if (part) lines.at(-1).push([kind, part]);
    });
  let end = 0;
  for (const match of text.matchAll(pattern)) {
    add("", text.slice(end, match.index));
    add(Object.keys(match.groups).find((kind) => match.groups[kind] !== undefined), match[0]);
    end = match.index + match[0].length;
  }
  add("", text.slice(end));
  return lines;
}

/** Draw a line's pieces, marking the characters in `span` and leaving out the first `skip`. */
function paint(pieces, span = null, skip = 0) {
  const slice = (from, to) => {
    let end = 0;
    return pieces.map(([kind, text]) => {
      const start = end;
      end += text.length;
      const part = text.slice(Math.max(0, from - start, skip - start), Math.max(0, to - start));
      return part && kind ? h(`span.${kind}`, part) : part;
    });
  };
  return span ? [slice(0, span[0]), h("mark", slice(...span)), slice(span[1], Infinity)] : slice(0, Infinity);
}

const painted = (line) => paint(tokenize(line.replaceAll("\n", " "))[0]);

/** The characters that a frame spans of the line with this number, or null. Its columns count UTF-8 bytes. */
function spanOf(frame, text, line) {
  const last = frame.end_line ?? frame.line;
  if (line < frame.line || line > last) return null;
  const position = (column) => new TextDecoder().decode(new TextEncoder().encode(text).slice(0, column)).length;
  const start = frame.column && line === frame.line ? position(frame.column) : text.length - text.trimStart().length;
  return [start, frame.end_column && line === last ? position(frame.end_column) : text.length];
}
