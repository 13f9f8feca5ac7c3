"""Measure the page of `hf-han explain --html`: its size, and the time until it has answered a search.

    python benchmarks/report_page.py --input FILE

It needs the `test` extra, and `chromium` and `firefox-esr` on PATH. Each round opens the page in a running browser.
"""

import argparse
import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
from marionette_driver.marionette import Marionette
from playwright.sync_api import sync_playwright

from hf_han.cli import main as run_command

_DOCUMENT_COUNT = 5_000
_TIMED_ROUNDS = 3
# Resolves once the first cards, and then those of a search, have been painted.
_SEARCH_SCRIPT = """(async () => {
  const waitForPaint = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  do await waitForPaint(); while (!document.body.classList.contains("loaded"));
  const input = Object.assign(document.querySelector("[name=search]"), { value: "zombie" });
  input.dispatchEvent(new Event("input", { bubbles: true }));
  await waitForPaint();
  return document.getElementById("shown").value;
})()"""


def measure_child_cpu_seconds() -> dict[int, float]:
    children = {child.pid for child in psutil.Process().children(recursive=True)}
    processes = (process for process in psutil.process_iter(["cpu_times"]) if process.pid in children)
    return {process.pid: sum(process.info["cpu_times"][:2]) for process in processes}


def measure_browser(url: str, navigate: Callable[[str], Any], evaluate: Callable[[str], str]) -> dict[str, Any]:
    """Return medians. The CPU time is that of all the browser's processes, so other load changes it little."""
    wall_seconds, cpu_seconds = [], []
    for _ in range(_TIMED_ROUNDS):
        navigate("about:blank")
        cpu_before, start = measure_child_cpu_seconds(), time.perf_counter()
        navigate(url)
        matches = evaluate(_SEARCH_SCRIPT)
        wall_seconds.append(time.perf_counter() - start)
        cpu_seconds.append(sum(total - cpu_before.get(pid, 0) for pid, total in measure_child_cpu_seconds().items()))
    medians = (round(statistics.median(values), 2) for values in (wall_seconds, cpu_seconds))
    return dict(zip(("wall_seconds", "cpu_seconds"), medians, strict=True)) | {"matches": matches}


def measure_page(path: Path) -> dict[str, Any]:
    results: dict[str, Any] = {"megabytes": round(path.stat().st_size / 1e6, 1)}
    with sync_playwright() as driver:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        page = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        results["chromium"] = measure_browser(path.as_uri(), page.goto, page.evaluate)
    options = {"headless": True, "gecko_log": str(path.with_suffix(".log")), "prefs": {"network.dns.disabled": True}}
    client = Marionette(app="fxdesktop", bin=shutil.which("firefox-esr"), port=0, **options)
    try:
        client.start_session()
        results["firefox"] = measure_browser(
            path.as_uri(), client.navigate, lambda script: client.execute_script(f"return {script}", sandbox=None)
        )
    finally:
        client.cleanup()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--input", required=True, help="labelled film reviews")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/report_page.json"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "page.html")
        if run_command(["explain", "--input", arguments.input, "--limit", str(_DOCUMENT_COUNT), "--html", str(path)]):
            raise SystemExit(1)
        print(result := json.dumps(measure_page(path), indent=2))
    arguments.output.write_text(result + "\n")


if __name__ == "__main__":
    main()
