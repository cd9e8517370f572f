// The page's state. A report holds its figures; the explorer asks its server for what has changed.

const POLL_MILLISECONDS = 1000;
const MOST_INCIDENTS = 500;
const isReport = byId("figures") !== null;
const packedDetails = isReport ? JSON.parse(byId("details").textContent) : null;

let view = null;
let rows = [];
// Without a round of its own, the page follows the latest.
const chosen = { round: null, device: null, isInspecting: false };
const chosenRound = () => Math.min(chosen.round ?? Infinity, rows.length);
let shownRound = "";

async function get(address) {
  const response = await fetch(address);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function loadDetail(round) {
  if (!isReport) return get(`rounds/${round}`);
  const bytes = Uint8Array.from(atob(packedDetails[round - 1]), (sign) => sign.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

function setStatus(text, className) {
  Object.assign(byId("status"), { textContent: text, className });
}

function showHeader() {
  document.title = `${view.title} · fedquorum`;
  fill(byId("title"), view.title);
  fill(byId("subtitle"), view.subtitle, " · genesis ", code(view.genesis));
  fill(byId("headlines"), view.headlines.map(({ label, value, note }) =>
    element("div", { className: "card" }, element("h3", null, label), element("strong", null, value), element("p", null, note))));
  fill(byId("notes"), view.notes.map((note) => element("p", null, note)));
}

function showBreakdown() {
  const parts = view.parts.filter((part) => part.share);
  byId("breakdown").hidden = !parts.length;
  fill(byId("breakdown"),
    element("div", { className: "breakdown" }, parts.map(({ label, share, colour }) =>
      element("div", { title: label, style: { flex: 1000 * share, background: colour } }))),
    element("div", { className: "parts" }, parts.map(({ label, meaning, share, total, colour }) =>
      element("div", { style: { borderColor: colour } }, element("h3", null, label),
        element("b", null, percent(share)), element("span", null, ` · ${total}`), element("p", null, meaning)))));
}

function showSites() {
  const names = Object.keys(view.devices[0]).filter((key) => key.startsWith("site_")).map((key) => key.slice(5));
  const tested = view.devices.filter((each) => each.site_round);
  const formats = { round: whole, samples: whole, accuracy: percent, precision: percent, recall: percent };
  const titles = { auc: "AUC", iou: "IoU", r2: "R²" };
  byId("sites").hidden = !tested.length;
  refill(byId("sites"),
    heading("The model at each site", "On data held out of the site's own. Where one source was split, on test data in the site's mix of labels."),
    table(["Site ", ...names.map((name) => titles[name] ?? worded(name))], tested.map((each) => ({
      cells: [each.device, ...names.map((name) => (formats[name] ?? decimal)(each[`site_${name}`]))],
    }))));
}

function showTables() {
  const titles = ["Device ", "Role ", "Samples", "Selected", "Missed rounds", "Mean score", "Contribution", "Shapley total", "Last loss"];
  refill(byId("device-totals"),
    heading("Each device over the run", "A contribution is its part of all the weight that was given. Sample counts and training losses are as the devices report them."),
    table(titles, view.devices.map((each, device) => ({
      cells: [each.device, each.validator ? "validator" : "device", whole(each.samples), percent(each.selection_rate),
        each.missed_rounds, decimal(each.mean_score), percent(each.contribution), decimal(each.shapley_total), decimal(each.last_loss)],
      open: () => inspect(rows.length, device),
    }))));
  const incidents = rows.flatMap(({ round, incidents }) =>
    incidents.map(({ kind, text }) => ({ cells: [round, kind, text], open: () => inspect(round, null) })));
  const shown = incidents.length > MOST_INCIDENTS ? `The last ${MOST_INCIDENTS} of ${incidents.length}. ` : "";
  refill(byId("incidents"),
    heading("Incidents", incidents.length
      ? `${shown}View changes, refused blocks, rejected and missing updates, double signing, silence and restarts.`
      : "None: no view change, refused block, rejected or missing update, double signing, silence or restart."),
    incidents.length && table(["Round ", "Kind ", "What happened "], incidents.slice(-MOST_INCIDENTS)));
}

// Only charts near the screen are drawn, so a long run costs little to open and to follow.
const outdated = new Map();
const near = new Set();
const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) near[isIntersecting ? "add" : "delete"](target);
  drawOutdated(near);
}, { rootMargin: "600px" });
const resizer = new ResizeObserver((entries) => {
  for (const { target } of entries) if (target.offsetParent && target.lastChild?.layout) Plotly.Plots.resize(target.lastChild);
});

function drawOutdated(figures) {
  for (const figure of figures) {
    if (outdated.has(figure)) drawChart(figure, outdated.get(figure), rows, view, inspect);
    outdated.delete(figure);
  }
}

function showCharts() {
  for (const grid of document.querySelectorAll(".charts")) {
    const figures = view.charts.filter((chart) => chart.section === grid.parentElement.id).map((chart) => {
      const id = `chart-${chart.key}`;
      const figure = byId(id) ?? element("figure", { id, className: "card" });
      outdated.set(figure, chart);
      watcher.observe(figure);
      resizer.observe(figure);
      return figure;
    });
    const isSame = figures.length === grid.children.length && figures.every((each) => each.parentElement);
    if (!isSame) fill(grid, figures);
  }
  byId("quality").hidden ||= !view.charts.some((chart) => chart.section === "quality");
  drawOutdated(near);
}

async function showRound() {
  const round = chosenRound();
  const row = rows[round - 1];
  const wanted = JSON.stringify([chosen, round, row?.version]);
  if (!row || wanted === shownRound) return;
  shownRound = wanted;
  const detail = await loadDetail(round).catch((error) => {
    shownRound = "";
    setStatus(`Cannot read round ${round}: ${error.message}`, "lost");
  });
  if (wanted !== shownRound) return;
  if (document.activeElement !== byId("round")) byId("round").value = round;
  refill(byId("outcomes"), outcomeTable(view, row, detail, chosen.device, inspect));
  refill(byId("inspector"), inspection(view, row, detail, chosen.device, closeInspector));
  byId("inspector").hidden = !chosen.isInspecting;
  byId("timeline").hidden = !detail.timeline.bars.length;
  if (detail.timeline.bars.length) drawTimeline(byId("timeline"), detail.timeline, view.parts);
}

function choose(change) {
  Object.assign(chosen, change);
  showRound();
}

const goTo = (round) => choose({ round: Math.min(Math.max(Math.round(round) || 1, 1), rows.length) });
const inspect = (round, device) => choose({ round, device, isInspecting: true });
const closeInspector = () => choose({ device: null, isInspecting: false });

function take(news) {
  if (news.is_whole) {
    rows = [];
    shownRound = "";
  }
  for (const row of news.rounds) rows[row.round - 1] = row;
  view = news.view;
  for (const section of document.querySelectorAll("section")) section.hidden = !rows.length;
  showHeader();
  showBreakdown();
  showSites();
  showTables();
  showCharts();
  showRound();
}

async function poll(since) {
  try {
    const news = await get(`figures?since=${since}`);
    if (news.view) take(news);
    since = news.version;
    setStatus(view.progress, view.is_complete ? "" : "live");
  } catch (error) {
    setStatus(error instanceof TypeError ? "The server has stopped" : error.message, "lost");
  }
  setTimeout(poll, POLL_MILLISECONDS, since);
}

byId("previous").onclick = () => goTo(chosenRound() - 1);
byId("next").onclick = () => goTo(chosenRound() + 1);
byId("round").onchange = (event) => goTo(event.target.valueAsNumber);
byId("latest").onclick = () => choose({ round: null });
byId("blocks").onclick = () => inspect(chosenRound(), null);
addEventListener("keydown", (event) => event.key === "Escape" && closeInspector());
addEventListener("beforeprint", () => drawOutdated([...outdated.keys()]));
resizer.observe(byId("timeline"));

if (isReport) {
  take(JSON.parse(byId("figures").textContent));
  setStatus(view.progress, "");
} else {
  poll("");
}
