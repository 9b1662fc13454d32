"""Parquet files, as Hugging Face's image data sets come."""

import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

from study.data.packed import File
from study.data.parquet_files import SPELLINGS, by_split, split_in
from study.data.parquet_rows import Rows, read_rows
from study.data.sources import SPLIT_NAMES, Listing, Source, listings, photo_of
from study.errors import InputError, some
from study.settings.sections.data import DataSettings


class _Image(NamedTuple):
    name: str
    file: File
    label: str
    group: str
    split: str


def open_parquet(source: Path, files: list[Path], settings: DataSettings) -> Source:
    """`source` is the folder of the files, or the only one."""
    root, named = source, {"train" * (split_in(source.name) == "train"): files}
    if source.is_dir():
        named = by_split(root, files)
    else:
        root = source.parent
    passed_over = named.pop("", []) if len(named) > 1 else []
    fits = sum(map(_size, files)) <= settings.memory_mib * 2**20
    tables = [
        (split, path, read_rows(path, settings, fits))
        for split in (*SPLIT_NAMES, "")
        for path in named.get(split, [])
    ]
    _, path, first = tables[0]
    if "label" not in first.columns:
        raise InputError(
            f"{path}: cannot tell which column is the label, of: {some(first.unused, 12) or 'none'}"
            ". Name it in data.label_column."
        )
    images = [
        image
        for split, path, rows in tables
        for image in _images(root, path, rows, first, split, len(named) == 1)
    ]
    if not (labelled := [image for image in images if image.label]):
        raise InputError(f"data.source: {source} has no image with a label. -1 counts as none.")
    _check_groups(labelled)
    splits = listings((image.name, image.label, image.group, image.split) for image in labelled)
    classes = sorted(set(next(iter(splits.values())).classes))
    if all(map(str.isdecimal, classes)):
        classes.sort(key=int)
    return Source(
        splits,
        folder=root,
        files={image.name: image.file for image in labelled},
        classes=first.names.get("label", classes),
        passed_over=tuple(str(path.relative_to(root)) for path in passed_over),
        note=_note(first, images, splits),
        is_flat=not labelled[0].split,
    )


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0  # Reading names a broken link.


def _images(
    root: Path, path: Path, rows: Rows, first: Rows, split: str, may_divide: bool
) -> list[_Image]:
    """A split column counts only if the files' names do not divide the data set."""
    images, start, names = [], path.relative_to(root).as_posix(), first.names | rows.names

    def cell(role: str, row: int) -> str:
        value = rows.values[role][row] if role in rows.values else None
        return _text(value, names.get(role), f"{path}#{row}: the {role}")

    for row, (file, own_name) in enumerate(zip(rows.files, rows.paths, strict=True)):
        own_split = split
        if may_divide and "split" in rows.values:
            own_split = SPELLINGS.get((word := cell("split", row)).lower(), "")
            if not own_split:
                raise InputError(f"{path}#{row}: the split {word!r} must be train, val or test.")
        group = cell("group", row).casefold()
        if not group and photo_of(own_name) != own_name:
            group = f"/{own_split}/{photo_of(own_name)}"
        name = f"{start}#{row}" + f" ({own_name})" * bool(own_name)
        images.append(_Image(name, file, cell("label", row), group, own_split))
    return images


def _text(value: Any, names: list[str] | None, what: str) -> str:
    """A cell as a name. It is empty for -1 and for no value."""
    if isinstance(value, float) and (value.is_integer() or value != value):
        value = int(value) if value == value else None  # pandas saves integers with gaps so.
    if value is None or value == -1:
        return ""
    if not isinstance(value, int | str):
        raise InputError(f"{what} is {repr(value)[:40]}, but must be one name or whole number.")
    if isinstance(value, int) and names:
        if not 0 <= value < len(names):
            raise InputError(f"{what} is {value}, but the file names only 0 to {len(names) - 1}.")
        return names[value]
    return unicodedata.normalize("NFC", str(value).strip())


def _check_groups(images: list[_Image]) -> None:
    seen: dict[str, _Image] = {}
    for image in images:
        if image.group and (other := seen.setdefault(image.group, image)).split != image.split:
            raise InputError(
                f"{other.name} and {image.name}: one group is in both {other.split} and "
                f"{image.split}. Keep it in one, or give only the training files to have the "
                "other splits carved."
            )


def _note(first: Rows, images: list[_Image], splits: dict[str, Listing]) -> str:
    used = [f"{role.replace('path', 'image')} from {n!r}" for role, n in first.columns.items()]
    note = f"Columns: {', '.join(used)}."
    if first.unused:
        note += f" Not used: {some(first.unused, 12)}."
        note += " If one names a patient or a part, set data.group_column." * (
            "group" not in first.columns
        )
    unlabelled = [image.split or "train" for image in images if not image.label]
    for split in dict.fromkeys(unlabelled):
        if split in splits:
            note += (
                f" {unlabelled.count(split):,} images of {split} have no label, so are not used."
            )
        else:
            note += f" The {split} split has no labels, so is not used."
    return note
