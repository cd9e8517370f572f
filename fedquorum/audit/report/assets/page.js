// The page's state. A report holds its figures; the explorer asks its server for what has changed.

const IDLE_MILLISECONDS = 5000;
const isReport = byId("figures") !== null;
let packedDetails = isReport ? JSON.parse(byId("details").textContent) : {};
let view = null;
let rows = [];
let shownPlace = "";
let opener = null;

const causeOf = (error) => (error instanceof TypeError ? "the server has stopped" : error.message);
const indexOf = (name) => view.devices.findIndex((each) => each.device === name);
const closeInspector = () => go({ round: null, device: null, block: null });

async function get(address) {
  const response = await fetch(address);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

let latestDetail = {};
function loadDetail({ round, version }) {
  const key = `${view.genesis} ${round} ${version}`;
  if (latestDetail.key !== key) {
    const bytes = round in packedDetails && Uint8Array.from(atob(packedDetails[round]), (sign) => sign.charCodeAt(0));
    const loading = bytes ? new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json() : get(`rounds/${round}`);
    latestDetail = { key, detail: loading.catch(() => ((latestDetail = {}), null)) };
  }
  return latestDetail.detail;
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
  const inspect = (round, device) => go(evidence(round, view.devices[device]?.device));
  for (const figure of figures) {
    if (!outdated.has(figure) || !figure.offsetParent) continue;
    drawChart(figure, outdated.get(figure), rows, view, inspect);
    outdated.delete(figure);
  }
}

function showCharts(charts) {
  for (const grid of document.querySelectorAll("article:not([hidden]) .charts")) {
    const figures = charts.filter((chart) => chart.section === grid.dataset.section).map((chart) => {
      const id = `chart-${chart.key}`;
      const figure = byId(id) ?? element("figure", { id, className: "card" });
      outdated.set(figure, chart);
      watcher.observe(figure);
      resizer.observe(figure);
      return figure;
    });
    const isSame = figures.length === grid.children.length && figures.every((each) => each.parentElement);
    if (!isSame) fill(grid, figures);
    grid.closest("section").hidden = !figures.length;
  }
  drawOutdated(near);
}

function showPage() {
  const { page, member } = place();
  const device = page === "members" ? indexOf(member) : -1;
  const shown = device >= 0 ? "member" : ["members", "chain"].includes(page) ? page : "health";
  for (const article of document.querySelectorAll("article")) article.hidden = article.id !== shown;
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === `#page=${shown.replace(/^member$/, "members")}` ? "page" : null;
  ({ health: showHealth, members: showMembers, member: showMember, chain: showChain })[shown](device);
  if (shownPlace && shownPlace !== `${shown} ${device}`) scrollTo(0, 0);
  shownPlace = `${shown} ${device}`;
}

// Without a round of its own, the page follows the latest.
async function showRound() {
  const [asked, { round, device, block }] = [location.hash, place()];
  const chosen = rows[Number(round) - 1];
  const [row, panel] = [chosen ?? rows.at(-1), byId("inspector")];
  if (!chosen && !panel.hidden) {
    panel.hidden = true;
    [...document.querySelectorAll("main a")].find((each) => each.offsetParent && opener && each.textContent === opener)?.focus({ preventScroll: true });
  }
  byId("outcomes").hidden = !row;
  if (!row) return showTimeline(null);
  const detail = await loadDetail(row);
  if (asked !== location.hash) return;
  if (!byId("health").hidden) showTimeline(detail);
  if (!byId("chain").hidden) showOutcomes(row, detail);
  if (!chosen) return;
  refill(panel, inspection(row, detail, indexOf(device), row.blocks.find((each) => each.height === Number(block))?.height));
  if (panel.hidden) {
    opener = document.activeElement?.tagName === "A" && document.activeElement.textContent;
    panel.hidden = false;
    byId("close").focus({ preventScroll: true });
  }
}

function show() {
  if (!view) return;
  showPage();
  showRound();
}

function showStatus(problem) {
  const state = problem ? "lost" : view.state;
  Object.assign(byId("status"), { className: state, textContent: problem ? worded(problem) : `${worded(state)}: ${view.progress}` });
}

function take(news) {
  if (news.is_whole) rows = [];
  if (!isReport) packedDetails = {};
  if (news.is_whole && !isReport) [latestDetail, byId("findings").textContent] = [{}, ""];
  for (const row of news.rounds) rows[row.round - 1] = row;
  view = news.view;
  document.title = `${view.title} · fedquorum`;
  fill(byId("title"), view.title);
  fill(byId("subtitle"), view.subtitle, view.privacy && ` · epsilon ${view.privacy.epsilon}`, " · genesis ", code(view.genesis));
  fill(byId("failure"), view.failure && element("p", { className: "note failed" }, element("b", null, "The run failed: "), view.failure));
  showStatus();
  show();
}

// The server of a live run goes once the run has ended, so the page keeps the evidence itself.
async function keepEvidence() {
  for (let round = rows.length; round > 0; round--) {
    if (!(round in packedDetails)) Object.assign(packedDetails, await get(`rounds/through/${round}`));
  }
}

async function follow() {
  for (let since = "", wasRunning = false; ;) {
    try {
      const news = await get(`figures?since=${since}${view?.state === "running" ? "&pause" : ""}`);
      if (news.view) take(news);
      showStatus();
      since = news.version;
      if ((wasRunning ||= view.state === "running") && view.state === "running") continue;
      if (wasRunning) await keepEvidence();
      wasRunning = false;
    } catch (error) {
      if (!(error instanceof TypeError && view && view.state !== "running")) showStatus(causeOf(error));
    }
    await new Promise((resume) => setTimeout(resume, IDLE_MILLISECONDS));
  }
}

addEventListener("hashchange", show);
addEventListener("keydown", (event) => void (event.key === "Escape" && !byId("inspector").hidden && closeInspector()));
addEventListener("beforeprint", () => drawOutdated([...outdated.keys()]));
resizer.observe(byId("timeline"));
if (isReport) take(JSON.parse(byId("figures").textContent));
else follow();
