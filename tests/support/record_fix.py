"""Runs in flow's Python: records the click that the bundle `short` lacks.

Arguments: MockMed's entry page, and the directory to record into.
"""

import sys
from pathlib import Path

from openadapt_flow.backends.playwright_backend import PlaywrightBackend
from openadapt_flow.recorder import Recorder

url, directory = sys.argv[1:]
backend, close = PlaywrightBackend.launch(url, headless=True)
try:
    backend.page.locator(".open-btn").first.click()
    box = backend.page.locator("#new-encounter").bounding_box()
    recorder = Recorder(backend, Path(directory), app_url=url)
    recorder.click(round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2))
    recorder.finish()
finally:
    close()
