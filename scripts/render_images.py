"""Render the screenshots in docs/images with the bundled model. It needs the `test` extra, and `chromium` on PATH."""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from playwright.sync_api import sync_playwright

from hf_han import HANPredictor
from hf_han.cli import main as run_command
from hf_han.data import SAMPLE_PATH
from hf_han.explanation import render_fragment

_IMAGE_DIRECTORY = Path(__file__).resolve().parents[1] / "docs" / "images"
_REVIEW = (  # Model-written.
    "I saw this on a Sunday with my brother. The first half hour is slow and the dialogue is often clumsy. "
    "Then the two sisters finally meet, and the film becomes something wonderful. It runs for about two hours. "
    "Both leads are superb, and the ending moved me to tears."
)
_FRAGMENT_STYLE = "body { margin: 12px; font: 16px system-ui, sans-serif; } .han-glossary { display: none; }"


def main() -> None:
    fragment = render_fragment(HANPredictor.from_pretrained("han-imdb").explain(_REVIEW))
    with tempfile.TemporaryDirectory() as directory, chdir(directory), sync_playwright() as driver:
        shutil.copy(SAMPLE_PATH, "reviews.csv")
        if run_command(["explain", "--input", "reviews.csv", "--html", "page.html"]):
            raise SystemExit(1)
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1280, "height": 680})
        page.goto(Path("page.html").resolve().as_uri())
        page.wait_for_selector("body.loaded")
        page.screenshot(path=_IMAGE_DIRECTORY / "page.png")
        page = browser.new_page(viewport={"width": 780, "height": 100}, device_scale_factor=1.5)
        page.set_content(f"<!doctype html><style>{_FRAGMENT_STYLE}</style>{fragment}")
        page.screenshot(path=_IMAGE_DIRECTORY / "explanation.png", full_page=True)


if __name__ == "__main__":
    main()
