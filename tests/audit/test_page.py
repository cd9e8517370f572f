"""The report and the explorer, in headless Chromium."""

import json
import os
import shutil

import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains
from selenium.webdriver.support.wait import WebDriverWait

from fedquorum.audit.explain import explain
from fedquorum.audit.source import open_source
from fedquorum.cli.main import main
from tests.support.reports import NAMES, Replay, live_run, served

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1300,900"
)


@pytest.fixture(scope="module")
def chromium():
    options, driver = webdriver.ChromeOptions(), shutil.which("chromedriver")
    if not (driver and shutil.which("chromium")):
        pytest.skip("chromium and chromedriver are not on PATH")
    options.binary_location = shutil.which("chromium")
    for flag in FLAGS.split() + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


class Page:
    def __init__(self, browser, url):
        self.browser, self.evaluate = browser, browser.execute_script
        browser.get("about:blank")
        self.errors(), self.requests()
        browser.get(url)

    def until(self, condition):
        wait = WebDriverWait(self.browser, 30, 0.05, [StaleElementReferenceException])
        return wait.until(lambda _: condition())

    def find(self, selector):
        return self.until(lambda: self.browser.find_elements("css selector", selector))

    def texts(self, selector):
        return [each.get_property("textContent") for each in self.find(selector)]

    def shows(self, selector, text):
        self.until(lambda: text in self.texts(selector)[0])

    def chart(self, key):
        """Scroll to a chart, and return its plotting area."""
        self.evaluate("arguments[0].scrollIntoView()", self.find(f"#chart-{key}")[0])
        return self.find(f"#chart-{key} .nsewdrag")[0]

    def click_at(self, key, x, y):
        area = self.chart(key)
        across, down = self.evaluate(
            "const {xaxis, yaxis} = arguments[0].closest('.js-plotly-plot')._fullLayout;"
            "return [xaxis.l2p(arguments[1]) - xaxis._length / 2,"
            "        yaxis.l2p(arguments[2]) - yaxis._length / 2]",
            *(area, x, y),
        )
        pointer = ActionChains(self.browser, duration=0)
        pointer.move_to_element_with_offset(area, across, down).pause(0.2).click().perform()

    def errors(self):
        return [entry["message"] for entry in self.browser.get_log("browser")]

    def requests(self):
        events = (json.loads(e["message"])["message"] for e in self.browser.get_log("performance"))
        sent = (e for e in events if e["method"] == "Network.requestWillBeSent")
        urls = (event["params"]["request"]["url"] for event in sent)
        return {url for url in urls if not url.startswith(("data:", "blob:", "chrome"))}


def test_a_report_works_offline_and_leads_from_a_score_to_its_block(
    chromium, tmp_path_factory, tmp_path
):
    run, file = live_run(tmp_path_factory), tmp_path / "report.html"
    assert main(["report", str(run.path), "--to", str(file)]) == 0
    with open_source(run.path) as source:
        explained = explain(source, None, 2)
    lowest = min(explained, key=lambda each: each.row.shapley)
    page = Page(chromium, file.as_uri())

    page.click_at("shapley", 2, lowest.row.shapley)
    page.shows("#inspector", f"{lowest.row.device} in round 2")
    facts = list(zip(page.texts("#inspector dt"), page.texts("#inspector dd"), strict=True))
    assert {
        ("Score", str(lowest.row.score)),
        ("Signed digest", lowest.settle.digest),
        ("Signed by", ", ".join(lowest.settle.signers)),
        ("Ethereum hash", f"0x{lowest.seal.evm_hash}"),
    } <= set(facts)
    assert page.texts("#inspector tbody td:first-child") == ["Median", *lowest.attested]
    assert f"{lowest.medians['path']:.4f}" in page.texts("#inspector tr.marked td")

    page.find("#inspector button")[0].click()
    page.click_at("weight", 3, 1)
    page.shows("#inspector", f"{NAMES[1]} in round 3")
    page.shows("#timeline", "Timeline of round 3")

    for figure in page.find(".charts figure"):
        page.chart(figure.get_property("id").removeprefix("chart-"))
    assert page.texts("#outcomes tbody td:first-child") == NAMES
    assert page.texts("#chart-score .legendtext")[1:] == NAMES[1:]
    assert set(NAMES[1:]) <= set(page.texts("#chart-weight .ytick"))
    assert set(NAMES[1:]) <= set(page.texts("#timeline .ytick"))
    assert page.evaluate("return document.querySelector('img, svg a')") is None
    assert (page.errors(), page.requests()) == ([], {file.as_uri()})

    page.evaluate(
        "document.body.append(Object.assign(document.createElement('script'),"
        " {textContent: 'window.injected = true'}))"
    )
    assert page.evaluate("return window.injected") is None


def test_the_explorer_follows_a_run_and_keeps_zoom_and_selection(
    chromium, tmp_path_factory, tmp_path
):
    replay = Replay(live_run(tmp_path_factory), tmp_path / "run")
    plot = "document.querySelector('#chart-score .js-plotly-plot')"
    with served(replay.path) as url:
        page = Page(chromium, url)
        page.shows("#notes", "No round is settled")
        replay.advance()
        replay.advance()
        page.shows("#status", "2 of 2 rounds")
        page.click_at("weight", 1, 4)
        page.shows("#inspector", "_plain in round 1")
        page.find("#inspector summary")[0].click()
        pointer = ActionChains(chromium, duration=0).move_to_element(page.chart("score"))
        pointer.click_and_hold().move_by_offset(40, 0).move_by_offset(40, 0).release().perform()
        page.until(lambda: page.evaluate(f"return {plot}.layout.xaxis.range[0] > 1"))
        zoom = page.evaluate(f"return {plot}.layout.xaxis.range")

        replay.advance()
        page.until(lambda: page.evaluate(f"return {plot}.data[0].x.length") == 3)
        assert page.evaluate(f"return {plot}._fullLayout.xaxis.range") == zoom
        page.shows("#inspector", "_plain in round 1")
        assert page.find("#inspector details")[0].get_property("open")
        assert page.errors() == []
        assert all(request.startswith(url) for request in page.requests())
    page.shows("#status", "The server has stopped")
