"""The playground as it is built, served from a subfolder on loopback, in a real browser.

Python takes seconds to start, so most tests share one page.
"""

import re
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import requires
from threading import Thread

import pytest
from packaging.requirements import Requirement
from playwright.sync_api import expect

from playground.build import build
from playground.content import ROOT, examples, lessons
from tests.browser import program

PATIENCE = 90_000
SHOUT = "from mrpipe import map_values\njob = map_values(str.upper)\ndata = {{1: {!r}}}\n"

expect.set_options(timeout=PATIENCE)


class Handler(SimpleHTTPRequestHandler):
    def log_request(self, *_):
        self.server.asked.append(self.path)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    program("npm")
    root = tmp_path_factory.mktemp("host")
    build(root / "course")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}/course/"
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def opened(browser, server):
    page = browser.new_page()
    page.set_default_timeout(PATIENCE)
    page.faults, own = [], (server.url, "data:", "blob:")
    page.on("pageerror", lambda error: page.faults.append(error))
    page.on("request", lambda asked: asked.url.startswith(own) or page.faults.append(asked.url))
    page.goto(server.url)
    yield page
    page.close()


@pytest.fixture
def page(opened):
    """The page on its first example. A script error, or a request to another host, is a failure."""
    opened.set_viewport_size({"width": 1280, "height": 720})
    opened.evaluate("localStorage.clear()")
    pick(opened, "word_count")
    says(opened, "'be': 5")  # Opening another page during a run would start a new Python.
    yield opened
    assert opened.faults == []


def pick(page, name):
    with_change = "(name) => new Promise((done) => { onhashchange = done; %s })"
    page.evaluate(with_change % "location.hash = `page=${name}&at=${performance.now()}`", name)


def write(page, code):
    page.locator(".cm-content").focus()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(code)


def write_solution(page, number):
    solution = page.locator("details", has_text="A solution").locator("pre").text_content()
    write(page, f"from mrpipe import *\n{solution}\njob, data = solution_{number}, {{}}")


def says(page, text):
    expect(page.locator("#message")).to_contain_text(text)


def picture(page, name="trace"):
    expect(page.locator(f"#{name} iframe")).to_have_count(1)
    return page.frame_locator(f"#{name} iframe")


def test_an_edit_redraws_the_trace_within_a_second(page, screen):
    page.set_viewport_size(screen)
    for word in map("word{}".format, range(20)):  # A busy machine gets several tries.
        write(page, SHOUT.format(word))
        start = time.perf_counter()
        page.wait_for_function(f"document.body.innerText.includes('{word.upper()}')")
        page.wait_for_function("document.querySelectorAll('#trace iframe').length === 1")
        if (seconds := time.perf_counter() - start) < 1:
            break
    assert seconds < 1
    page.locator("#pictures").scroll_into_view_if_needed()
    picture(page).get_by_role("button", name="Next").click()
    picture(page).get_by_role("button", name="Next").click()
    expect(picture(page).locator(".mr-item").last).to_have_text(f"1 '{word.upper()}'")
    expect(picture(page).locator(".mr-now")).to_be_in_viewport(ratio=0.9)
    assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]


def test_every_example_and_lesson_draws(page):
    for entry in [*examples()[1:], *lessons()]:
        page.get_by_label("Example or lesson").select_option(entry.id)
        expect(page).to_have_title(f"{entry.title} - mrpipe playground")
        page.wait_for_selector("#message:is(.drawn, .error)")
        assert page.locator("#message").get_attribute("class") == "drawn", page.inner_text("main")
        assert page.locator("#lesson").is_visible() == bool(entry.lesson)
        page.wait_for_function("[...document.images].every((image) => image.naturalWidth)")


@pytest.mark.parametrize(
    ("code", "line", "message"),
    [
        ("job = map_values(abs\ndata = {}", 2, "SyntaxError"),
        ("def f(n):\n    return 1 / n\njob, data = map_values(f), {'k': 0}", 3, "'k'"),
        ("\ndef f(k, v): return k, v\njob, data = mapper(f), {1: 2}", 3, "pair"),
        ("def f(): f()\nf()", 2, "RecursionError"),
        ("\n\nraise SystemExit", 4, "SystemExit"),
        ("data = {}", None, "must define `job`"),
        ("import numpy", 2, "The playground has the standard library"),
        ("job, data, executor = map_values(abs), {}, 'threads'", None, "executor = Simulated(3)"),
    ],
)
def test_an_error_is_shown_at_its_line(page, code, line, message):
    write(page, f"from mrpipe import map_values, mapper\n{code}")
    says(page, message)
    assert page.inner_text("#line") == (f"Line {line}" if line else "")
    expect(page.locator(".cm-lint-marker-error:visible")).to_have_count(1 if line else 0)


# One grader uses `check`. The other uses `Simulated`, and makes a task fail with others under way.
@pytest.mark.parametrize(
    ("width", "number", "verdict"),
    [(1280, 2, "The combiner changes the answer."), (390, 12, "the files are wrong")],
)
def test_a_wrong_and_a_right_answer_are_graded(page, width, number, verdict):
    page.set_viewport_size({"width": width, "height": 720})
    pick(page, f"lesson-{number}")
    page.get_by_role("button", name="Grade").click()
    says(page, verdict)
    write_solution(page, number)
    page.get_by_role("button", name="Grade").click()
    says(page, f"Passed exercise {number}.")


def test_an_example_is_checked(page):
    page.get_by_role("button", name="Check").click()
    says(page, "breaks no rule")
    counting = "seen = []\njob = map_values(lambda x: seen.append(x) or len(seen))"
    write(page, SHOUT.format("a") + counting)
    page.get_by_role("button", name="Check").click()
    says(page, "remembers its earlier calls")
    assert page.locator("#message").get_attribute("class") == "error"


def test_a_simulated_run_has_a_timeline(page, screen):
    page.set_viewport_size(screen)
    pick(page, "lesson-12")
    page.get_by_role("button", name="Timeline").click()
    page.locator("#pictures").scroll_into_view_if_needed()
    expect(picture(page, "timeline").locator("[title$=crashed]").first).to_be_in_viewport()


def test_the_trace_can_fill_the_screen_and_be_stepped_by_key(page):
    picture(page).locator(".mr-item").first.wait_for()
    page.get_by_role("button", name="Full screen").click()
    page.wait_for_function("document.fullscreenElement && document.activeElement.title == 'Trace'")
    page.keyboard.press("PageDown")
    expect(picture(page).locator(".mr-now")).to_have_text("splits")
    page.evaluate("document.exitFullscreen()")


def test_markup_stays_text(page):
    markup = "</script><img src=x onerror=hit=1>"
    write(page, f"{SHOUT.format(markup)}print(data[1])")
    says(page, markup.upper())
    assert page.inner_text("#printed").strip() == markup
    expect(picture(page).locator(".mr-item").first).to_contain_text(markup)
    assert picture(page).locator("img").count() == 0
    write(page, f"raise ValueError({markup!r})")
    says(page, f"ValueError: {markup}")
    assert page.locator("main img:not(.cm-widgetBuffer)").count() == 0


def test_code_that_loops_is_stopped_and_the_page_lives_on(page):
    write(page, "from mrpipe import mapper\ndef f(*_):\n    while True: print(1)\n"
                "job, data = mapper(f), {1: 2}")  # fmt: skip
    says(page, "Line 3Stopped after 5 seconds")
    write(page, "import itertools\nsum(itertools.repeat(0))")  # Python never looks for a signal.
    expect(page.locator("#line")).to_be_hidden()
    says(page, "Stopped after 5 seconds")
    write(page, SHOUT.format("alive"))
    says(page, "ALIVE")


def test_work_survives_a_reload_and_a_reset_can_be_undone(page):
    pick(page, "bfs")
    write(page, SHOUT.format("mine"))
    page.reload()
    expect(page.locator(".cm-content")).to_contain_text("'mine'")
    page.get_by_role("button", name="Reset").click()
    expect(page.locator(".cm-content")).to_contain_text("from math import inf")
    page.locator(".cm-content").press("ControlOrMeta+z")
    says(page, "MINE")


LOOKS_AROUND = """
import js, os
def has(expression):
    try:
        return bool(js.eval(expression))
    except Exception:
        return False
request = "{{ const r = new XMLHttpRequest(); r.open('GET', '{url}', false); r.send(); true }}"
things = ["document", "parent", "localStorage", "indexedDB.open('x')", request]
print(js.origin, [thing for thing in things if has(thing)], "é&#+%")
print(open("notes").read() if os.path.exists("notes") else "no notes")
"""


def test_shared_code_runs_only_when_asked_and_reaches_nothing(page, server):
    write(page, LOOKS_AROUND.format(url=f"{server.url}from-shared-code"))
    page.get_by_role("button", name="Share").click()
    link = page.input_value("#address")
    write(page, f"{SHOUT.format('mine')}print(open('notes', 'w').write('student'))")
    says(page, "MINE")

    page.goto(link)
    expect(page.locator(".cm-content")).to_contain_text("import js")
    page.locator(".cm-content").press("Enter")
    page.wait_for_timeout(600)
    assert page.get_attribute("body", "data-state") == "idle"
    page.get_by_role("button", name="Run it").click()
    expect(page.locator("#printed")).to_have_text("null [] é&#+% no notes")
    assert not any("from-shared-code" in path for path in server.asked)

    page.get_by_label("Example or lesson").select_option("word_count")
    says(page, "MINE")


def test_a_picture_runs_no_script_but_its_own(page):
    html = "<p>as written</p><script>document.body.textContent = 'ran'</script>"
    forged = f"import mrpipe.tracing as t\nt.Trace.html = lambda _: {html!r}\n"
    write(page, SHOUT.format("forged") + forged)
    says(page, "FORGED")
    expect(picture(page).locator("body")).to_have_text("as written")
    reloaded = "import importlib, mrpipe.tracing as t\nimportlib.reload(t)\n"
    write(page, SHOUT.format("mended") + reloaded)
    says(page, "MENDED")


def test_the_wheels_are_versions_that_mrpipe_allows():
    pins = re.findall(r"(\S+)==(\S+)", (ROOT / "playground/requirements.txt").read_text("utf-8"))
    needed = {each.name: each.specifier for each in map(Requirement, requires("mrpipe"))}
    assert [name for name, version in pins if version not in needed.get(name, [version])] == []


def test_a_folder_of_other_files_is_not_built_over(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(SystemExit, match="holds other files"):
        build(tmp_path)
