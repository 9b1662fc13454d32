"""`python -m study.report`: write report.html for a study, even a running one, or a model."""

import argparse
from pathlib import Path

from study.command import finish
from study.imports import heavy_imports


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m study.report",
        description="Write DIR/report.html for a finished or a running study, or for a model.",
    )
    parser.add_argument("folder", metavar="DIR", type=Path, help="a study or a model folder")
    parser.add_argument(
        "--show-images",
        action="store_true",
        help="include adversarial examples of your own images, which others may then see",
    )
    arguments = parser.parse_args()
    folder, show_images = arguments.folder, arguments.show_images
    # These bring in Matplotlib, with torch or Optuna, which --help need not wait for.
    if (folder / "model.json").exists() and not (folder / "study.json").exists():
        with heavy_imports():
            from study.results.report.model_page import write_model_report

        path = write_model_report(folder, show_images)
    else:
        with heavy_imports():
            from study.results.report.page import write_report
            from study.store.folder import read_study

        path = write_report(read_study(folder), show_images)
    print(f"Written to {path}")


if __name__ == "__main__":
    finish(main)
