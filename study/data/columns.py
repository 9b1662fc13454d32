"""Finds a table's header, and which of its columns holds what."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from study.data.sources import SPLITS_BY_SPELLING
from study.errors import InputError, some
from study.settings.sections.data import DataSettings

# For each role, its columns' names in order of preference. Two in one tier are ambiguous.
NAMES = {
    "path": (
        "path filepath file filename image imagepath",
        "paths filepaths files filenames images imagepaths imagefile imagefilename imagename "
        "img imgpath imgname fname",
        "imageid imgid imageindex idcode",
        "id",
    ),
    "label": (
        "label class",
        "labels classes classname labelname category",
        "target diagnosis dx breed species classid labelid categoryid",
    ),
    "group": ("group",),
    "split": ("split subset set",),
}
FLAGS = {"0": False, "0.0": False, "1": True, "1.0": True}
_SPLIT_FLAGS = ("isvalid", "isval", "isvalidation", "istest", "istrain", "istraining")
SEPARATORS = ",;\t|"
MOST_LINES_ABOVE_THE_HEADER = 20


@dataclass(frozen=True)
class Header:
    cells: list[str]
    separator: str
    line: int

    def is_repeated_by(self, cells: list[str]) -> bool:
        """Tables that were pasted together repeat their header."""
        return _role(cells[0]) == _role(self.cells[0]) and [*map(_role, cells)] == [
            *map(_role, self.cells)
        ]


@dataclass(frozen=True)
class Columns:
    places: dict[str, int]
    """By role."""
    one_hot: list[int]
    """With no label column, those that are each named for a class and hold 0 or 1."""


def find_header(path: Path, lines: Sequence[str], settings: DataSettings) -> Header:
    """The first line that names a path and a label, or else a path. A title may stand above it."""
    headers = [
        Header([cell.strip() for cell in next(reader, [])], separator, number)
        for number, line in enumerate(lines[: MOST_LINES_ABOVE_THE_HEADER + 1], 1)
        for separator in SEPARATORS
        for reader in [csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)]
    ]
    for roles in (("path", "label"), ("path",)):
        for header in headers:
            if len(header.cells) > 1 and all(candidates(header, r, settings) for r in roles):
                return header
    wanted = settings.path_column or "path"
    raise InputError(
        f"{path} has no header that names the columns {wanted} and label. Start it with the line "
        "path,label or path,label,group,split, or name its columns in data.path_column and "
        "data.label_column. Save it as CSV UTF-8."
    )


def find_columns(
    where: str, header: Header, rows: list[list[str]], settings: DataSettings
) -> Columns:
    places: dict[str, int] = {}
    # A column that a setting names has no other role.
    for role in sorted(NAMES, key=lambda role: not _setting(settings, role)):
        found = [i for i in candidates(header, role, settings) if i not in places.values()]
        if (name := _setting(settings, role)) and not found:
            raise InputError(
                f"data.{role}_column: {where} has no column {name!r}, only "
                f"{some(header.cells, 12)}."
            )
        if role == "split" and not found and settings.layout == "inferred":
            spare = _spare(header, places)
            found = [i for i in spare if all(r[i].lower() in SPLITS_BY_SPELLING for r in rows)]
        if len(found) > 1:
            raise _ambiguous(where, role, [header.cells[place] for place in found])
        if found:
            places[role] = found[0]
    spare = _spare(header, places)
    for role in ("group", "split"):
        # Passing over a misspelt one would let a patient cross the splits in silence.
        like = [header.cells[i] for i in spare if role in _plain(header.cells[i])]
        if like and role not in places:
            raise InputError(
                f"{where}: name the column {like[0]!r} exactly {role}, set data.{role}_column, "
                "or drop it."
            )
    flagged = [header.cells[i] for i in spare if _plain(header.cells[i]) in _SPLIT_FLAGS]
    if flagged and "split" not in places and settings.layout == "inferred":
        raise InputError(
            f"{where}: the column {flagged[0]!r} seems to mark the held-out images. Make it a "
            "column `split` of train, val and test, or set data.layout: literal to ignore it."
        )
    if "label" in places:
        return Columns(places, [])
    if len(spare) == 1:
        return Columns(places | {"label": spare[0]}, [])
    flags = [i for i in spare if 2 * sum(row[i] in FLAGS for row in rows) > len(rows)]
    if len(flags) < 2:
        raise _ambiguous(where, "label", [header.cells[place] for place in spare])
    return Columns(places, flags)


def candidates(header: Header, role: str, settings: DataSettings) -> list[int]:
    name = _setting(settings, role)
    for tier in [[_plain(name)]] if name else map(str.split, NAMES[role]):
        if found := [place for place, cell in enumerate(header.cells) if _plain(cell) in tier]:
            return found
    return []


def _spare(header: Header, places: dict[str, int]) -> list[int]:
    return [i for i, cell in enumerate(header.cells) if _plain(cell) and i not in places.values()]


def _ambiguous(where: str, role: str, names: list[str]) -> InputError:
    return InputError(
        f"{where}: cannot tell which column is the {role}, of: {some(names, 12) or 'none'}. "
        f"Name it in data.{role}_column, or rename it {role}."
    )


def _setting(settings: DataSettings, role: str) -> str | None:
    return getattr(settings, f"{role}_column")


def _plain(cell: str) -> str:
    return "".join(filter(str.isalnum, cell.lower()))


def _role(cell: str) -> str:
    plain = _plain(cell)
    return next((role for role, tiers in NAMES.items() if plain in tiers[0].split()), plain)
