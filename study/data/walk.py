"""Lists the files below some folders, whatever their depth and links."""

import os
from collections import deque
from pathlib import Path

from study.errors import InputError

_LITTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini")

Identity = tuple[int, int]


def entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """By name, without hidden files and system litter."""
    try:
        with os.scandir(folder) as found:
            kept = [e for e in found if not e.name.startswith(".") and e.name not in _LITTER]
    except OSError as error:
        raise InputError(f"Cannot list {str(folder)[:300]}: {error.strerror}.") from None
    if any(entry.name == "evaluation.json" for entry in kept):  # An output among the data.
        kept = [entry for entry in kept if entry.name != "examples.png"]
    return sorted(kept, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[str]:
    return [entry.name for entry in entries(folder) if is_folder(entry)]


def is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # Such as a link to itself.
        return False


def files_below(
    root: Path, tops: dict[str, list[str]], once: bool
) -> tuple[dict[str, dict[str, list[str]]], list[str]]:
    """For each split and class folder, its files. Then the links that were not followed.

    All are named by their paths from `root`. With `once`, a folder or file belongs to the class
    that reaches it through the fewest links. Otherwise a link is followed unless it makes a loop.
    """
    files = {split: {top: list[str]() for top in names} for split, names in tops.items()}
    starts = [(split, top) for split, names in tops.items() for top in names]
    above = {root, *root.resolve().parents, *((root / top).parent for _, top in starts)}
    owners = dict.fromkeys(map(_identity, above), ("", ""))
    for split, top in sorted(starts, key=lambda start: (root / start[1]).is_symlink()):
        owners.setdefault(_identity(root / top), (split, top))

    queue = deque((split, top, top, tuple[Identity, ...]()) for split, top in starts)
    skipped, linked_files = [], []
    while queue:
        split, top, name, parents = queue.popleft()
        identity = _identity(root / name)
        is_taken = owners.setdefault(identity, (split, name)) != (split, name)
        if is_taken if once else identity in parents:
            skipped.append(name)
            continue
        parents = () if once else (*parents, identity)
        for entry in entries(root / name):
            path = f"{name}/{entry.name}"
            if is_folder(entry):  # Links wait until every real folder has been read.
                add = queue.append if entry.is_symlink() else queue.appendleft
                add((split, top, path, parents))
            elif once and entry.is_symlink():
                linked_files.append((split, top, path))
            else:
                files[split][top].append(path)

    targets = set()
    for split, top, path in linked_files:
        target = Path(os.path.realpath(root / path))
        is_file = os.path.isfile(target)  # noqa: PTH113 (it never raises)
        is_listed = is_file and owners.get(_identity(target.parent), ("",))[0] == split
        if (is_listed and not target.name.startswith(".")) or (split, target) in targets:
            skipped.append(path)
        else:
            targets.add((split, target))
            files[split][top].append(path)
    for by_class in files.values():
        for names in by_class.values():
            names.sort(key=lambda name: name.replace("/", "\0"))  # Folder by folder.
    return files, skipped


def _identity(folder: Path) -> Identity:
    try:
        status = folder.stat()
    except OSError as error:
        raise InputError(f"Cannot list {str(folder)[:300]}: {error.strerror}.") from None
    return status.st_dev, status.st_ino
