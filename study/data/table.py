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

from study.data.columns import FLAGS, Columns, Header, find_columns, find_header
from study.data.locating import locate
from study.data.sources import SPLITS_BY_SPELLING, Source, listings
from study.errors import InputError, some
from study.settings.sections.data import DataSettings

# How spreadsheets and data frames write a cell that has no value.
_MISSING = ("", "#n/a", "n/a", "na", "nan", "null")


class _Row(NamedTuple):
    path: str
    label: str
    group: str
    split: str
    line: int


def open_table(path: Path, settings: DataSettings) -> Source:
    try:
        text = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    header = find_header(path, text, settings)
    if not (lines := dict(_read(path, text, header))):
        raise InputError(f"{path} lists no images below its header.")
    columns = find_columns(f"{path}, line {header.line}", header, list(lines.values()), settings)
    rows = [_row(f"{path}, line {n}", header, columns, cells, n) for n, cells in lines.items()]
    _check_spellings(path, rows, stray=".,;" if settings.layout == "inferred" else "")
    _check_groups(path, rows)
    folder, names = locate(path, [row.path for row in rows], settings.root)
    rows = [_Row(name, *row[1:]) for name, row in zip(names, rows, strict=True)]
    rows = _each_image_once(path, sorted(rows))
    splits = listings(row[:4] for row in rows)
    note = _note(rows, header, columns) + f" Images are in {folder}." * (folder != path.parent)
    return Source(splits, folder=folder, is_flat=not rows[0].split, note=note)


def _note(rows: list[_Row], header: Header, columns: Columns) -> str:
    used = [f"{role} from {header.cells[place]!r}" for role, place in columns.places.items()]
    if columns.one_hot:
        used.append(f"label from {len(columns.one_hot)} columns of 0 and 1")
    note = f"Columns: {', '.join(used)}."
    taken = {*columns.places.values(), *columns.one_hot}
    if unused := [cell for place, cell in enumerate(header.cells) if cell and place not in taken]:
        note += f" Not used: {some(unused, 12)}."
    if not (count := len({row.group for row in rows} - {""})):
        hint = " If a column names a patient or a part, set data.group_column." * bool(unused)
        return f"{note} No groups are given.{hint}"
    note += f" {count:,} groups, each kept in one split."
    if loose := sum(not row.group for row in rows):
        note += f" Images with no group: {loose:,}."
    return note


def _read(path: Path, text: list[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number, and as many cells as the header has."""
    separator, width = header.separator, len(header.cells)
    reader = csv.reader(text[header.line :], delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            where = f"{path}, line {(line := header.line + reader.line_num)}"
            if any(separator in cell and "\n" in cell for cell in cells):
                raise InputError(f"{where}: a double quote above is not closed on its own line.")
            cells = [cell.strip() for cell in cells]
            if any(cells[width:]):
                raise InputError(
                    f"{where}: more cells than the header has. Put a value with {separator!r} "
                    "in it between double quotes."
                )
            if any(cells) and not header.is_repeated_by(cells):
                yield line, cells + [""] * (width - len(cells))
    except csv.Error as error:
        raise InputError(f"{path}, line {header.line + reader.line_num}: {error}.") from None


def _row(where: str, header: Header, columns: Columns, cells: list[str], line: int) -> _Row:
    values = {role: cells[place] for role, place in columns.places.items()}
    if columns.one_hot:
        flags = {header.cells[place]: FLAGS.get(cells[place]) for place in columns.one_hot}
        if odd := [name for name, flag in flags.items() if flag is None]:
            raise InputError(f"{where}: the class column {odd[0]!r} must hold 0 or 1.")
        marked = [name for name, flag in flags.items() if flag]
        if len(marked) != 1:
            raise InputError(
                f"{where}: {len(marked)} of the class columns hold a 1, but an image must have one "
                "class. To learn one column's 0 and 1, name it in data.label_column."
            )
        values["label"] = marked[0]
    for column in ("path", "label"):
        if values[column].lower() in _MISSING:
            raise InputError(f"{where}: the {column} is missing ({values[column]!r}).")
    if any(unicodedata.category(character) == "Cc" for character in values["label"]):
        raise InputError(f"{where}: the label {values['label']!r} has a control character.")
    if "split" in values and values["split"].lower() not in SPLITS_BY_SPELLING:
        raise InputError(f"{where}: the split {values['split']!r} must be train, val or test.")
    return _Row(
        posixpath.normpath(values["path"].replace("\\", "/")),
        unicodedata.normalize("NFC", values["label"]),
        # Two spellings of a group count as one, since keeping too much together does no harm.
        _gist(group) if (group := values.get("group", "")).lower() not in _MISSING else "",
        SPLITS_BY_SPELLING.get(values.get("split", "").lower(), ""),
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


def _check_spellings(path: Path, rows: list[_Row], stray: str) -> None:
    """`stray` characters at a label's end do not make it another."""
    seen: dict[str, _Row] = {}
    for row in {row.label: row for row in rows}.values():
        if (other := seen.setdefault(_gist(row.label.rstrip(stray)), row)) is not row:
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
