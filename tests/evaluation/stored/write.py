"""Wrote the two folders beside it. Run it there, with commit b91f096 on PYTHONPATH."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    command = [sys.executable, "-m", "study.evaluate", "../../stored/format_1/model"]
    command += ["--limit", "10", "--epsilon", "0.02", "0.05", "0.1", "--output", "finished"]
    run = subprocess.Popen([*command, "--workers", "1"])
    Path("half_done").mkdir()
    while run.poll() is None:
        for path in Path("finished").glob("progress-*.npz"):
            if not np.load(path)["status"][1, 2:].any():  # Before FAB at the second radius.
                shutil.copy(path, "half_done")
        time.sleep(0.05)
    for name in ("images.csv", "examples.png"):
        Path("finished", name).unlink()
