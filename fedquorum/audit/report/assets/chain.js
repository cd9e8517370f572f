// For the auditor: who signed what, and does it verify?

const blockTable = new Table(byId("blocks"), "blocks");
const changeTable = new Table(byId("changes"), "changes");
const outcomeTable = new Table(byId("outcomes"), "devices");
const LEAST_DIGITS = 8;

const blockLink = (height) => link({ round: Math.ceil(height / 2), block: height, device: null }, String(height));

// By number, or by the beginning of a hash.
function lookUp(text) {
  const wanted = text.trim().toLowerCase().replace(/^0x/, "");
  const begins = (hash) => wanted.length >= LEAST_DIGITS && hash.startsWith(wanted);
  for (const { round, blocks, figures } of rows) {
    const block = blocks.find((each) => String(each.height) === wanted || begins(each.digest) || begins(each.evm_hash))
      ?? (begins(figures.model_hash) && blocks[1]);
    if (block) return { round, block: block.height, device: null, find: null };
  }
  return { ...NOTHING_OPEN, find: text };
}

function showChain() {
  const { find } = place();
  fill(byId("not-found"), find && `No settled block has the number or hash ${find}, and no committed model. A hash needs its first ${LEAST_DIGITS} digits at least.`);
  fill(byId("audit-command"), `fedquorum audit FOLDER --genesis ${view.genesis}`);
  byId("run-audit").hidden = isReport;
  blockTable.show(
    heading("Blocks", "A round has two: one seals its updates, and one settles their scores and the new model."),
    [
      { title: "Block", value: (each) => each.height, show: blockLink },
      { title: "Step", text: true, value: (each) => `${each.height % 2 ? "seals" : "settles"} round ${each.round}` },
      { title: "Proposer", text: true, value: (each) => each.leader },
      { title: "Signed by", text: true, value: (each) => each.signers.join(", ") },
      { title: "Digest", text: true, value: (each) => each.digest, show: shortHash },
      { title: "New model", text: true, value: (each) => each.model, show: (hash) => hash && shortHash(hash) },
    ],
    rows.flatMap(({ round, blocks, figures }) => blocks.map((block, settles) => ({ ...block, round, model: settles ? figures.model_hash : "" }))).reverse());
  changeTable.show(
    heading("Changes of the members", view.changes.length ? "Each was approved in the block that is named." : "None: the members are those of the genesis."),
    [
      { title: "From round", value: ([round]) => round }, { title: "Block", value: ([, height]) => height, show: blockLink },
      { title: "Change", text: true, value: ([, , text]) => text },
    ],
    view.changes);
}

function showOutcomes(row, detail) {
  const value = (name, title = label(name)) => ({ title, value: ({ device }) => row.devices[name][device], show: (each) => figure(name, each) });
  const outcome = ({ device }) => (detail ? `${worded(detail.outcomes[device].standing)}. ${detail.outcomes[device].reason}` : "");
  outcomeTable.show(
    heading(`What round ${row.round} decided`, "Choose a device for the evidence."),
    [
      { title: "Device", text: true, value: (each) => each.name, show: (name) => link(evidence(row.round, name), name) },
      value("score"), value("shapley"), value("weight"), value("compute_share", "Next compute share"), { title: "Outcome", text: true, value: outcome },
    ],
    view.devices.map(({ device: name }, device) => ({ name, device, marked: name === place().device }))
      .filter(({ device }) => row.devices.weight[device] != null));
}

async function runAudit() {
  fill(byId("findings"), element("p", null, "Replaying every block, and rebuilding every model…"));
  const list = (title, lines) => lines.length && [element("h3", null, title), element("ul", null, lines.map((line) => element("li", null, line)))];
  try {
    const { verdict, rounds, planned_rounds: planned, fault, checked, unchecked, notes, offences } = await get("audit");
    const text = fault ? `in round ${fault.round ?? 0}, ${fault.field}: ${fault.message}` : `no fault in ${rounds} of ${planned} rounds.`;
    fill(byId("findings"), element("p", { className: fault || verdict === "truncated" ? "note failed" : "note" }, element("b", null, `${worded(verdict)}: `), text),
      list("Checked", checked), list("Not checked", unchecked), list("Notes", notes),
      list("Proven by signatures", offences.map(({ member, kind, round }) => `${member} signed two conflicting ${kind} messages in round ${round}.`)));
  } catch (error) {
    fill(byId("findings"), element("p", { className: "note failed" }, `The audit did not run: ${causeOf(error)}`));
  }
}

byId("run-audit").onclick = runAudit;
byId("look-up").onsubmit = (event) => {
  event.preventDefault();
  go(lookUp(byId("wanted").value));
};
