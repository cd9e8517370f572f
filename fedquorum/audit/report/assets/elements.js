// Building the page. Strings become text nodes, and never markup.

const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const { style, ...others } = properties ?? {};
  const made = Object.assign(document.createElement(tag), others);
  Object.assign(made.style, style);
  return fill(made, ...children);
}

function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return parent;
}

const heading = (title, caption) => [element("h3", null, title), element("p", null, caption)];
const code = (text) => element("code", null, text);

const facts = (pairs) =>
  element("dl", null, pairs.filter(Boolean).map(([name, value]) => [
    element("dt", null, name),
    element("dd", null, value),
  ]));

// A column whose title ends in a space holds text. A row is {cells, marked, open}.
function table(titles, rows) {
  const cell = (tag) => (value, place) =>
    element(tag, { className: titles[place].endsWith(" ") ? "text" : "" }, String(value));
  const row = ({ cells, marked, open }) => {
    // A handler that returns false cancels the key, which would trap Tab.
    const onkeydown = (event) => void (event.key === "Enter" && open());
    const actions = open && { tabIndex: 0, onclick: open, onkeydown };
    return element("tr", { className: marked ? "marked" : "", ...actions }, cells.map(cell("td")));
  };
  const head = element("thead", null, element("tr", null, titles.map(cell("th"))));
  const body = element("tbody", null, rows.map(row));
  return element("div", { className: "scroll" }, element("table", null, head, body));
}

// Like `fill`, but the reader keeps their place in a table and what they have unfolded.
function refill(parent, ...children) {
  const all = (selector) => [...parent.querySelectorAll(selector)];
  const tops = all(".scroll").map((each) => each.scrollTop);
  const unfolded = all("details").map((each) => each.open);
  fill(parent, ...children);
  all(".scroll").forEach((each, place) => (each.scrollTop = tops[place] ?? 0));
  all("details").forEach((each, place) => (each.open = unfolded[place] ?? false));
}

const orDash = (format) => (value) => (value == null ? "–" : format(value));
const decimal = orDash((value) => value.toFixed(4));
const exact = orDash(String);
const percent = orDash((value) => `${(100 * value).toFixed(value > 0 && value < 0.1 ? 2 : 1)}%`);
const whole = orDash((value) => value.toLocaleString("en"));
const seconds = orDash((value) =>
  value > 0 && value < 1 ? `${(1000 * value).toPrecision(3)} ms` : `${value.toFixed(2)} s`);
const worded = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
