"""`python -m study.predict`: a CSV row for each image, with its likeliest classes."""

import argparse
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

from study.command import finish
from study.errors import InputError, some
from study.files import check_writable, refuse_to_replace
from study.imports import heavy_imports
from study.results.console import progress_bar, say
from study.results.spreadsheet import write_csv, write_rows
from study.settings.validation import validate_as
from study.settings.values import Count

_OUR_HEADER = re.compile(rb"path,label,probability(,label_\d+,probability_\d+)*,error\n")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m study.predict",
        description="Classify images, and write CSV. An unreadable file gets a row with its error.",
    )
    add = parser.add_argument
    add("model", metavar="MODEL_DIR", help="a model folder, or a study for its winner")
    add("files", metavar="FILE_OR_FOLDER", nargs="+", help="folders are read to any depth")
    add("--output", metavar="FILE.csv", type=Path, help="default: standard output")
    add("--top", metavar="N", default=3, help="how many classes to give (default: 3)")
    add("--exact", action="store_true", help="run every image in float32, not only close calls")
    arguments = parser.parse_args(argv)
    top, output = validate_as(Count, "--top", arguments.top), arguments.output
    if output:
        _check_output(output)
    with heavy_imports():  # torch, which --help need not wait for.
        from study.models.hardware import keep_freed_memory
        from study.models.inference import Predictor, list_images

    keep_freed_memory()
    items, others = list_images(arguments.files)
    if not items:
        only = f" There are only: {some(others, 3)}" * bool(others)
        raise InputError(f"No image files are in {some(arguments.files, 3)}.{only}")
    predictor, stdout = Predictor(arguments.model, top, arguments.exact), sys.stdout
    # On a terminal, the rows are progress enough.
    is_shown = not output and stdout.isatty()
    bar: Any = nullcontext(lambda share, note: None) if is_shown else progress_bar("Classifying")
    with redirect_stdout(sys.stderr):
        if others:
            say(f"Passed over {len(others):,} files that are not images: {some(others, 3)}")
        with bar as update:
            rows = _watched(predictor.rows(items), len(items), update)
            if output:
                _check_output(output)
                write_csv(output, predictor.columns, rows)
            else:
                write_rows(stdout, predictor.columns, rows)
        if output:
            say(f"Written to {output}")


def _check_output(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"--output: {path} is a folder. Name a file.")
    check_writable(path.parent)
    if path.is_file():
        with path.open("rb") as file:
            if _OUR_HEADER.fullmatch(file.readline(2**20)):
                return
    refuse_to_replace([path] if path.exists() else [])


def _watched(
    rows: Iterator[dict[str, Any]], count: int, update: Callable[[float, str], None]
) -> Iterator[dict[str, Any]]:
    """If no file can be read, it fails before an earlier output is replaced."""
    bad, first = 0, ""
    for done, row in enumerate(rows, 1):
        if "error" in row:
            bad, first = bad + 1, first or f"{row['path']} ({row['error']})"
        if done % 64 == 0:
            update(done / count, f"{done:,} of {count:,}")
        yield {key: round(v, 6) if isinstance(v, float) else v for key, v in row.items()}
    if bad == count:
        raise InputError(f"No image can be read, such as {first}.")
    if bad:
        say(f"{bad:,} of {count:,} files cannot be read, such as {first}. Their rows say why.")


if __name__ == "__main__":
    finish(main)
