// The panel: one device's score, one round or one block, with the evidence that the chain holds.

const PARTS_OF_A_WHOLE = new Set(["score", "weight", "scale", "compute_share", "bandwidth_share"]);
const MOST_EVENTS = 50;

const figure = (name, value) => (PARTS_OF_A_WHOLE.has(name) ? percent : name === "samples" ? whole : number)(value);
const label = (name) => view.glossary[name]?.[0] ?? worded(name);
const explained = (name, value, title = label(name), more = "") => [title, figure(name, value), (view.glossary[name]?.[1] ?? "") + more];

// Without its `detail`, the panel has the figures that the page holds anyway.
function inspection(row, detail, device, height) {
  const blocks = (detail?.blocks ?? []).filter((block) => !height || block.height === height);
  const title = height ? `Block ${height}` : device < 0 ? `Round ${row.round}` : `${view.devices[device].device} in round ${row.round}`;
  const step = (text, round) => rows[round - 1] && link(evidence(round, place().device), text);
  return [
    element("h2", null, title, element("button", { id: "close", onclick: closeInspector }, "Close")),
    element("div", { className: "links" }, step("Earlier round", row.round - 1), step("Later round", row.round + 1),
      device >= 0 && link({ ...NOTHING_OPEN, page: "members", member: view.devices[device].device }, "Its whole history"),
      (height || device >= 0) && link(evidence(row.round), `All of round ${row.round}`)),
    !detail && element("p", { className: "note" }, "The rest of this round's evidence is not on this page. `fedquorum serve` on the run's folder shows it."),
    !height && (device < 0 ? roundFacts(row) : deviceFacts(row, detail, device)),
    blocks.map((block) => blockFacts(block, Boolean(height))),
  ];
}

function roundFacts({ figures, incidents }) {
  const timed = view.parts.filter(({ key }) => figures[`${key}_seconds`]);
  return facts([
    ["Updates", `${figures.updates} sealed, ${figures.selected} used`],
    ["Model", code(figures.model_hash)],
    ["Wall time", seconds(figures.wall_seconds)],
    ...timed.map(({ key, label, meaning }) => [label, seconds(figures[`${key}_seconds`]), meaning]),
    figures.waited_for && ["Last update from", figures.waited_for],
    figures.timed_by && ["Timed by", figures.timed_by],
    ...incidents.map(({ kind, text }) => [worded(kind), text]),
  ]);
}

function deviceFacts(row, detail, device) {
  const outcome = detail?.outcomes[device];
  const { parts, criteria_weights: weights } = view.rules;
  const value = (name) => row.devices[name]?.[device];
  if (value("weight") == null) return element("p", { className: "note" }, "It was no member in this round.");
  const summary = [
    outcome && element("div", { className: "note" }, element("b", null, `${worded(outcome.standing)}. `), [outcome.reason, ...outcome.sentences].join(" ")),
    facts([
      explained("score", value("score"), "Score", ` Ranking: ${parts.ranking}.`),
      explained("shapley", value("shapley"), "Shapley value", ` Valuation: ${parts.valuation}.`),
      explained("weight", value("weight"), "Weight", ` Selection: ${parts.selection}. Weighting: ${parts.weighting}.`),
      outcome && outcome.scale !== 1 && explained("scale", outcome.scale, "Clipping", ` Rule: ${parts.clipping}.`),
      explained("compute_share", value("compute_share"), "Next compute share", ` Allocation: ${parts.allocation}.`),
      explained("bandwidth_share", value("bandwidth_share"), "Next bandwidth share"),
      view.privacy ? explained("epsilon", value("epsilon")) : outcome?.update && explained("reported_loss", outcome.reported_loss),
    ]),
  ];
  if (!outcome?.update) return summary;
  const attested = Object.entries(outcome.attested);
  const byValidator = ["Median", ...detail.attesters].map((title, at) => ({ title, value: ([, values]) => values[at], show: number }));
  return [
    summary,
    heading("What the score was made from", "Four criteria, of which more is better."),
    facts(Object.entries(outcome.criteria).map(([name, each], at) => explained(name, each, label(name), ` Its importance is ${weights[at]}.`))),
    heading("What the validators measured", attested.length
      ? "Each signs its own figures for this update. The lower median counts."
      : "This strategy asks them to measure nothing."),
    facts([...attested.map(([name, values]) => explained(name, values[0])), ["Update", code(outcome.update)]]),
    attested.length && element("details", null, element("summary", null, "Each validator's figures"),
      plainTable([{ title: "Figure", text: true, value: ([name]) => label(name) }, ...byValidator], attested)),
  ];
}

function blockFacts(block, isAlone) {
  const proof = [
    facts([["Parent digest", code(block.parent)], ["State root", code(block.state_root)]]),
    heading("Signatures", "Each validator's key, and its vote to commit this block."),
    facts(block.votes.map(([name, address, signature]) => [name, code(address), code(signature)])),
    Object.entries(block.events).map(([name, [fields, ...emitted]]) => [
      heading(`Event ${name}`, `As stored: fractions are out of 1,000,000,000.${emitted.length > MOST_EVENTS ? ` The first ${MOST_EVENTS} of ${emitted.length}.` : ""}`),
      plainTable(fields.map((title, at) => ({ title, value: (each) => each[at] })), emitted.slice(0, MOST_EVENTS)),
    ]),
  ];
  return [
    heading(isAlone ? "What it is" : `Block ${block.height}`, block.purpose),
    facts([
      ["Proposer", block.leader, block.view ? `It committed after ${block.replaced.join(", ")} had failed to lead.` : ""],
      ["Signed by", block.signers.join(", ")],
      ["Signed digest", code(block.digest)],
      ["Ethereum hash", code(`0x${block.evm_hash}`)],
    ]),
    isAlone ? proof : link({ block: block.height, device: null }, "Its signatures and events"),
  ];
}
