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

const link = (change, ...children) => element("a", { href: addressWith(change) }, children);

// Each is a name, a value and perhaps what it means.
const facts = (entries) =>
  element("dl", null, entries.filter(Boolean).map(([name, value, meaning]) => [
    element("dt", null, name),
    element("dd", null, element("span", null, value), meaning && element("p", null, meaning)),
  ]));

const tiles = (entries) =>
  entries.filter(Boolean).map(({ label, value, note }) =>
    element("div", { className: "card" }, element("h3", null, label), element("strong", null, value), element("p", null, note)));

// Like `fill`, but the reader keeps the focus and what they have unfolded.
function refill(parent, ...children) {
  const all = (selector) => [...parent.querySelectorAll(selector)];
  const controls = "a, button, input, summary, [tabindex]";
  const focused = all(controls).indexOf(document.activeElement);
  const unfolded = all("details").map((each) => each.open);
  const offsets = all(".scroll").map((each) => each.scrollLeft);
  fill(parent, ...children);
  all("details").forEach((each, place) => (each.open = unfolded[place] ?? false));
  all(".scroll").forEach((each, place) => (each.scrollLeft = offsets[place] ?? 0));
  all(controls)[focused]?.focus({ preventScroll: true });
}

// Parts of a whole are percentages. All else has three digits, however small it is.
const orDash = (format) => (value) => (value == null ? "–" : format(value));
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, signDisplay: "negative" });
const number = orDash((value) =>
  value && Math.abs(value) < 1e-4 ? value.toExponential(1) : Math.abs(value) < 1000 ? THREE_DIGITS.format(value) : whole(Math.round(value)));
const percent = orDash((value) => `${value > 0 && value < 0.001 ? number(100 * value) : (100 * value).toFixed(value > 0 && value < 0.1 ? 2 : 1)}%`);
const whole = orDash((value) => value.toLocaleString("en"));
const seconds = orDash((value) =>
  value > 0 && value < 0.1 ? `${number(1000 * value)} ms` : `${value.toFixed(2)} s`);
const worded = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
const shortHash = (hash) => code(`${hash.slice(0, 12)}…`);

// What the reader looks at lies in the address, so that it can be sent, and Back works.
const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const addressWith = (change) =>
  `#${new URLSearchParams(Object.entries({ ...place(), ...change }).filter(([, value]) => value != null && value !== ""))}`;
const go = (change) => (location.hash = addressWith(change));
const NOTHING_OPEN = { member: null, round: null, device: null, block: null, find: null };
const evidence = (round, device = null) => ({ round, device, block: null });
