"""The page, in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from mrpipe import cogroup, fanout, folds, iterate, map_values, mapreducer, pipeline, trace
from tests.tracing.jobs import LINES, by_count, count, same


@pytest.fixture(scope="module")
def browser():
    found = map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])
    if (path := next(filter(None, found), None)) is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """A page that fails its test if a script breaks, or if it asks for another file."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: faults.append(request.url))
    yield page
    page.close()
    assert faults == []


def visible(page):
    return page.locator(".mr-item:visible").count()


def lit(page):
    return page.locator(".mr-item.mr-lit").all_text_contents()


def click(page, text):
    page.get_by_role("button", name=text, exact=True).last.click()


def test_keys_and_buttons_step_through_the_columns(page):
    page.set_content(trace(count | by_count, LINES, splits=2).html())
    everything, seen = visible(page), []
    for _ in range(9):
        page.keyboard.press("ArrowRight")
        seen.append((page.locator(".mr-now").text_content(), visible(page)))
    assert seen == [
        ("splits", 4), ("map", 13), ("combine", 20), ("shuffle", 25), ("reduce", 30),
        ("splits", 35), ("map", 40), ("shuffle", 42), ("reduce", everything),
    ]  # fmt: skip
    page.keyboard.press("ArrowLeft")
    page.get_by_role("button", name="Back").click()
    assert visible(page) == 40 and "emits 5 pairs" in page.get_by_role("status").text_content()
    page.get_by_role("button", name="Next").click()
    assert visible(page) == 42


def test_a_click_lights_where_a_record_came_from_and_where_it_goes(page):
    page.set_content(trace(count | by_count, LINES).html())
    click(page, "'do' [1]")
    assert lit(page) == [
        "3 'to do'", "'do' 1", "'do' 1", "'do' [1]", "'do' 1",
        "'do' 1", "1 'do'", "1 ['or', 'not', 'do']", "1 ['or', 'not', 'do']",
    ]  # fmt: skip
    assert page.locator(".mr-wire.mr-lit").count() == 7
    click(page, "1 ['or', 'not', 'do']")
    assert "Key 1 comes from the input records 1, 2, 3." in page.get_by_role("status").inner_text()
    page.keyboard.press("Escape")
    assert lit(page) == [] and page.locator(".mr-dim").count() == 0


def test_each_key_has_one_colour_of_its_own(page):
    page.set_content(trace(count, LINES).html())
    coloured = page.locator(".mr-item:not([data-column='0']) .mr-key").evaluate_all(
        "keys => keys.map(key => [key.textContent, getComputedStyle(key).backgroundColor])"
    )
    pairs = set(map(tuple, coloured))
    assert len(pairs) == len({colour for _, colour in pairs}) == 5


def test_a_click_reaches_across_the_rounds_that_are_left_out(page):
    page.set_content(trace(iterate(map_values(lambda n: n + 2), 50), {"a": 0, "b": 1}).html())
    click(page, "'b' 101")
    assert lit(page)[0] == "'b' 1" and not any("'a'" in text for text in lit(page))
    assert page.get_by_role("status").text_content().endswith("input record 'b' on this page.")


def test_markup_stays_text(page):
    attacks = ["</script><img src=x onerror=hit=1>", '"><b onclick="hit=1">', "<!--$title</title>"]
    name = "<i>&amp;</i>"
    stage = mapreducer(same, folds.first, name=name)
    traced = trace(fanout(**{name: stage}) | cogroup(**{name: same}), {a: a for a in attacks})
    assert not any(text in traced.html() for text in ("<img", "<b ", "<!--", "<i>"))
    page.set_content(traced.html())
    for attack in attacks:
        click(page, f"{attack!r} {attack!r}")
        assert f"input record {attack!r}" in page.get_by_role("status").text_content()
    assert page.locator(".mr-name").first.text_content() == name and name in page.title()
    assert page.locator("img, b, i").count() == 0 and page.evaluate("window.hit") is None


def test_traces_in_one_notebook_leave_it_and_each_other_alone(page):
    figure = trace(count, LINES)._repr_html_()
    page.set_content("<button id=own>cell</button>")
    look = "JSON.stringify({...getComputedStyle(own)})"
    before = page.evaluate(look)
    for _ in range(2):  # As a notebook adds an output: its scripts run when it arrives.
        add = "html => document.body.append(document.createRange().createContextualFragment(html))"
        page.evaluate(add, figure)
    assert page.evaluate(look) == before
    page.keyboard.press("ArrowRight")
    first, second = page.locator(".mr-trace").all()
    everything = visible(second)
    click(first, "1 'to be or'")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    assert (visible(first), visible(second), lit(second)) == (13, everything, [])


def test_the_picture_is_whole_without_scripts(browser):
    page = browser.new_page(java_script_enabled=False)
    page.set_content(trace(count, LINES, splits=2).html())
    assert visible(page) == 30
    page.close()


@pytest.mark.parametrize("job", [pipeline(), count, fanout(), pipeline(dict)], ids=repr)
def test_a_page_of_no_records_works(page, job):
    page.set_content(trace(job, {}).html())
    page.keyboard.press("ArrowLeft")
    assert page.get_by_role("status").text_content()
