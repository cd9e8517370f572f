"""The toy model's first number grows by 1 a round, and its validation loss is least at 3."""

from fedquorum.protocol.messages import Kind
from tests.support.network import Script

SETTINGS = {"strategy": "fedavg", "rules.patience": 2, "rounds": 50}


def run_to_the_end(script):
    assert script.world.run(100, lambda: all(host.node.done for host in script.hosts))
    return script.referee.chain[-1]


def test_the_chain_ends_the_run_once_the_patience_has_run_out():
    script = Script(5, settings=SETTINGS, liars={0: "false-attestation"})
    script.hosts[0].learner.validation_loss = lambda weights: -weights.parameters[0]
    last = run_to_the_end(script.start())
    assert (last.height, last.chain_state.last_round, last.chain_state.planned_rounds) == (
        12,
        6,
        50,
    )
    assert last.settlement.following.best_round == 3
    assert not any(message.kind is Kind.APPROVAL for message in script.wire)


def test_more_rounds_renew_the_patience():
    script = Script(settings=SETTINGS)
    run_to_the_end(script.start())
    for host in script.hosts:
        host.kill()
        host.rounds = 60
    assert run_to_the_end(script.start()).chain_state.last_round == 8
