"""`python -m study.report`: write report.html for a finished or a running study."""

import argparse
from pathlib import Path

from study.command import finish
from study.imports import heavy_imports


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m study.report",
        description="Write DIR/report.html for a finished or a running study.",
    )
    parser.add_argument("folder", metavar="DIR", type=Path, help="the study folder")
    parser.add_argument(
        "--show-images",
        action="store_true",
        help="include adversarial examples of your own images, which others may then see",
    )
    arguments = parser.parse_args()
    # These bring in Optuna and Matplotlib, which --help need not wait for.
    with heavy_imports():
        from study.results.report.page import write_report
        from study.store.folder import read_study

    print(f"Written to {write_report(read_study(arguments.folder), arguments.show_images)}")


if __name__ == "__main__":
    finish(main)
