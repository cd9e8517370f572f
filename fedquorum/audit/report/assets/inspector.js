// One round: what it decided about each device, and the blocks and signatures that hold it.

function outcomeTable(view, row, detail, chosen, onSelect) {
  const { score, shapley, weight, compute_share, bandwidth_share } = row.devices;
  const titles = ["Device ", "Score", "Shapley value", "Weight", "Next compute share", "Next bandwidth share", "Outcome "];
  const rows = view.devices.map(({ device: name }, device) => ({
    cells: [name, decimal(score[device]), decimal(shapley[device]), percent(weight[device]),
      percent(compute_share[device]), percent(bandwidth_share[device]), detail.outcomes[device].verdict],
    marked: device === chosen,
    open: () => onSelect(row.round, device),
  }));
  return [heading(`What round ${row.round} decided`, "Click a device for the evidence."), table(titles, rows)];
}

function inspection(view, row, detail, device, onClose) {
  const title = device === null ? `Round ${row.round}` : `${view.devices[device].device} in round ${row.round}`;
  return [
    element("h2", null, title, element("button", { onclick: onClose }, "Close")),
    device === null ? roundFacts(view, row) : deviceFacts(row, detail, device),
    detail.blocks.map((block) => blockFacts(block, view)),
  ];
}

function roundFacts({ parts }, { figures }) {
  const timed = parts.filter(({ key }) => figures[`${key}_seconds`]);
  return facts([
    ["Updates", `${figures.updates} sealed, ${figures.selected} selected`],
    ["Model", code(figures.model_hash)],
    ["Wall time", seconds(figures.wall_seconds)],
    ...timed.map(({ key, label }) => [label, seconds(figures[`${key}_seconds`])]),
    figures.waited_for && ["Last update from", figures.waited_for],
    figures.timed_by && ["Timed by", figures.timed_by],
  ]);
}

function deviceFacts(row, detail, device) {
  const outcome = detail.outcomes[device];
  const value = (column) => exact(row.devices[column][device]);
  const summary = facts([
    ["Outcome", outcome.verdict],
    ["Score", value("score")],
    ["Shapley value", value("shapley")],
    ["Weight", value("weight")],
    outcome.scale !== 1 && ["Clipped to", `${percent(outcome.scale)} of its change`],
    ["Next compute share", value("compute_share")],
    ["Next bandwidth share", value("bandwidth_share")],
  ]);
  if (!outcome.update) return summary;
  const attested = Object.entries(outcome.attested);
  const rows = ["Median", ...detail.attesters].map((who, place) => ({
    cells: [who, ...attested.map(([, values]) => decimal(values[place]))],
    marked: place === 0,
  }));
  return [
    summary,
    element("h3", null, "What the score was made from"),
    facts([...Object.entries(outcome.criteria).map(([key, each]) => [worded(key), exact(each)]), ["Update", code(outcome.update)]]),
    heading("Attestations", attested.length
      ? "Each validator's signed measurements of this update. The lower median counts."
      : "This strategy asks validators to measure nothing."),
    attested.length && table(["Validator ", ...attested.map(([figure]) => worded(figure))], rows),
  ];
}

function blockFacts(block, view) {
  const signatures = block.votes.map(({ member, signature }) => [
    view.devices[member].device,
    [code(view.devices[member].address), element("p", null, code(signature))],
  ]);
  return [
    heading(`Block ${block.height}`, block.purpose),
    facts([
      ["Proposer", block.leader],
      ["View changes", String(block.view)],
      ["Signed by", block.signers.join(", ")],
      ["Ethereum hash", code(`0x${block.evm_hash}`)],
      ["Signed digest", code(block.digest)],
    ]),
    element("details", null, element("summary", null, "Parent, state root, addresses and signatures"),
      facts([["Parent digest", code(block.parent)], ["State root", code(block.state_root)], ...signatures])),
  ];
}
