"""Drive the gallery and the sweep's report in headless Chromium, from folders that have been moved.

pip install playwright pillow, and have chromium on PATH.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import Browser, Page, expect, sync_playwright

HOSTILE = [
    "red </script><img src=x onerror=document.title='run'> & <b>bold</b>",
    "blue \"double\" 'single' $(touch run) `touch run`; touch run \\",
    '=HYPERLINK("x") green\nsecond line',
    "-white {a|b} __c__",
]
PLAIN = [f"a {colour} {shape}" for colour in ("yellow", "purple") for shape in ("star", "heart", "circle", "square")]
QUICK = ["--model", "demo", "--steps", "8"]
DESKTOP, PHONE = (1400, 900), (390, 800)


def animaflow(*arguments: str | Path) -> list[str]:
    done = subprocess.run(["animaflow", *arguments], check=False, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def pixels(file: str | Path) -> bytes:
    return Image.open(file).tobytes()


def moved(folder: str) -> Path:
    return Path(folder).rename(f"{folder} #1 50% é").resolve()


def opened(browser: Browser, file: Path, size: tuple[int, int] = DESKTOP, scripts: bool = True) -> Page:
    page = browser.new_page(viewport={"width": size[0], "height": size[1]}, java_script_enabled=scripts, offline=True)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(file.as_uri())
    return page


def shown_file(page: Page) -> str:
    page.wait_for_function("document.getElementById('full').naturalWidth > 0")
    return page.locator("#file").inner_text()


def check_gallery(browser: Browser) -> Path:
    Path("prompts.jsonl").write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in HOSTILE + PLAIN))
    animaflow("batch", "prompts.jsonl", "--wildcards", "off", "-o", "night", *QUICK)
    folder = moved("night")
    with (folder / "index.csv").open(newline="") as table:
        rows = list(csv.DictReader(table))
    assert [row["prompt"] for row in rows] == [("'" if text[0] in "=-" else "") + text for text in HOSTILE + PLAIN]
    page = opened(browser, folder / "gallery.html")
    tiles = page.locator("#grid .tile")

    for query, count in [("purple", 4), ("purple -star", 3), ('"yellow heart"', 1), ("steps:9", 0), ("steps:8", 12)]:
        page.fill("#search", query)
        expect(tiles).to_have_count(count)

    tiles.first.locator("a").click()
    for index, prompt in enumerate(HOSTILE):
        assert shown_file(page) == rows[index]["file"]
        assert prompt in page.locator("#settings dd").all_text_contents()
        page.keyboard.press("c")
        expect(page.locator("#said")).to_have_text("Copied.")
        command = page.evaluate("navigator.clipboard.readText()")
        made = subprocess.run(["sh", "-c", command], capture_output=True, text=True, check=True).stdout.strip()
        assert pixels(made) == pixels(folder / rows[index]["file"]), command
        page.keyboard.press("p")
        page.keyboard.press("ArrowRight")
    assert page.title() == "night" and not Path("run").exists()
    page.keyboard.press("Escape")
    expect(page.locator("#viewer")).to_be_hidden()

    tiles.last.locator("button").click()
    page.reload()
    page.click("#only-picks")
    expect(tiles).to_have_count(5)
    with page.expect_download() as download:
        page.click("#export")
    download.value.save_as("picks.toml")
    picked = [pixels(folder / row["file"]) for row in [*rows[:4], rows[-1]]]
    assert [pixels(file) for file in animaflow("batch", "picks.toml", "-o", "again")] == picked
    larger = animaflow("batch", "picks.toml", "-o", "best", "--hires", "1.5")
    assert [Image.open(file).size for file in larger] == [(192, 192)] * 5
    return folder / "gallery.html"


def check_report(browser: Browser) -> Path:
    axes = ["--sampler", "euler,guided_wls", "--steps", "2..10", "--rows", "sampler", "--columns", "steps"]
    animaflow("sweep", HOSTILE[0], "--model", "demo", "--seed", "1", *axes, "-o", "study")
    folder = moved("study")
    with (folder / "results.csv").open(newline="") as table:
        rows = {(row["sampler"], row["steps"]): row for row in csv.DictReader(table)}
    page = opened(browser, folder / "report.html")
    page.locator(".tile[data-reference] a").first.click()
    for key, place in [("ArrowUp", ("euler", "2")), ("ArrowRight", ("euler", "3")), ("ArrowDown", ("guided_wls", "3"))]:
        page.keyboard.press(key)
        assert shown_file(page) == rows[place]["file"], key
    for wanted in ["reference", "file"]:
        page.keyboard.press("r")
        assert page.locator("#full").evaluate("picture => picture.src") == (folder / rows[place][wanted]).as_uri()
    assert HOSTILE[0] in page.locator("#settings dd").all_text_contents() and page.title() != "run"
    page.keyboard.press("Escape")

    page.fill("#search", "sampler:euler")
    expect(page.locator(".tile[data-card]:not(.dim)")).to_have_count(9)
    grid = page.locator(".gallery")
    assert grid.evaluate("grid => grid.clientWidth") > 0.9 * DESKTOP[0]
    grid.evaluate("grid => grid.scrollTo(9999, 0)")
    expect(grid.locator("tbody th").first).to_be_in_viewport()
    return folder / "report.html"


def check_looks(browser: Browser, file: Path, pictures: int, screenshots: Path | None) -> None:
    assert opened(browser, file, scripts=False).locator(".tile a[href] img").count() >= pictures
    for name, size in [("desktop", DESKTOP), ("phone", PHONE)]:
        page = opened(browser, file, size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size[0], f"{file.name} is too wide on a {name}"
        if screenshots:
            page.screenshot(path=screenshots / f"{file.stem}-{name}.png", full_page=True)
            page.locator(".tile a[href]").first.click()
            page.screenshot(path=screenshots / f"{file.stem}-{name}-viewer.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--screenshots", type=lambda name: Path(name).resolve(), metavar="DIR")
    args = parser.parse_args()
    os.environ["PATH"] = f"{args.binary.resolve().parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as work, sync_playwright() as playwright:
        os.chdir(work)
        os.environ["XDG_CONFIG_HOME"] = work
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        check_looks(browser, check_gallery(browser), 12, args.screenshots)
        check_looks(browser, check_report(browser), 18, args.screenshots)
    print("the gallery and the report work in Chromium")


if __name__ == "__main__":
    main()
