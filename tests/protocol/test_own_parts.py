import traceback
from pathlib import Path

import pytest

from fedquorum.config.loading import load_config
from fedquorum.errors import InputError, RunError
from fedquorum.protocol.strategy import load_strategy, resolve
from tests.support.protocol import aggregated, column, fractions, table, weights_of, words

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_rule"
HEADER = "import numpy as np\nfrom fedquorum.protocol.parts.own import part, preset\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mine.py"


@pytest.fixture
def with_part(path):
    """A run of three devices in which one part returns an expression."""

    def build(kind, expression, strategy="fedavg", options="", arguments="this", **parts):
        function = f"def My_Rule({arguments}):\n    return {expression}\n"
        path.write_text(f"{HEADER}@part({kind!r}, {options})\n{function}")
        return table(strategy, [10, 30, 60], parts={"file": str(path), kind: "my-rule", **parts})

    return build


def test_the_example():
    config = load_config(EXAMPLE / "config.toml")
    run = table(config.strategy, [100] * 3, parts={"file": config.parts.file})
    assert (run.genesis.parts.file, run.strategy.figures) == (None, ("loss",))
    assert column(run.play(loss=[0.19, 0.29, 9]), "weight") == [0.6, 0.4, 0]
    assert run.play(loss=[1, 1, 1])[2].weight > 0
    for _ in range(3):
        run.play(loss=[1, 1, 9])
    assert words(run, run.play(loss=[1, 1, 1]))[2] == "The selection three-strikes left it out."


def test_a_valuation_feeds_the_built_in_parts(with_part):
    expression = "(2 - d.figures['loss'] for d in this.devices)"
    run = with_part("valuation", expression, "fedtsv", "figures=['loss']")
    assert run.strategy.figures == ("loss",)
    outcomes = run.play(loss=[0.5, 1.5, 3])
    assert column(outcomes, "shapley") == [1.5, 0.5, -1]
    assert column(outcomes, "weight") == [0.75, 0.25, 0]


def test_a_reputation_builds_on_the_last_one(with_part):
    run = with_part("reputation", "[d.reputation / 2 + d.value for d in this.devices]", "fedtsv")
    run.play(trajectory_mean=[2, 0, 4])
    assert column(run.play(trajectory_mean=[0, 1, 0]), "weight") == [0.25, 0.25, 0.5]


@pytest.mark.parametrize("factor", ["1", "1e-30", "10**30", "np.float32(2)"])
def test_only_the_ratios_of_weights_count(with_part, factor):
    run = with_part("weighting", f"[{factor} * claim for claim in (1, 0.5, 0.5)]")
    assert column(run.play(), "weight") == [0.5, 0.25, 0.25]


def test_no_weight_at_all_makes_a_barren_round(with_part):
    run = with_part("weighting", "np.zeros(3)")
    assert column(run.play(), "weight") == [0, 0, 0]
    assert run.state.barren_rounds == 1


def test_an_allocation_keeps_the_floor(with_part):
    run = with_part("allocation", "[d.weight if d.sealed else 0 for d in this.devices]")
    run.play(sealed=[0, 1])
    assert fractions(run.state.compute_shares) == pytest.approx([11 / 48, 33 / 48, 4 / 48])


def test_a_ranking_an_invitation_and_a_clipping(with_part):
    run = with_part("ranking", "[d.samples for d in this.devices]")
    assert column(run.play(), "score") == [0.1, 0.3, 0.6]
    run = with_part("invitation", "[d.index != this.number for d in this.devices]")
    assert run.state.invited == (0, 2)
    run.play()
    assert run.state.invited == (0, 1)
    assert column(with_part("clipping", "[1, 0.5, 2]").play(), "scale") == [1, 0.5, 2]


def test_a_combination(with_part):
    run = with_part("combination", "changes.max(axis=0)", arguments="changes, weights")
    updates = [weights_of(values) for values in ([1, 5], [2, 4], [3, 0])]
    [result] = aggregated(run, weights_of([9, 1]), run.play(), updates)
    assert result.parameters.tolist() == [3, 5]


@pytest.mark.parametrize("expression", ["changes", "changes[0] * np.nan", "None"])
def test_a_combination_is_checked(with_part, expression):
    run = with_part("combination", expression, arguments="changes, weights")
    with pytest.raises(RunError, match="the combination my-rule"):
        aggregated(
            run, weights_of([0, 0]), run.play(), [weights_of([1, 1])] * len(run.state.invited)
        )


def test_randomness_is_the_same_on_every_validator_and_new_each_round(with_part):
    first, second = (
        with_part("weighting", "[this.random.random() for _ in this.devices]") for _ in range(2)
    )
    outcomes = first.play()
    assert outcomes == second.play()
    assert column(first.play(), "weight") != column(outcomes, "weight")


@pytest.mark.parametrize("kind", ["valuation", "reputation", "selection", "weighting", "clipping"])
def test_a_part_is_not_asked_about_nobody(with_part, kind):
    run = with_part(kind, "1 / 0")
    run.play(sealed=[])
    assert run.state.barren_rounds == 1


@pytest.mark.parametrize(
    ("kind", "expression", "cause"),
    [
        ("weighting", "None", "must return a list with a finite number of 0 or more for each"),
        ("weighting", "{0: 1, 1: 1, 2: 1}", "must return a list"),
        ("weighting", "np.array(1.0)", "must return a list"),
        ("weighting", "[1, 2]", "returned 2 values for 3 devices"),
        ("weighting", "[1, -0.5, 1]", "gave -0.5 for node-1; it must be a finite number of 0 or"),
        ("valuation", "[1, 1, float('nan')]", "gave nan for node-2"),
        ("valuation", "[1, 1, 10**400]", "gave 1000.* for node-2"),
        ("allocation", "['1', 1, 1]", "gave '1' for node-0"),
        ("selection", "[0, 1, 2]", "gave 0 for node-0; it must be True or False"),
        ("invitation", "[False] * 3", "invited nobody to round 1"),
        ("ranking", "[d.memory.update(a=[]) or 1 for d in this.devices]", r"gave \[\] as memory"),
    ],
)
def test_a_wrong_answer_is_named(with_part, kind, expression, cause):
    with pytest.raises(RunError, match=f"the {kind} my-rule {cause}"):
        with_part(kind, expression).play()


def test_an_error_in_the_users_code_comes_through_with_their_line(with_part, path):
    with pytest.raises(ZeroDivisionError) as caught:
        with_part("weighting", "1 / 0").play()
    frame = traceback.extract_tb(caught.tb)[-1]
    assert (frame.filename, frame.lineno) == (str(path), 5)


def test_another_file_than_the_genesis_names_is_never_run(with_part, path):
    genesis = with_part("weighting", "[1, 1, 1]").genesis
    with pytest.raises(InputError, match=r"set parts\.file to your copy"):
        load_strategy(genesis, None)
    path.write_text("raise SystemExit")
    with pytest.raises(InputError, match="is not this run's file of parts"):
        load_strategy(genesis, path)


def test_windows_line_endings_are_the_same_file(with_part, path):
    run = with_part("weighting", "[1, 1, 2]")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    run.strategy = load_strategy(run.genesis, path)
    assert column(run.play(), "weight") == [0.25, 0.25, 0.5]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def rule(this): ...", "defines no part"),
        ("@part('weighting')\ndef rule(this): ...", "is used; set parts.weighting = rule"),
        ("@part\ndef rule(this): ...", 'needs its kind, as in @part."weighting".'),
        ("@part('weights')\ndef rule(this): ...", "kind of rule in .* cannot be 'weights'"),
        ("@part('ranking', figures=['los'])\ndef rule(this): ...", "'los'; choose from loss"),
        ("@part('weighting')\ndef samples(this): ...", "the name of samples in .* is taken"),
        ("mine = preset('best')", "the base of mine in .* cannot be 'best'"),
        ("mine = preset('fedavg', weights='equal')", "cannot be 'weights'"),
    ],
)
def test_a_mistake_in_the_file_is_named(path, source, cause):
    path.write_text(HEADER + source)
    with pytest.raises(InputError, match=cause):
        resolve(load_config(overrides={"parts.file": str(path)}))
