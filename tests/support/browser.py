"""Headless Chromium, and a page in it."""

import json
import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains
from selenium.webdriver.support.wait import WebDriverWait

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1300,900"
)


@contextmanager
def opened_chromium():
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

    def choose(self, text, within="body"):
        def click():
            found = self.browser.find_elements("css selector", f"{within} :is(a, button)")
            wanted = [
                each
                for each in found
                if each.get_property("textContent") == text and each.is_displayed()
            ]
            if wanted:
                self.evaluate("arguments[0].scrollIntoView({block: 'center'})", wanted[0])
                wanted[0].click()
            return wanted

        self.until(click)

    def facts(self):
        names, values = self.texts("#inspector dt"), self.texts("#inspector dd > span")
        return set(zip(names, values, strict=True))

    def is_open(self):
        return self.find("#inspector")[0].is_displayed()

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
