"""A CSV file of paths and labels, with optional groups and splits, in the place of a folder."""

import csv
import io
import posixpath
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import NamedTuple

from study.data.sources import SPLIT_NAMES, Listing, Source
from study.errors import InputError

COLUMNS = {
    "path": ("path", "filepath", "file", "filename", "image", "imagepath"),
    "label": ("label", "class"),
    "group": ("group",),
    "split": ("split", "subset", "set"),
}
SEPARATORS = ",;\t|"
MOST_LINES_ABOVE_THE_HEADER = 20
_SPLITS = {spelling: split for split, spellings in SPLIT_NAMES.items() for spelling in spellings}
# How spreadsheets and data frames write a cell that has no value.
_MISSING = ("", "#n/a", "n/a", "na", "nan", "null")


class _Row(NamedTuple):
    path: str
    label: str
    group: str
    split: str
    line: int


def open_table(path: Path) -> Source:
    try:
        text = io.StringIO(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    separator, header, above = _find_header(path, text)
    rows = _each_image_once(path, sorted(_read(path, text, separator, header, above)))
    if not rows:
        raise InputError(f"{path} lists no images below its header.")
    _check_spellings(path, rows)
    _check_groups(path, rows)
    splits = {}
    for split in SPLIT_NAMES:
        if chosen := [row for row in rows if (row.split or "train") == split]:
            # An image with no group is one of its own.
            groups = [row.group or f"/{row.path}" for row in chosen]
            splits[split] = Listing(
                [row.path for row in chosen],
                [row.label for row in chosen],
                groups if any(row.group for row in chosen) else None,
            )
    count, unused = len({row.group for row in rows} - {""}), set(header) - {*COLUMNS, ""}
    note = f"{count:,} groups, each kept in one split." if count else "No groups are given."
    if count and (loose := sum(not row.group for row in rows)):
        note += f" Images with no group: {loose:,}."
    if unused:
        note += f" Columns not used: {', '.join(sorted(unused))}."
        note += " If one names a patient or a part, rename it group." * (not count)
    return Source(splits, folder=path.parent, is_flat=not rows[0].split, note=note)


def _read(
    path: Path, text: io.StringIO, separator: str, header: list[str], above: int
) -> Iterator[_Row]:
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            where = f"{path}, line {(line := above + reader.line_num)}"
            if any(separator in cell and "\n" in cell for cell in cells):
                raise InputError(f"{where}: a double quote above is not closed on its own line.")
            cells = [cell.strip() for cell in cells]
            if any(cells[len(header) :]):
                raise InputError(
                    f"{where}: more cells than the header has. Put a value with {separator!r} "
                    "in it between double quotes."
                )
            # Tables that were pasted together repeat their header.
            is_header = _column_names(cells[:1]) == header[:1] and _column_names(cells) == header
            if any(cells) and not is_header:
                values = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
                yield _row(where, values, line)
    except csv.Error as error:
        raise InputError(f"{path}, line {above + reader.line_num}: {error}.") from None


def _find_header(path: Path, text: io.StringIO) -> tuple[str, list[str], int]:
    """The separator, the columns' names and the header's line. A title may stand above it."""
    for number in range(1, MOST_LINES_ABOVE_THE_HEADER + 2):
        line = text.readline(100_000)
        for separator in SEPARATORS:
            names = _column_names(next(csv.reader([line], delimiter=separator), []))
            if {"path", "label"} <= set(names):
                _check_header(f"{path}, line {number}", names)
                return separator, names, number
    raise InputError(
        f"{path} has no header that names the columns path and label. Start it with the line "
        "path,label or path,label,group,split, and save it as CSV UTF-8."
    )


def _check_header(where: str, names: list[str]) -> None:
    for column in COLUMNS:
        if names.count(column) > 1:
            raise InputError(f"{where}: two columns could be the {column}. Rename one.")
    for column in ("group", "split"):
        # Passing over a misspelt one would let a patient cross the splits in silence.
        if column not in names and (like := [name for name in names if column in name]):
            raise InputError(f"{where}: name the column {like[0]!r} exactly {column}, or drop it.")


def _column_names(cells: list[str]) -> list[str]:
    plain = ("".join(filter(str.isalnum, cell.lower())) for cell in cells)
    return [next((c for c, names in COLUMNS.items() if name in names), name) for name in plain]


def _row(where: str, values: dict[str, str], line: int) -> _Row:
    for column in ("path", "label"):
        if values[column].lower() in _MISSING:
            raise InputError(f"{where}: the {column} is missing ({values[column]!r}).")
    if any(unicodedata.category(character) == "Cc" for character in values["label"]):
        raise InputError(f"{where}: the label {values['label']!r} has a control character.")
    if "split" in values and values["split"].lower() not in _SPLITS:
        raise InputError(f"{where}: the split {values['split']!r} must be train, val or test.")
    return _Row(
        posixpath.normpath(values["path"].replace("\\", "/")),
        unicodedata.normalize("NFC", values["label"]),
        # Two spellings of a group count as one, since keeping too much together does no harm.
        _gist(group) if (group := values.get("group", "")).lower() not in _MISSING else "",
        _SPLITS.get(values.get("split", "").lower(), ""),
        line,
    )


@cache
def _gist(text: str) -> str:
    """The same for `Cat` and `cat`, and for `1`, `01` and `1.0`."""
    try:
        return str(Decimal(text.replace(",", ".")).normalize())
    except ArithmeticError:
        visible = "".join(each for each in text if unicodedata.category(each) != "Cf")
        return " ".join(unicodedata.normalize("NFKC", visible).casefold().split())


def _each_image_once(path: Path, rows: list[_Row]) -> list[_Row]:
    kept: dict[str, _Row] = {}
    for row in rows:
        if (first := kept.setdefault(row.path, row))[:4] != row[:4]:
            raise InputError(
                f"{path}, lines {first.line} and {row.line}: {row.path} is listed twice, with "
                "another label, group or split. Keep one."
            )
    return list(kept.values())


def _check_spellings(path: Path, rows: list[_Row]) -> None:
    seen: dict[str, _Row] = {}
    for row in {row.label: row for row in rows}.values():
        if (other := seen.setdefault(_gist(row.label), row)) is not row:
            raise InputError(
                f"{path}, lines {other.line} and {row.line}: the labels {other.label!r} and "
                f"{row.label!r} may be one class. Spell them alike, or more differently."
            )


def _check_groups(path: Path, rows: list[_Row]) -> None:
    seen: dict[str, _Row] = {}
    for row in rows:
        if row.group and (other := seen.setdefault(row.group, row)).split != row.split:
            raise InputError(
                f"{path}, lines {other.line} and {row.line}: one group is in both {other.split} "
                f"and {row.split}. Keep it in one, or drop the split column to have them carved."
            )
