"""The README's study, beside release 0.1.0's and a 3×3×3 grid of plain loops, and its start.

Each side's figures are kept in --output, so the sides can run one at a time.
"""

import argparse
import json
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path

from benchmarks.measure import header, python, row
from study.environment import environment

ROOT = Path(__file__).parents[1]
STUDY = ("-m", "study.run", "--space", "trh_gamma")
Figures = dict[str, float]


@contextmanager
def using(code: Path) -> Iterator[Path]:
    """Commands run this folder's code. Yields a folder for their output."""
    with tempfile.TemporaryDirectory() as scratch:
        variables = {"PYTHONPATH": str(code), "MLFLOW_TRACKING_URI": f"sqlite:///{scratch}/ml.db"}
        with chdir(code), environment(variables, keep_users=False):
            python(*STUDY, "--gather")  # No side pays for the download.
            yield Path(scratch, "study")


def whole_study(code: Path, *options: str) -> Figures:
    with using(code) as folder:
        early: Figures = {}
        ended, started = threading.Event(), time.perf_counter()

        def watch() -> None:
            while not ended.wait(0.1) and not early:
                if (folder / "report.html").exists():
                    early["early seconds"] = time.perf_counter() - started
                    early["early robust"] = _robust(folder)

        threading.Thread(target=watch, daemon=True).start()
        run = python(*STUDY, *options, "--output", folder, sample_seconds=5)
        ended.set()
        print(run.output)
        figures = {"seconds": run.seconds, "robust": _robust(folder), "MiB": run.peak_mib}
        return figures | early | _busy_share(folder / "study.log", run.output)


def _robust(folder: Path) -> float:
    return json.loads((folder / "summary.json").read_bytes())["best"]["evaluation"]["robust"]


def _busy_share(log: Path, output: str) -> Figures:
    """From when each worker was ready, up to now. Saving checkpoints counts as busy."""
    text = log.read_text("utf-8") if log.exists() else ""
    found = re.search(r"(?m)^(\S+ \S+) .* busy for ([\d.]+) s of ([\d.]+) s", text)
    if not found or not (groups := re.search(r"Device +(\d+)", output)):
        return {}
    since = (datetime.now() - datetime.fromisoformat(found[1])).total_seconds()
    return {"busy": float(found[2]) / (float(found[3]) + int(groups[1]) * since)}


def grid(release: Path) -> Figures:
    """That release has the loops, and the recipe that they follow."""
    with using(release) as folder:
        run = python("-m", "benchmarks.end_to_end", "study", "--plain", folder, sample_seconds=5)
    return {"seconds": run.seconds, "robust": float(run.output.split()[-1]), "MiB": run.peak_mib}


def start(code: Path) -> Figures:
    def latest(folder: Path) -> float:
        return max((p.stat().st_mtime for p in folder.glob("checkpoints/*/*.pt")), default=0)

    def is_saved(folder: Path, before: float) -> bool:
        return latest(folder) > before

    figures = {}
    with using(code) as folder:
        for name in ("seconds", "resumed seconds"):
            until = partial(is_saved, folder, latest(folder))
            run = python(*STUDY, "--output", folder, until=until)
            figures |= {name: run.seconds, "MiB": run.peak_mib}
    return figures


def show(found: dict[str, Figures]) -> None:
    rows = [
        ("The study, whole", "study", "", "release", ""),
        ("The study, to its early result", "study", "early ", "grid", ""),
        ("To the first checkpoint", "start", "", "release-start", ""),
        ("The same, resumed", "start", "resumed ", "release-start", "resumed "),
    ]
    header("Work", "Side", "Seconds", "Against study", "Robust", "Peak MiB")
    for title, ours, our_part, theirs, their_part in rows:
        for side, part in ((ours, our_part), (theirs, their_part)):
            if figures := found.get(side):
                seconds, robust = figures[f"{part}seconds"], figures.get(f"{part}robust")
                ratio = (
                    f"{seconds / found[ours][f'{our_part}seconds']:.2f}" if ours in found else ""
                )
                share = "" if robust is None else f"{robust:.1%}"
                row(title, side, f"{seconds:.1f}", ratio, share, f"{figures['MiB']:,.0f}")
    if "study" in found:
        print(f"\nAfter start-up, workers were busy for {found['study']['busy']:.0%} of the time.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    sides: dict[str, Callable[[], Figures]] = {
        "study": lambda: whole_study(ROOT, *(f"--set={each}" for each in arguments.set)),
        "start": lambda: start(ROOT),
        "release": lambda: whole_study(arguments.release.resolve()),
        "release-start": lambda: start(arguments.release.resolve()),
        "grid": lambda: grid(arguments.release.resolve()),
    }
    parser.add_argument("--sides", nargs="*", choices=sides, default=list(sides))
    parser.add_argument("--release", type=Path, help="a folder with the files of commit b91f096")
    parser.add_argument("--set", action="append", default=[], help="for the side `study`")
    parser.add_argument("--output", type=Path, default=Path("studies/benchmark-end-to-end"))
    arguments = parser.parse_args()
    if not arguments.release and set(arguments.sides) - {"study", "start"}:
        parser.error("these sides need --release")
    arguments.output.mkdir(parents=True, exist_ok=True)
    for side in arguments.sides:
        (arguments.output / f"{side}.json").write_text(json.dumps(sides[side]()))
    show({path.stem: json.loads(path.read_bytes()) for path in arguments.output.glob("*.json")})
