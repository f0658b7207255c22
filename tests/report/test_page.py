"""The HTML report, in a real Chromium. Set SCREENSHOTS to a folder to keep a picture of each page."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from pipeline.model.history_report import HistoryReport
from pipeline.report.html import history_page, plan_page
from pipeline.report.text import printable
from tests.report.samples import HOSTILE, START, sample_history, sample_plan
from tests.stack import Unavailable


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    if not (executable := os.environ.get("CHROMIUM") or next(found, None)):
        raise Unavailable("Chromium is not installed: put it on PATH, or name it in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def show(browser, tmp_path, request):
    """Opens a page from a file, and afterwards checks that it asked for nothing else and raised no error."""
    page, file, requests, errors = browser.new_page(offline=True), tmp_path / "report.html", [], []
    page.set_default_timeout(120_000)
    page.on("request", lambda sent: requests.append(sent.url))
    page.on("console", lambda message: errors.append(message.text))

    def open_page(html, width=1200):
        file.write_text(html, encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(file.as_uri())
        return page

    yield open_page
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{request.node.name}.png"), full_page=True)
    page.close()
    assert (set(requests), errors) == ({file.as_uri()}, [])


def boxes(page, selector):
    return page.eval_on_selector_all(selector, "all => all.map(each => each.getBoundingClientRect().toJSON())")


def test_a_plan_shows_its_saving_and_ends_above_the_floor(show):
    page = show(plan_page(sample_plan(40)))
    assert page.inner_text("h1") == "Could save $2,920 a month (25%)"
    [cost], [floor], [zero, *_] = (boxes(page, f".chart {part}") for part in (".cost", ".floor", "line"))
    heights = [zero["y"] - y for y in (cost["top"], cost["bottom"], floor["top"])]
    assert [height / heights[0] for height in heights] == pytest.approx([1, 0.75, 0.5], abs=0.02)


def test_a_pools_picture_has_a_bar_for_each_node_and_shrinks_with_its_cost(show):
    page = show(plan_page(sample_plan(40)))
    now, after = (boxes(page, f"figure:nth-of-type({n}) .room") for n in (1, 2))
    assert (len(now), len(after)) == (20, 15)
    assert after[-1]["right"] - now[0]["left"] == pytest.approx(0.75 * (now[-1]["right"] - now[0]["left"]), rel=0.01)
    fullest = boxes(page, "figure:nth-of-type(2) .cpu")[0]
    assert fullest["height"] == pytest.approx(0.95 * after[0]["height"] / 2, rel=0.03)


def test_five_thousand_nodes_make_a_small_page_whose_long_lists_unfold(show):
    html = plan_page(sample_plan(5000))
    page = show(html)
    assert len(html) < 1_000_000
    assert page.evaluate("document.documentElement.scrollHeight") < 3000
    assert min(box["width"] for box in boxes(page, ".strip .room")) > 1
    blockers = page.locator("section", has_text="What blocks the rest")
    assert blockers.locator("tbody tr:visible td:first-child").all_inner_texts()[:2] == ["$730", "$365"]
    assert blockers.locator("tbody tr:visible").count() == 10
    blockers.locator("summary").click()
    assert blockers.locator("tbody tr:visible").count() == 500
    assert "and 750 more" in blockers.inner_text()
    blockers.locator("summary").click()


def test_a_week_sets_what_happened_beside_what_could_have(show):
    page = show(history_page(sample_history(5000)))
    assert page.locator("tbody tr").first.locator("td").all_inner_texts() == [
        *("general", "$1,460,000", "4,200 by karpenter, 12 by cloud", "9 by karpenter"),
        *("$876,000", "310", "$730,000"),
    ]
    assert "under a week" not in page.inner_text("main")
    [cost], [zero, *_] = boxes(page, ".chart .cost"), boxes(page, ".chart line")
    assert (zero["y"] - cost["top"]) / (zero["y"] - cost["bottom"]) == pytest.approx(2, abs=0.1)  # a minute's spike


def test_a_short_history_says_so_and_fits_a_phone(show):
    page = show(history_page(sample_history(12, hours=5)), width=390)
    assert "under a week" in page.inner_text("main")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_nothing_to_show_is_still_a_page(show):
    assert show(plan_page(sample_plan(0))).inner_text("h1") == "Nothing to save now"
    assert show(history_page(HistoryReport(START, START, (), (), (), (), (), 0, ()))).inner_text("h1").startswith("No")


@pytest.mark.parametrize("kind", ["plan", "history"])
def test_users_text_stays_text(show, kind):
    name = f'"><b id="injected">{HOSTILE}'
    page = show(plan_page(sample_plan(8, name)) if kind == "plan" else history_page(sample_history(8, 1, name)))
    assert page.locator("script, img, #injected").count() == 0
    assert printable(name) in page.locator("h3").all_text_contents()
