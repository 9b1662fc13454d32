"""Reads which class each of a model's logits stands for."""

import json
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from study.errors import InputError, cause, some


def read_class_names(path: Path, logits: int, known: Collection[str]) -> list[str]:
    """A name for each logit, among which are all the `known` classes of the data.

    The file has a name on each line, or JSON: a list, names by number, or numbers by name.
    """
    try:
        text = path.read_text("utf-8-sig")
        is_json = path.suffix.lower() == ".json"
        entries = (
            _from_json(json.loads(text)) if is_json else _from_list(text.rstrip().splitlines())
        )
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"--classes: cannot read {path} ({cause(error)}).") from None
    if isinstance(entries, list):
        if len(entries) != logits:
            raise InputError(
                f"--classes: {path} names {len(entries):,} classes, but the model has {logits:,} "
                'logits. Name each in order, or only some in a .json file: {"cat": 281, ...}.'
            )
        entries = dict(enumerate(entries))
    if outside := [str(number) for number in entries if number not in range(logits)]:
        raise InputError(
            f"--classes: {path} names the logits {some(outside, 5)}, but the model's run from 0 "
            f"to {logits - 1}."
        )
    known = set(known)
    names = [_pick(entries.get(number, [f"logit {number}"]), known) for number in range(logits)]
    counts = Counter(names)
    if wrong := sorted(name for name in known if counts[name] != 1):
        raise InputError(
            f"--classes: {path} must name each class of the data once, which it does not for "
            f"{some(map(repr, wrong), 8)}. It has {some(map(repr, names), 8)}."
        )
    return names


def _from_json(content: Any) -> list[list[str]] | dict[int, list[str]]:
    if isinstance(content, list):
        return _from_list(content)
    if not isinstance(content, dict):
        raise TypeError("it is neither a list nor an object")
    content = dict(content.get("id2label", content))  # As in a config.json of transformers.
    if not all(isinstance(value, int) for value in content.values()):
        return {int(number): _spellings(entry) for number, entry in content.items()}
    if len(set(content.values())) < len(content):
        raise ValueError("two classes have the same number")
    return {number: [name] for name, number in content.items()}


def _from_list(entries: list[Any]) -> list[list[str]]:
    return list(map(_spellings, entries))


def _spellings(entry: Any) -> list[str]:
    """`n01440764 tench, Tinca tinca` may stand for a folder named by all of it, or by its start."""
    parts = [
        str(part).strip() for part in (entry if isinstance(entry, list) and entry else [entry])
    ]
    return [
        *parts,
        *(re.split(r"[,\t]", part)[0] for part in parts),
        *re.findall(r"\bn\d{8}\b", str(entry)),
    ]


def _pick(spellings: list[str], known: Collection[str]) -> str:
    return next((name for name in spellings if name in known), spellings[0])
