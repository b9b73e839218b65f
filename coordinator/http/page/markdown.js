// The Markdown that models write, as nodes. HTML in it stays text, and an image becomes a link,
// since loading it would tell its host what the model wrote.

import { element } from "./dom.js";

const MAX_DEPTH = 16;
// Spans are bounded, so that no text takes quadratic time.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`{1,3})(?<code>[^`].{0,1000}?)\k<ticks>/,
    /\*\*(?<strong>\S.{0,1000}?)\*\*(?!\*)/,
    /~~(?<del>\S.{0,1000}?)~~/,
    /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_](?:.{0,1000}?\S)??)\k<mark>(?![\w*])/,
    /!?\[(?<label>[^\]\n]{0,300})\]\((?<href>https?:\/\/[^\s)]{1,2000})\)/,
  ]
    .map((part) => part.source)
    .join("|"),
  "g",
);
const FENCE = /^\s*(`{3,}|~{3,})[^`]*$/;
const HEADING = /^(#{1,6}) +(.*)/;
const RULE = /^\s*(-{3,}|\*{3,}|_{3,})\s*$/;
const ITEM = /^ {0,3}(?:[-*+]|(\d{1,9})[.)]) +/;
const QUOTE = /^ {0,3}> ?/;
const TABLE_RULE = /^(?=.*-)(?=.*\|)[-|: ]+$/;

function spans(text, depth = 0) {
  if (depth > MAX_DEPTH) return [text];
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(SPAN)) {
    const { escaped, code, label, href } = match.groups;
    const style = ["strong", "del", "em"].find((tag) => match.groups[tag]);
    nodes.push(text.slice(end, match.index));
    if (style) nodes.push(element(style, {}, ...spans(match.groups[style], depth + 1)));
    else if (href) nodes.push(element("a", { href, title: href, target: "_blank", rel: "noreferrer" }, label || href));
    else nodes.push(escaped ?? element("code", {}, code));
    end = match.index + match[0].length;
  }
  return [...nodes, text.slice(end)];
}

function row(line, tag) {
  const cells = line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
  return element("tr", {}, ...cells.map((cell) => element(tag, {}, ...spans(cell.trim()))));
}

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return [lines.join("\n")];
  let next = 0;
  const takeWhile = (fits) => {
    const first = next;
    while (next < lines.length && fits(lines[next])) next++;
    return lines.slice(first, next);
  };
  const isTable = () => lines[next].includes("|") && TABLE_RULE.test(lines[next + 1] ?? "");
  const isProse = (line) => line.trim() && !isTable() && ![FENCE, HEADING, RULE, ITEM, QUOTE].some((kind) => kind.test(line));

  const list = (start) => {
    const node = start ? element("ol", { start }) : element("ul");
    for (let item; (item = ITEM.exec(lines[next] ?? "")) && !item[1] === !start; ) {
      const first = lines[next++].slice(item[0].length);
      const indent = new RegExp(`^ {0,${item[0].length}}`);
      const rest = takeWhile((line) => !line.trim() || line.startsWith("  ")).map((line) => line.replace(indent, ""));
      node.append(element("li", {}, ...blocks([first, ...rest], depth + 1)));
    }
    return node;
  };

  const block = (line) => {
    let match;
    if ((match = FENCE.exec(line))) {
      next++;
      const code = takeWhile((other) => !other.trim().startsWith(match[1]));
      next++;
      return element("pre", {}, element("code", {}, code.join("\n")));
    }
    if ((match = HEADING.exec(line))) {
      next++;
      return element(`h${match[1].length}`, {}, ...spans(match[2]));
    }
    if (RULE.test(line)) {
      next++;
      return element("hr");
    }
    if ((match = ITEM.exec(line))) return list(match[1]);
    if (QUOTE.test(line)) {
      const quoted = takeWhile((other) => QUOTE.test(other)).map((other) => other.replace(QUOTE, ""));
      return element("blockquote", {}, ...blocks(quoted, depth + 1));
    }
    if (isTable()) {
      next += 2;
      const rows = takeWhile((other) => other.includes("|")).map((other) => row(other, "td"));
      return element("table", {}, row(line, "th"), ...rows);
    }
    return element("p", {}, ...spans(takeWhile(isProse).join("\n")));
  };

  const nodes = [];
  for (takeWhile((line) => !line.trim()); next < lines.length; takeWhile((line) => !line.trim())) {
    nodes.push(block(lines[next]));
  }
  return nodes;
}

export const markdown = (text) => blocks(text.split(/\r?\n/), 0);
