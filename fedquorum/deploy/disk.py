"""How much disk a run takes."""

from fedquorum.node.folder import RunFolder
from fedquorum.protocol.parts.optimizers import OPTIMIZERS
from fedquorum.protocol.parts.tally import resolved

# Blocks, EVM state, logs and events, measured on runs of 4 and 50 devices and rounded up.
CHAIN_BYTES_PER_ROUND = 16_000
CHAIN_BYTES_PER_MEMBER_AND_ROUND = 2_000


def bytes_needed(run: RunFolder, rounds: int) -> int:
    """Each validator here keeps every update and model."""
    genesis = run.spec.genesis
    members, copies = len(genesis.members), len(run.validators())
    model, update = run.spec.sizes
    optimizer = OPTIMIZERS[resolved(genesis.parts.optimizer)].rule
    moments = optimizer.moments if optimizer else 0
    chain = CHAIN_BYTES_PER_ROUND + CHAIN_BYTES_PER_MEMBER_AND_ROUND * members
    per_round = len(genesis.start.invited) * update + (1 + moments) * model + chain
    devices = members - len(genesis.validators) if copies == len(genesis.validators) > 1 else 0
    # A device keeps two models, the change between them, and its update.
    per_device = 2 * (model + update) + rounds * chain // 2
    shared = sum(run.blobs.file(name).stat().st_size for name in run.blobs.hashes())
    return copies * (rounds * per_round + model) + devices * per_device + shared
