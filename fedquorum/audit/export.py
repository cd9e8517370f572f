"""A committed model as a PyTorch state dict."""

from functools import partial
from typing import Literal

from torch import Tensor

from fedquorum.chain.blocks import settle_height
from fedquorum.chain.ledger import Ledger
from fedquorum.chain.store import Store
from fedquorum.errors import DamageError, InputError, RuleError
from fedquorum.learning.state import state_dict_of
from fedquorum.node.folder import RunFolder
from fedquorum.protocol.encoding import Hash
from fedquorum.protocol.records import RoundState
from fedquorum.protocol.weights import Weights


def committed_model(
    run: RunFolder, round_number: int | Literal["best"] | None
) -> tuple[int, dict[str, Tensor]]:
    """The given round's model, or the latest, checked against its certificate and its hash."""
    genesis = run.spec.genesis
    round_number, model = run.read(partial(_model_of, run, round_number))

    def blob(blob_hash: str) -> bytes:
        if (content := run.find_blob(blob_hash)) is None:
            raise InputError(f"{run.path} lacks the tensors {blob_hash} of round {round_number}")
        return content

    frozen = blob(genesis.frozen) if genesis.frozen else None
    return round_number, state_dict_of(genesis.layout, Weights.from_blob(blob(model)), frozen)


def _model_of(
    run: RunFolder, round_number: int | Literal["best"] | None, store: Store
) -> tuple[int, Hash]:
    latest = store.height // 2
    if round_number == "best":
        round_number = _best_round(run, Ledger(run.spec, store).state)
    elif round_number is None:
        round_number = latest
    if not 0 <= round_number <= latest:
        raise InputError(f"{run.path} has rounds 0 to {latest}, and no round {round_number}")
    if not round_number:
        return 0, run.spec.genesis.start.model
    certified = store.block(settle_height(round_number))
    settlement = certified.block.settlement
    try:
        run.spec.check_certificate(certified)
        if not settlement or settlement.following.round != round_number + 1:
            raise RuleError("it is not settled")
    except RuleError as error:
        raise DamageError(f"round {round_number} of {store.name} is damaged: {error}") from None
    return round_number, settlement.following.model


def _best_round(run: RunFolder, state: RoundState) -> int:
    """The latest model has no attested loss. It counts as best if the loss was still falling."""
    if not run.spec.genesis.rules.patience:
        raise InputError(
            f"{run.path} has no attested validation losses: it ran without rules.patience"
        )
    latest = state.round - 1
    return latest if state.best_round >= latest - 1 else state.best_round
