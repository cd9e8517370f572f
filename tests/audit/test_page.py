"""The report and the explorer, in headless Chromium."""

import json
import re
import shutil
from contextlib import contextmanager

import pytest
from selenium.webdriver import ActionChains, Keys

import fedquorum
from fedquorum.api.reading import explain
from tests.support import commands
from tests.support.browser import Page, opened_chromium
from tests.support.reports import NAMES, Replay, live_run, served
from tests.support.runs import simulate


@pytest.fixture(scope="module")
def chromium():
    with opened_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return live_run(tmp_path_factory)


@pytest.fixture(scope="module")
def report(run, tmp_path_factory):
    copy = shutil.copytree(run.path, tmp_path_factory.mktemp("page") / "run")
    return fedquorum.report(copy).as_uri()


def test_a_report_works_offline_and_leads_from_a_score_to_its_evidence(chromium, run, report):
    lowest = min(explain(str(run.path), None, 2)[0], key=lambda each: each.row.shapley)
    page = Page(chromium, report)
    page.choose("Members")
    page.click_at("shapley", 2, lowest.row.shapley)
    page.shows("#inspector", f"{lowest.row.device} in round 2")
    assert {
        ("Score", f"{lowest.row.score:.1%}"),
        ("Signed digest", lowest.settle.digest),
        ("Signed by", ", ".join(lowest.settle.signers)),
        ("Ethereum hash", f"0x{lowest.seal.evm_hash}"),
    } <= page.facts()
    (panel,) = page.texts("#inspector")
    assert all(text in panel for text in (*lowest.sentences, *lowest.attested, lowest.update.hash))
    assert not re.search(r"-0(\.0+)?(?![.\d])", panel)
    assert len(page.texts("#inspector dd p")) >= len(lowest.medians) + len(lowest.criteria) + 5

    page.choose("Close")
    for tab in ("Members", "Health"):
        page.choose(tab)
        for figure in page.find("article:not([hidden]) .charts figure"):
            page.chart(figure.get_property("id").removeprefix("chart-"))
    assert page.texts("#member-list tbody td:first-child") == NAMES
    assert page.texts("#chart-score .legendtext")[1:] == NAMES[1:]
    assert set(NAMES[1:]) <= set(page.texts("#chart-weight .ytick"))
    assert set(NAMES[1:]) <= set(page.texts("#timeline .ytick"))
    assert page.evaluate("return document.querySelector('img, svg a')") is None
    assert (page.errors(), page.requests()) == ([], {report})
    page.evaluate(
        "document.body.append(Object.assign(document.createElement('script'),"
        " {textContent: 'window.injected = true'}))"
    )
    assert page.evaluate("return window.injected") is None


def test_an_address_can_be_sent_and_back_returns(chromium, report):
    page = Page(chromium, report)
    page.choose("Members")
    page.choose(NAMES[2], "#member-list")
    page.choose("3", "#history")
    page.shows("#inspector", f"{NAMES[2]} in round 3")
    address = chromium.current_url
    chromium.back()
    page.until(lambda: not page.is_open())
    page.shows("#member-title", NAMES[2])
    Page(chromium, address).shows("#inspector", f"{NAMES[2]} in round 3")


def test_a_block_is_found_by_number_or_hash_and_a_model_by_its_hash(chromium, run, report):
    first = explain(str(run.path), 0, 2)[0][0]
    page = Page(chromium, f"{report}#page=chain")
    for wanted, height, event in (
        ("3", 3, "UpdateSealed"),
        (first.settle.digest.upper(), 4, "DeviceSettled"),
        (f" 0x{first.seal.evm_hash}", 3, "RoundSealed"),
        (first.row.model_hash[:8], 4, f"0x{first.row.model_hash}"),
    ):
        (field,) = page.find("#wanted")
        field.clear()
        field.send_keys(wanted, Keys.ENTER)
        page.shows("#inspector h2", f"Block {height}")
        assert event in page.texts("#inspector")[0]
        assert set(first.settle.signers) & {name for name, _ in page.facts()}
        ActionChains(chromium).send_keys(Keys.ESCAPE).perform()
        page.until(lambda: not page.is_open())
    field.send_keys("ff", Keys.ENTER)
    page.shows("#not-found", "No settled block")


@pytest.mark.parametrize(
    "place",
    [
        "page=health",
        "page=members",
        "page=members&member=_plain&round=2&device=_plain",
        "page=chain",
    ],
)
def test_tab_reaches_every_control_and_nothing_is_wider_than_a_phone(chromium, report, place):
    page = Page(chromium, f"{report}#{place}")
    page.shows("#status", "Finished")
    page.until(lambda: page.is_open() == ("round" in place))
    controls = (
        "[...document.querySelectorAll('a, button, input, summary')]"
        ".filter((each) => each.checkVisibility() && !each.closest('figure'))"
    )
    page.evaluate(
        "window.reached = new Set(); addEventListener('focusin', (e) => reached.add(e.target))"
    )
    count = page.evaluate(f"return {controls}.length")
    ActionChains(chromium, duration=0).send_keys(Keys.TAB * (2 * count + 40)).perform()
    assert count > 2
    assert page.evaluate(f"return {controls}.filter((each) => !reached.has(each)).length") == 0

    phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    chromium.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        page.until(lambda: page.evaluate("return document.documentElement.scrollWidth") <= 390)
    finally:
        chromium.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_the_lowest_scorer_of_forty_is_found_and_has_its_own_page(chromium, tmp_path):
    attack = [{"kind": "flip-labels", "devices": [33]}]
    path = simulate(
        tmp_path / "run", {"nodes": 40, "rounds": 2, "training.steps": 20, "attacks": attack}
    )
    lowest = fedquorum.history(path).groupby("device").score.mean()
    page = Page(chromium, f"{fedquorum.report(path).as_uri()}#page=members")
    page.choose("Mean score")
    first, *_ = page.texts("#member-list tbody td:first-child")
    assert lowest[first] == lowest.min()
    page.find("#member-list input")[0].send_keys("E-33")
    assert page.texts("#member-list tbody td:first-child") == ["node-33"]
    page.choose("node-33", "#member-list")
    page.shows("#member-title", "node-33")
    assert page.texts("#history tbody td:first-child") == ["2", "1"]


@pytest.mark.long
def test_the_explorer_follows_a_run_keeps_the_readers_place_and_sees_it_replaced(
    chromium, run, tmp_path
):
    replay = Replay(run, tmp_path / "run")
    plot = "document.querySelector('#chart-shapley .js-plotly-plot')"
    with served(replay.path) as url:
        page = Page(chromium, url)
        page.shows("#notes", "No round is settled")
        replay.advance()
        replay.advance()
        page.shows("#status", "2 of 2 rounds")
        page.choose("Members")
        page.click_at("weight", 1, 4)
        page.shows("#inspector", "_plain in round 1")
        page.find("#inspector summary")[0].click()
        pointer = ActionChains(chromium, duration=0).move_to_element(page.chart("shapley"))
        pointer.click_and_hold().move_by_offset(40, 0).move_by_offset(40, 0).release().perform()
        page.until(lambda: page.evaluate(f"return {plot}.layout.xaxis.range[0] > 1"))
        zoom = page.evaluate(f"return {plot}.layout.xaxis.range")

        replay.advance()
        page.until(lambda: page.evaluate(f"return {plot}.data[0].x.length") == 3)
        assert page.evaluate(f"return {plot}._fullLayout.xaxis.range") == zoom
        assert page.find("#inspector details")[0].get_property("open")
        assert page.errors() == []
        assert all(request.startswith(url) for request in page.requests())

        other = simulate(tmp_path / "other", {"nodes": 2, "rounds": 1})
        shutil.rmtree(replay.path)
        other.rename(replay.path)
        page.shows("#status", "Finished: 1 of 1 round")
        assert page.texts("#member-list tbody td:first-child") == ["node-0", "node-1"]
        page.choose("Chain")
        page.choose("Run the audit here")
        page.shows("#findings", "Verified: no fault in 1 of 1 rounds")


# On a busy machine, a short run could end before the browser has loaded its page.
UNTIL_WATCHED = """
import pathlib, time
from fedquorum.deploy.local.launcher import Launcher
def run(*given, run=Launcher.run):
    while not pathlib.Path({flag!r}).exists():
        time.sleep(0.05)
    run(*given)
Launcher.run = run
"""


@contextmanager
def followed(chromium, folder, *words):
    """A live run and its open page."""
    flag = folder / "watched"
    prelude = UNTIL_WATCHED.format(flag=str(flag))
    with commands.started("run", *words, f"--out={folder}/run", prelude=prelude) as process:
        address = re.search(r"Watch it at (\S+);", commands.read_until(process, "Watch it"))[1]
        page = Page(chromium, address)
        page.shows("#status", "Running")
        flag.touch()
        yield process, page


@pytest.mark.long
def test_a_live_runs_page_gets_the_last_round_and_works_after_the_end(chromium, tmp_path):
    faults = '--set=faults=[{kind="wipe",node=4,round=3},{kind="false-attestation",node=1}]'
    words = "--nodes=5", "--rounds=6", "--set=resources.compute_pool=9000", faults
    with followed(chromium, tmp_path, *words) as (process, page):
        page.evaluate("location.hash = 'page=health&round=1&device=node-0'")
        page.shows("#inspector", "node-0 in round 1")
        output = commands.finish(process)
    page.shows("#status", "Finished: 6 of 6 rounds")
    page.choose("Later round")
    page.shows("#inspector", "Its update made")
    page.choose("Close")
    page.until(lambda: not page.is_open())

    cells = page.texts("#incidents td")
    incidents = set(zip(cells[::3], cells[1::3], cells[2::3], strict=True))
    assert ("3", "restart", "node-4 started again.") in incidents
    assert {text.split()[3] for _, kind, text in incidents if "outlying" in kind} == {"node-1"}
    assert "node-1 attests figures far from the others'" in output
    rounds = json.loads(commands.fedquorum("report", tmp_path / "run", "--format=json"))["rounds"]
    assert rounds[2]["waiting_seconds"] > 1.5 > rounds[2]["transfer_seconds"]
    assert re.findall(r"training (\S+) s", output) == [
        f"{each['training_seconds']:.2f}" for each in rounds
    ]


@pytest.mark.long
def test_a_run_that_fails_says_why_on_its_page_and_in_its_report(chromium, tmp_path):
    faults = '--set=faults=[{kind="crash",node=0,round=3},{kind="crash",node=1,round=3}]'
    words = "--set=resources.compute_pool=3000", faults
    with followed(chromium, tmp_path, *words) as (process, page):
        commands.finish(process, 1)
    for address in (None, fedquorum.report(tmp_path / "run").as_uri()):
        page = Page(chromium, address) if address else page
        page.shows("#status", "Failed")
        page.shows("#failure", "node-0, node-1 died")
        assert "failure" in page.texts("#incidents td")
