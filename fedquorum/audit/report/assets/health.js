// For the operator: is the network healthy, and where does the time go?

const incidentTable = new Table(byId("incidents"), "incidents");

function showHealth() {
  fill(byId("headlines"), tiles(view.headlines));
  fill(byId("notes"), view.notes.map((note) => element("p", { className: "note" }, note)));
  const parts = view.parts.filter((part) => part.share);
  byId("breakdown").hidden = !parts.length;
  fill(byId("breakdown"),
    element("div", { className: "breakdown" }, parts.map(({ label, share, colour }) =>
      element("div", { title: label, style: { flex: 1000 * share, background: colour } }))),
    element("div", { className: "parts" }, parts.map(({ label, meaning, share, total, colour }) =>
      element("div", { style: { borderColor: colour } }, element("h3", null, label),
        element("b", null, percent(share)), element("span", null, ` · ${total}`), element("p", null, meaning)))));
  const incidents = [...rows, { round: rows.length + 1, incidents: view.unsettled }]
    .flatMap(({ round, incidents }) => incidents.map((each) => ({ round, ...each }))).reverse();
  incidentTable.show(
    heading("Incidents", incidents.length ? "The latest first." : "None: no leader was replaced, no update was missing or rejected, and no node fell silent or lied."),
    [
      { title: "Round", value: (each) => each.round, show: (round) => (rows[round - 1] ? link(evidence(round), String(round)) : String(round)) },
      { title: "Kind", text: true, value: (each) => each.kind },
      { title: "What happened", text: true, value: (each) => each.text },
    ],
    incidents);
  showCharts(view.charts);
}

function showTimeline(detail) {
  byId("timeline").hidden = !detail?.timeline.bars.length;
  if (!byId("timeline").hidden) drawTimeline(byId("timeline"), detail.timeline, view.parts);
}
