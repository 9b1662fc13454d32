"""Finds a data set's Parquet files, and tells their splits from their names."""

import re
from pathlib import Path

from study.data.sources import SPLIT_NAMES, SPLITS_BY_SPELLING
from study.data.walk import entries, is_folder
from study.errors import InputError, some

# Hugging Face reads these words as splits too.
SPELLINGS = SPLITS_BY_SPELLING | {"dev": "val", "eval": "test", "evaluation": "test"}
_DEEPEST = 3


def parquet_below(folder: Path, depth: int = _DEEPEST) -> list[Path]:
    found = []
    for entry in entries(folder):
        if is_folder(entry):
            found += parquet_below(Path(entry), depth - 1) if depth else []
        elif entry.name.lower().endswith(".parquet") and entry.name != "metadata.parquet":
            found.append(Path(entry))
    return found


def by_split(root: Path, files: list[Path]) -> dict[str, list[Path]]:
    """The files of each split. Those whose names give none are under the empty name."""
    splits: dict[str, list[Path]] = {}
    for file in files:
        named = filter(None, map(split_in, reversed(file.relative_to(root).parts)))
        splits.setdefault(next(named, ""), []).append(file)
    used = [file for split in SPLIT_NAMES for file in splits.get(split, [])] or files
    if len(versions := sorted({_version(file.relative_to(root)) for file in used})) > 1:
        raise InputError(
            f"data.source: {root} has several sets of Parquet files, in {some(versions, 6)}. "
            "Give --data the folder of one."
        )
    return splits


def split_in(name: str) -> str:
    """`train` for train-00000-of-00002.parquet, and nothing if it names no split or several."""
    splits = {SPELLINGS[word] for word in re.findall("[a-z]+", name.lower()) if word in SPELLINGS}
    return splits.pop() if len(splits) == 1 else ""


def _version(file: Path) -> str:
    """The folder of a data set's configuration, without those of its splits and partitions."""
    return "/".join(p for p in file.parent.parts if not split_in(p) and "=" not in p) + "/"
