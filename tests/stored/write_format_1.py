"""Wrote format_1/. Run it in an empty folder, with commit b91f096 on PYTHONPATH."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

SPACE = {
    "name": "stored",
    "data": {"source": "digits", "train_limit": 640, "val_limit": 50},
    "model": {"name": "test_vit", "pretrained": False, "depth": 1},
    "train": {"epochs": 4, "batch_size": 32, "attack_steps": 1, "learning_rate": 5e-3},
    "evaluate": {"epsilon": 0.05, "limit": 20, "preset": "apgd"},
    "search": {"trials": 2, "concurrent_trials": 1, "finalists": 2},
}
GAMMA = "train.gamma={low: 1e-6, high: 1e-3, log: true}"


def write_scans(folder):
    """12-bit files with masks and darker copies, all of which format 1 took as they came."""
    digits = load_digits()
    for label in range(3):
        (folder / str(label)).mkdir(parents=True)
        for number, image in enumerate(digits.images[digits.target == label][:40]):
            versions = {"": image * 255}
            if number < 5:
                versions |= {"_dark": image * 240, "_mask": (image > 8) * 4095}
            for suffix, pixels in versions.items():
                path = folder / f"{label}/{number}{suffix}.png"
                Image.fromarray(pixels.astype(np.uint16)).save(path)
    return folder


def start(command, *arguments):
    return subprocess.Popen([sys.executable, "-m", f"study.{command}", *arguments])


def stop_in_second_trial(output, *arguments):
    run = start("run", "--space", "space.yaml", "--output", output, *arguments)
    journal = Path(output, "trials.journal")
    while (
        not journal.exists() or b'"trial_id":1,"user_attr":{"epoch 1"' not in journal.read_bytes()
    ):
        time.sleep(0.01)
    run.terminate()
    run.wait()


if __name__ == "__main__":
    Path("space.yaml").write_text(json.dumps(SPACE))
    start("run", "--space", "space.yaml", "--set", GAMMA, "--output", "finished").wait()
    write_scans(Path("scans"))
    sizes = "model.image_size={choices: [8, 12]}"
    stop_in_second_trial("stopped", "--set", GAMMA, "--set", sizes, "--data", "scans")
    start("train", "--space", "space.yaml", "--output", "model").wait()
    start("evaluate", "model", "--limit", "10").wait()
    shutil.rmtree("scans")
