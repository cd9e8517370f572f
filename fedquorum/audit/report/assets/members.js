// For a member: what did I get, why, and did joining help my site?

const memberTable = new Table(byId("member-list"), "members");
const siteTable = new Table(byId("sites"), "sites");
const historyTable = new Table(byId("history"), "rounds");
const SITE_RATES = new Set(["accuracy", "precision", "recall"]);
const SITE_TITLES = { auc: "AUC", iou: "IoU", r2: "R²", f1: "F1" };

const roleOf = ({ first_round: first, last_round: last, validator }) =>
  !first ? "yet to join" : last ? `left after round ${last}` : (validator ? "validator" : "device") + (first > 1 ? `, from round ${first}` : "");
const column = (title, key, show, hint) => ({ title, value: (each) => each[key], show, hint });
const nameColumn = (title) => ({ title, text: true, value: (each) => each.device, show: (name) => link({ ...NOTHING_OPEN, member: name }, name) });
const siteFigure = (name) => (SITE_RATES.has(name) ? percent : number);

function showMembers() {
  memberTable.show(
    heading("What each member got", "A contribution is its part of all the weight that was given. Choose a name for its history, or a heading to sort by it."),
    [
      nameColumn("Member"), { title: "Role", text: true, value: roleOf },
      column("Contribution", "contribution", percent), column("Mean score", "mean_score", percent, view.glossary.score[1]),
      column("Used", "selection_rate", percent, "In how many of its rounds its update went into the model."),
      column("Missed rounds", "missed_rounds", whole), column("Samples", "samples", whole, "As it declared them."),
      view.privacy && column("Epsilon spent", "epsilon", number, view.glossary.epsilon[1]),
    ],
    view.devices);
  const names = Object.keys(view.devices[0]).filter((key) => key.startsWith("site_")).map((key) => key.slice(5));
  const tested = view.devices.filter((each) => each.site_round);
  byId("sites").hidden = !tested.length;
  siteTable.show(
    heading("The model at each site", "On data held out of the site's own. Where one source was split, on test data in the site's mix of labels."),
    [nameColumn("Site"), ...names.map((name) => column(SITE_TITLES[name] ?? worded(name), `site_${name}`, siteFigure(name)))],
    tested);
  showCharts(view.charts);
}

function showMember(device) {
  const total = view.devices[device];
  const own = rows.filter((row) => row.devices.weight[device] != null);
  const site = view.charts.find((chart) => chart.key === "sites")?.series[0].column;
  const tests = own.filter((row) => row.devices[site]?.[device] != null);
  const atSite = (row) => siteFigure(site.slice(5))(row.devices[site][device]);
  refill(byId("member-title"), total.device, element("small", null, `${roleOf(total)} · ${whole(total.samples)} samples`), link(NOTHING_OPEN, "All members"));
  fill(byId("member-tiles"), tiles([
    { label: "Contribution", value: percent(total.contribution), note: `an equal part is ${percent(1 / view.devices.filter((each) => each.first_round).length)}` },
    { label: "Updates used", value: percent(total.selection_rate), note: `of ${own.length} rounds; ${total.missed_rounds} missed` },
    { label: "Next compute share", value: percent(own.at(-1)?.devices.compute_share[device]), note: "it follows the score" },
    tests.length && { label: `Model at this site: ${site.slice(5)}`, value: atSite(tests.at(-1)), note: tests.length > 1 ? `${atSite(tests[0])} after round ${tests[0].round}` : `after round ${tests[0].round}` },
    view.privacy && { label: "Epsilon spent", value: number(total.epsilon), note: `of ${view.privacy.epsilon}, at delta ${view.privacy.delta}` },
  ]));
  const value = (name, title = label(name)) => ({ title, value: (row) => row.devices[name][device], show: (each) => figure(name, each), hint: view.glossary[name][1] });
  const standing = ({ devices }) => (devices.weight[device] ? "used" : devices.score[device] == null ? "no update" : "left out");
  historyTable.show(
    heading("Round by round", "Choose a round for the reasons and the evidence."),
    [
      { title: "Round", value: (row) => row.round, show: (round) => link(evidence(round, total.device), String(round)) },
      { title: "Update", text: true, value: standing }, value("score"), value("shapley"), value("weight"),
      value("compute_share", "Next compute share"), view.privacy && value("epsilon"),
    ],
    own.reverse());
  const series = view.charts.filter((chart) => ["device-lines", "heat"].includes(chart.form) || (chart.key === "sites" && tests.length > 1));
  showCharts(series.filter((chart) => chart.key !== "bandwidth-share").map((chart) =>
    ({ ...chart, key: `own-${chart.key}`, section: "member", form: "one-device", device })));
}
