// Colours Python. It runs in the page, so that only the text on display costs time.

const KEYWORDS =
  "and as assert async await break class continue def del elif else except finally for from global if import in is " +
  "lambda nonlocal not or pass raise return try while with yield";
const TOKEN = new RegExp(
  [
    /(?<comment>#.*)/,
    /(?<string>(?:\b[rbfu]{1,2})?(?:"""[^]*?"""|'''[^]*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'))/,
    new RegExp(`(?<keyword>\\b(?:${KEYWORDS.replaceAll(" ", "|")})\\b|^[ \\t]*@[\\w.]+)`),
    /(?<constant>\b(?:True|False|None|\d[\d_]*\.?\d*(?:e[-+]?\d+)?)\b)/,
    /(?<call>\b[A-Za-z_]\w*(?=\())/,
  ].map((pattern) => pattern.source).join("|"),
  "gm",
);

/** For each line of the text, its [kind, text] pieces. */
function tokenize(text) {
  const lines = [[]];
  const add = (kind, piece) =>
    piece.split("\n").forEach((part, index) => {
      if (index) lines.push([]);
      if (part) lines.at(-1).push([kind, part]);
    });
  let end = 0;
  for (const match of text.matchAll(TOKEN)) {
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

/** The characters of its first line that a frame spans. Its columns count UTF-8 bytes. */
function spanOf(frame, line) {
  const bytes = new TextEncoder().encode(line);
  const position = (column) => new TextDecoder().decode(bytes.slice(0, column)).length;
  const oneLine = (frame.end_line ?? frame.line) === frame.line;
  const start = frame.column ? position(frame.column) : line.length - line.trimStart().length;
  return [start, frame.end_column && oneLine ? position(frame.end_column) : line.length];
}
