"""A small chain for tests: real keys, signatures and EVM blocks around made-up settlements."""

import random
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from fedquorum.chain.blocks import Block, Certified, is_seal, round_of
from fedquorum.chain.evm import Evm
from fedquorum.chain.keys import Key
from fedquorum.chain.spec import ChainSpec, Signer, genesis_document
from fedquorum.chain.store import Store
from fedquorum.config.network import Resources
from fedquorum.config.rules import Parts, Rules
from fedquorum.config.training import Training
from fedquorum.contracts import bindings
from fedquorum.protocol.chain_state import ChainState
from fedquorum.protocol.constants import NEW_RUN
from fedquorum.protocol.encoding import PROTOCOL, hash_of
from fedquorum.protocol.genesis import Genesis, Member
from fedquorum.protocol.messages import Kind
from fedquorum.protocol.reasons import Reason
from fedquorum.protocol.records import Outcome, RoundState, Settlement, Standing, UpdateHeader
from fedquorum.protocol.weights import Layout
from fedquorum.scoring.fixed import ONE, apportion


def selector(signature):
    return bindings.keccak256(signature.encode())[:4]


def make_keys(count):
    return [Key((index + 1).to_bytes(32)) for index in range(count)]


def model_hash(round_number):
    return hash_of(f"model {round_number}".encode())


def make_state(members, round_number):
    draw = random.Random(round_number)
    compute, bandwidth = (
        tuple(apportion([draw.randint(1, 9) for _ in range(members)])) for _ in range(2)
    )
    return RoundState(
        round=round_number,
        model=model_hash(round_number - 1),
        previous_model=None,
        invited=tuple(range(members)),
        ages=(0,) * members,
        compute_shares=compute,
        bandwidth_shares=bandwidth,
        memory={},
        barren_rounds=0,
    )


def make_spec(keys, validators=4, **changes):
    fields = {
        "created": 1_700_000_000,
        "members": tuple(
            Member(index, f"device-{index}", key.address, 100, ONE)
            for index, key in enumerate(keys)
        ),
        "protocol": PROTOCOL,
        "constants": NEW_RUN,
        "validators": tuple(range(validators)),
        "rounds": 10_000,
        "seed": 0,
        "strategy": "quorum",
        "parts": Parts(),
        "parts_code": None,
        "rules": Rules(),
        "training": Training(),
        "resources": Resources(),
        "layout": Layout(()),
        "frozen": None,
        "contracts": bindings.CODE_HASH,
        "start": make_state(len(keys), 1),
    }
    return ChainSpec([genesis_document(Genesis(**fields | changes))])


def make_headers(members, round_number):
    return {
        device: UpdateHeader(
            round_number,
            model_hash(round_number - 1),
            hash_of(f"update {round_number} {device}".encode()),
            1000,
            ONE,
        )
        for device in range(members)
    }


def make_settlement(members, round_number):
    draw = random.Random(-round_number - 10**6)
    outcomes = tuple(
        Outcome(
            standing=Standing(draw.randrange(4)),
            reason=Reason.NONE,
            criteria=tuple(draw.randrange(ONE) for _ in range(4)),
            score=draw.randrange(ONE),
            shapley=draw.randint(-ONE, ONE),
            weight=draw.randrange(ONE),
            scale=ONE,
        )
        for _ in range(members)
    )
    return Settlement(outcomes, make_state(members, round_number + 1))


class LedgerChain:
    """Grows a validator's store block by block."""

    def __init__(self, path=None, members=5, validators=4):
        self.keys = make_keys(members)
        self.spec = make_spec(self.keys, validators)
        self.store = Store(path)
        self.evm = Evm(self.spec, self.store)
        self._signers = [Signer(self.spec, key) for key in self.keys[: self.spec.validators.quorum]]

    def next_call(self):
        height, members = self.store.height + 1, len(self.keys)
        number = round_of(height)
        if is_seal(height):
            return bindings.seal_call(number, make_headers(members, number))
        return bindings.settle_call(number, make_settlement(members, number))

    def next_block(self):
        """The next certified block and its execution, not yet stored."""
        height = self.store.height + 1
        parent = self.store.block(height - 1).block.digest if height > 1 else self.spec.hash
        proposer, calldata = self.spec.validators.rotation(height)[0], self.next_call()
        transaction = self.evm.sign(self.keys[proposer], calldata)
        execution = self.evm.execute(
            self.keys[proposer].address, transaction, calldata, bytes.fromhex(parent)
        )
        settlement = None if is_seal(height) else make_settlement(len(self.keys), round_of(height))
        hashes = (execution.block_hash, execution.state_root)
        block = Block(
            PROTOCOL,
            height,
            parent,
            proposer,
            (),
            (),
            settlement,
            ChainState(10_000, 10_000),
            transaction,
            *hashes,
        )
        digest = bytes.fromhex(block.digest)
        commits = tuple(signer.sign(Kind.COMMIT, height, digest) for signer in self._signers)
        return Certified(block, commits), execution

    def grow(self, blocks):
        for _ in range(blocks):
            self.store.append(*self.next_block())
        return self


@contextmanager
def serving(rpc):
    """Mount an `Rpc` on a free loopback port, and give its URL."""

    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_POST(self):
            answer = rpc.handle(self.rfile.read(int(self.headers["Content-Length"]))) or b""
            self.send_response(200 if answer else 204)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
