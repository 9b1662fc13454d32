"""Lists a folder of classes, without decoding its images."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from study.data.sources import SPLIT_NAMES, Listing, Source
from study.errors import InputError

IMAGE_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in "avif bmp gif jfif jpe jpeg jpg pbm pgm png pnm ppm tif tiff webp".split()  # noqa: SIM905
)
_LITTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini")


def open_folder(root: Path) -> Source:
    folders = [entry.name for entry in _entries(root) if entry.is_dir()]
    found = {}
    for split, spellings in SPLIT_NAMES.items():
        matches = [name for name in folders if name.lower() in spellings]
        if len(matches) > 1:
            raise InputError(f"{root} has both {' and '.join(matches)}. Keep one {split} folder.")
        if matches:
            found[split] = matches[0]
    if list(found) == ["train"] and not any(e.is_dir() for e in _entries(root / found["train"])):
        found = {}  # It is a class, beside bus/ and car/.
    others = [name for name in folders if name not in found.values()]
    if found and others and "train" not in found:
        raise InputError(
            f"{root} has {', '.join(found.values())} beside {', '.join(others[:5])}, and no train "
            "folder. Use train/<class>/ with val/ and test/ beside it, or only <class>/ folders."
        )
    passed_over = [f"{name}/" for name in others] if found else []
    splits = {
        split: _list_classes(root, name, passed_over)
        for split, name in (found or {"train": ""}).items()
    }
    return Source(splits, folder=root, passed_over=tuple(passed_over), is_flat=not found)


def _list_classes(root: Path, split: str, passed_over: list[str]) -> Listing:
    names, classes = [], []
    start = len(str(root / "x")) - 1
    for entry in _entries(root / split):
        for path in _files_below(entry, ()):
            name = path[start:].replace(os.sep, "/")
            if entry.is_dir() and name.lower().endswith(IMAGE_SUFFIXES):
                names.append(name)
                # macOS spells accented names decomposed, and other systems composed.
                classes.append(unicodedata.normalize("NFC", entry.name))
            else:
                passed_over.append(name)
    if not names:
        raise InputError(
            f"{root / split} holds no images in class folders. "
            f"Expected files such as {root / split / 'cat' / '1.jpg'}."
        )
    return Listing(names, classes)


def _files_below(entry: os.DirEntry[str], parents: tuple[str, ...]) -> Iterator[str]:
    if not entry.is_dir():
        yield entry.path
    elif (real := os.path.realpath(entry.path)) not in parents:  # A link may lead back up.
        for child in _entries(Path(entry.path)):
            yield from _files_below(child, (*parents, real))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [e for e in entries if not e.name.startswith(".") and e.name not in _LITTER]
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from None
    return sorted(kept, key=lambda entry: entry.name)
