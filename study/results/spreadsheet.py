"""CSV files in which users' text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

from study.files import replacing


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    with replacing(path) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        write_rows(text, columns, rows)
        text.detach()


def write_rows(text: TextIO, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)


def _inert(value: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    if not isinstance(value, str):
        return value
    value = value.replace("\r", "\\r")  # Python 3.11 leaves it unquoted, so it would end the row.
    return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t")) else value
