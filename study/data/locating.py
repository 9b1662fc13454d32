"""Finds the files that a table lists, which may lack their folder or their suffix."""

import os
import posixpath
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

from study.data.sources import IMAGE_SUFFIXES
from study.data.walk import entries, subfolders
from study.errors import InputError, some

SAMPLE = 50


def locate(table: Path, names: list[str], root: str | None) -> tuple[Path, list[str]]:
    """The folder that the names start from, and each name with its suffix.

    It is `root` or the table's own folder if any of the files is there, or else the one subfolder
    that has the most of them. Files that are missing are named when the images are read.
    """

    @cache
    def by_stem(folder: str) -> dict[str, list[str]]:
        suffixes = defaultdict(list)
        with suppress(InputError, ValueError):
            for stem, suffix in (posixpath.splitext(entry.name) for entry in entries(folder)):
                if suffix.lower() in IMAGE_SUFFIXES:
                    suffixes[stem].append(suffix)
        return suffixes

    def complete(folder: Path, name: str) -> str:
        if name.lower().endswith(IMAGE_SUFFIXES) or _is_file(folder, name):
            return name
        parent, stem = posixpath.split(name)
        suffixes = by_stem(str(folder / parent)).get(stem, [""])
        if len(suffixes) > 1:
            raise InputError(
                f"{table}: {name} could be {' or '.join(name + each for each in suffixes)}. "
                "Give the paths their suffixes."
            )
        return name + suffixes[0]

    def present(folder: Path) -> int:
        sample = names[:: max(1, len(names) // SAMPLE)]
        return sum(_is_file(folder, complete(folder, name)) for name in sample)

    starts = [Path(root), table.parent] if root else [table.parent]
    if not (folder := next(filter(present, starts), None)):
        counts = {starts[0] / name: present(starts[0] / name) for name in subfolders(starts[0])}
        most = max([1, *counts.values()])
        best = [each for each, count in counts.items() if count == most]
        if len(best) > 1:
            raise InputError(
                f"{table}: its images could be in {some((each.name for each in best), 5)}. "
                "Name their folder in data.root."
            )
        if not best:
            raise InputError(
                f"{table}: its images, such as {names[0]}, are not in {starts[0]} or one of its "
                "subfolders. Name their folder in data.root, or their column in data.path_column."
            )
        folder = best[0]
    return folder, [complete(folder, name) for name in names]


def _is_file(folder: Path, name: str) -> bool:
    return os.path.isfile(folder / name)  # noqa: PTH113 (it never raises)
