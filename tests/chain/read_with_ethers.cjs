// Reads a chain with stock ethers and prints what it found. Arguments: ethers' folder, the URL.
const { Contract, JsonRpcProvider, Transaction } = require(process.argv[2]);

async function main() {
  const provider = new JsonRpcProvider(process.argv[3]);
  const { RoundLedger } = await provider.send("fedquorum_contracts", []);
  const ledger = new Contract(RoundLedger.address, RoundLedger.abi, provider);
  // ethers sends these as one batch.
  const [block, events, earlier, refusal] = await Promise.all([
    provider.getBlock("finalized", true),
    ledger.queryFilter(ledger.filters.DeviceSettled(null, 2)),
    ledger.latest_round({ blockTag: 4 }),
    ledger.model_hash(99).catch((error) => error.reason),
  ]);
  const [transaction] = block.prefetchedTransactions;
  const receipt = await provider.getTransactionReceipt(transaction.hash);
  const rebuilt = Transaction.from(transaction);
  console.log(
    JSON.stringify({
      block: block.hash,
      signer: rebuilt.from.toLowerCase(),
      rehashed: rebuilt.hash === receipt.hash,
      logs: receipt.logs.length,
      shapley: events.map((event) => Number(event.args.shapley)),
      earlier: Number(earlier),
      refusal,
    }),
  );
  provider.destroy();
}

main();
