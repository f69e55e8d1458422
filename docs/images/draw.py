"""Redraw the pictures in this folder: `python docs/images/draw.py`. It needs Chromium."""

import runpy
import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from mrpipe import map_values, mapreducer, trace

HERE = Path(__file__).resolve().parent

by_count = mapreducer(lambda word, n: [(n, word)], lambda n, words: words, name="words by count")


def draw(browser, name, traced, click=None):
    page = browser.new_page(viewport={"width": 1200, "height": 400}, device_scale_factor=1.5)
    page.set_content(traced.html())
    if click:
        page.locator(".mr-item", has_text=click).last.click()
        page.mouse.move(0, 0)
        page.evaluate("scrollTo(0, 0)")
    page.screenshot(path=HERE / name, full_page=True, animations="disabled")
    # A palette makes the file a third of the size.
    image = Image.open(HERE / name).convert("RGB")
    image.quantize(kmeans=50).save(HERE / name, optimize=True)


if __name__ == "__main__":
    example = runpy.run_path(str(HERE.parent.parent / "examples" / "word_count.py"))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        draw(browser, "trace.png", trace(example["job"], example["data"]))
        three = trace(example["job"] | by_count | map_values(len), example["data"])
        draw(browser, "pipeline.png", three, click="['or', 'not', 'is']")
