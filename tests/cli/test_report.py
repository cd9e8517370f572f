import io
import json
import shutil
import subprocess
import sys
import warnings
from xml.etree import ElementTree

import pandas as pd
import pytest

from fedquorum.audit.explain import explain
from fedquorum.audit.history import history
from fedquorum.audit.report.charts import charts
from fedquorum.audit.report.rounds import Rounds
from fedquorum.audit.report.timing import PARTS
from fedquorum.audit.report.view import view
from fedquorum.cli.main import main
from fedquorum.node.events import Evaluated, Evidence, Refused, Rejected, Submitted, Traffic
from fedquorum.node.folder import RunFolder
from fedquorum.scoring.fixed import ONE
from fedquorum.scoring.time_model import round_time
from tests.support.reports import NAMES, ROUNDS, append_events, live_run
from tests.support.runs import open_source


@pytest.fixture
def run(tmp_path_factory, tmp_path):
    return RunFolder(shutil.copytree(live_run(tmp_path_factory).path, tmp_path / "run"))


@pytest.fixture
def report(run, capsys):
    def command(*words, status=0):
        capsys.readouterr()
        assert main(["report", str(run.path), *map(str, words)]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return command


def read(run):
    rounds = Rounds(run)
    rounds.refresh()
    rounds.close()
    return rounds


def test_json_holds_the_chains_scores_and_times_that_add_up(run, report):
    figures = json.loads(report("--format", "json"))
    with open_source(run.path) as source:
        rows = history(source)
    for column in ("score", "shapley", "weight", "compute_share", "bandwidth_share"):
        flat = [value for each in figures["by_round_and_device"][column] for value in each]
        assert flat == [getattr(row, column) for row in rows]
    for record in (*figures["rounds"], figures["totals"]):
        total = sum(record[f"{part}_seconds"] for part in PARTS)
        assert 0 < total == pytest.approx(record["wall_seconds"], abs=1e-6)
    rates = [sum(row.selected for row in rows if row.device == name) / ROUNDS for name in NAMES]
    assert [device["selection_rate"] for device in figures["devices"]] == rates
    losses = [device["last_loss"] for device in figures["devices"]]
    assert figures["fairness"]["worst_tenth_loss"] == max(losses)
    assert figures["fairness"]["mean_loss"] == pytest.approx(sum(losses) / len(losses))


def test_validators_with_their_own_data_have_a_spread(run, report):
    first = json.loads(report("--format", "json"))["rounds"][0]
    with open_source(run.path) as source:
        explained = explain(source, None, 1)
    values = [[figures["path"] for figures in each.attested.values()] for each in explained]
    widest = max(max(each) - min(each) for each in values)
    assert 0 < first["spread_path"] == pytest.approx(widest / max(map(max, values)), abs=1e-9)
    assert first["spread_norm"] == 0


def test_the_modelled_time_uses_the_shares_that_held_during_the_round(run, report):
    figures = json.loads(report("--format", "json"))
    samples = [member.samples for member in run.spec.genesis.members]
    shares = [round(ONE * each) for each in figures["by_round_and_device"]["compute_share"][1]]
    third = figures["rounds"][2]
    assert third["modelled_time"] == pytest.approx(
        round_time(samples, shares, third["selected"], 5)
    )


def test_csv_has_the_same_figures_and_no_formula(report, tmp_path):
    expected = pd.DataFrame(json.loads(report("--format", "json"))["rounds"])
    report("--to", tmp_path / "rounds.csv")
    table = pd.read_csv(tmp_path / "rounds.csv")
    pd.testing.assert_frame_equal(table.select_dtypes("number"), expected.select_dtypes("number"))
    assert NAMES[2] in set(expected["leader"])
    assert list(table["leader"]) == [f"'{n}" if n == NAMES[2] else n for n in expected["leader"]]


def test_what_several_validators_logged_is_told_once(run, report):
    for node in (0, 1):
        events = [Rejected(2, 4, "not finite"), Refused(2, 3, "unfair"), Rejected(2, 99, "nobody")]
        append_events(run, node, events)
    append_events(run, 1, [Evidence(2, 4, "update", ("", ""))])
    incidents = json.loads(report("--format", "json"))["incidents"]
    told = {each["kind"]: each["text"] for each in incidents if each["round"] == 2}
    both = f"(seen by {NAMES[0]}, {NAMES[1]})."
    assert told["rejected update"] == f"The update of _plain: not finite {both}"
    assert told["refused block"] == f"A proposal of {NAMES[3]}: unfair {both}"
    assert told["double signing"].startswith("_plain signed two conflicting update messages")
    assert {"round": 3, "kind": "restart", "text": "The run started again."} in incidents


def test_a_run_without_logs_still_shows_its_chain(run, report):
    for node in run.nodes():
        node.events.unlink()
    table = pd.read_csv(io.StringIO(report("--format", "csv")))
    assert list(table["updates"]) == [len(NAMES)] * ROUNDS
    assert "wall_seconds" not in table
    assert "logs of 0 of 5 nodes" in view(read(run))["notes"][0]
    report()
    assert (run.path / "report.html").exists()


def test_regression_and_personal_figures_in_some_rounds_only(run):
    for node in run.nodes():
        node.events.write_bytes(b"not json\n")
    events = [
        Evaluated(1, {"loss": None, "r2": None}),
        Evaluated(3, {"loss": 2.0, "r2": -0.25}),
        Submitted(2, {"personal_accuracy": 0.5}, device=1),
        Submitted(2, {"personal_accuracy": 1.0}, device=2),
        Traffic(2, 1, 1, 1, 1, {"forged": 7}),
    ]
    append_events(run, 0, events)
    rounds = read(run)
    headlines = {each["label"]: each["value"] for each in view(rounds)["headlines"]}
    assert (headlines["Test R²"], headlines["Personal accuracy"]) == ("-0.2500", "75.00%")
    assert [c.key for c in charts(rounds) if c.section == "quality"] == ["accuracy", "loss", "r2"]
    assert rounds.logs.dropped == {"forged": 7}


def test_every_chart_is_saved_as_a_plot_with_names_as_text(run, report, tmp_path):
    import matplotlib

    with matplotlib.rc_context({"svg.fonttype": "none"}):
        printed = report("--format", "json", "--plots", tmp_path / "plots", "--plot-format", "svg")
    assert json.loads(printed)["mode"] == "live"
    saved = {file.stem for file in (tmp_path / "plots").glob("*.svg")}
    assert saved == {"timeline", *(chart.key for chart in charts(read(run)))}
    texts = set(ElementTree.parse(tmp_path / "plots" / "score.svg").getroot().itertext())
    assert {*NAMES[1:], "Round", "Score (%)"} <= texts


def test_plots_draw_chinese_and_japanese_names(tmp_path):
    from fedquorum.audit.report.fonts import fonts_for
    from tests.support.runs import simulate

    names = ["北区节点", "みなみ拠点"]
    if fonts_for(names)[1] != names:
        pytest.skip("no font here has Chinese and Japanese")
    path = simulate(tmp_path / "run", {"nodes": 2, "rounds": 2, "names": names})
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        assert main(["report", str(path), "--plots", str(tmp_path / "plots")]) == 0
    assert fonts_for(["a", "\U000f0000"])[1] == ["a", "member 1"]


def test_the_runs_own_files_are_never_overwritten(run, report):
    for name in ("genesis.json", "run.json", "config.toml"):
        before = (run.path / name).read_bytes()
        assert "is no report" in report("--to", run.path / name, status=2)
        assert (run.path / name).read_bytes() == before


def test_bad_places_are_named(run, report, tmp_path):
    assert "No such file or directory" in report("--to", tmp_path / "no" / "a.csv", status=2)
    assert "is a folder" in report("--to", tmp_path, status=2)
    for node in run.validators():
        node.chain.write_bytes(b"damaged" * 1000)
    assert "chain.sqlite is damaged" in report(status=2)
    shutil.rmtree(run.path / "nodes")
    assert "holds no validator's chain" in report(status=2)


def test_a_report_loads_no_heavy_library(run):
    script = (
        "import sys; from fedquorum.cli.main import main; assert main(sys.argv[1:]) == 0;"
        "assert not {'torch', 'matplotlib', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, "report", run.path], check=True)
