"""Finds a network's weights in a file as it was handed out. Pickled code is never run."""

import argparse
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from timm.models import clean_state_dict
from torch import Tensor

from study.errors import InputError, cause, some

Tensors = dict[str, Tensor]

# timm's own order of preference, when a training checkpoint has several of them.
_USUAL_KEYS = ("state_dict_ema", "model_ema", "state_dict", "model")
_FEWEST_NAMES_TO_RECOGNISE = 12
_DEEPEST_NESTING = 4
_MEAN, _STD = re.compile(r"(^|[._])(mean|mu)$"), re.compile(r"(^|[._])(std|sigma)$")
_ONLY_FOR_TRAINING = re.compile(r"loss|criterion|metric|n_averaged|num_updates|step")
# Notes beside the weights, such as the best accuracy or an output path, which are read as blanks.
_NOTES = re.compile(r"numpy\.(dtype|ndarray|_?core\.multiarray\.(scalar|_reconstruct))|pathlib\..*")


@dataclass(frozen=True)
class Weights:
    tensors: Tensors
    key: str
    """The key and prefix under which they were found, joined by dots."""
    alternatives: list[str]
    """The keys of the file's other sets of weights."""
    strays: list[str]
    """Tensors beside the prefix, which may belong to a layer around the network."""
    normalisation: tuple[list[float], list[float]] | None

    def notes(self, option: str) -> list[str]:
        """What a user should know of how the file was read. `option` picks another set."""
        notes = []
        if self.alternatives:
            notes.append(
                f"The file has several sets of weights, and {self.key} is used. "
                f"{option} picks another: {some(self.alternatives, 5)}."
            )
        if self.normalisation:
            notes.append("The file has a mean and deviation of its own.")
        return notes


def read_weights(path: Path, names: Collection[str], key: str | None, option: str) -> Weights:
    """The tensors that are named like `names`. `key`, set by `option`, picks among several sets."""
    groups = dict(_groups(read_file(path), "", _DEEPEST_NESTING))
    if not groups:
        raise InputError(f"{path} holds no tensors.")
    places = {_join(group, prefix): (group, prefix) for group, prefix in _places(groups, names)}
    sets = {name: _under(groups[group], prefix) for name, (group, prefix) in places.items()}
    chosen = _choose(sets, key, path, option)
    group, prefix = places[chosen]
    spare = {name: t for name, t in groups[group].items() if name.removeprefix(prefix) not in names}
    mean, std = (_per_channel(spare, pattern) for pattern in (_MEAN, _STD))
    normalisation = _normalisation(mean, std, path)
    statistics = mean | std if normalisation else {}
    prefixes = tuple(other for place, other in places.values() if place == group)
    return Weights(
        _under({name: t for name, t in groups[group].items() if name not in statistics}, prefix),
        chosen,
        [name for name in sets if not _are_equal(sets[name], sets[chosen])],
        [
            name
            for name in groups[group]
            if not (
                name.startswith(prefixes) or name in statistics or _ONLY_FOR_TRAINING.search(name)
            )
        ],
        normalisation,
    )


def read_file(path: Path) -> Any:
    """A safetensors or PyTorch file, whatever its suffix."""
    if not path.is_file():
        raise InputError(f"The weights file {path} does not exist.")
    try:
        with path.open("rb") as file:
            start = file.read(9)
        if start[8:] == b"{":
            return safetensors.torch.load_file(path)
        is_zip = start.startswith(b"PK")
        found = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else []
        blanks: list[Any] = [(_Blank, name) for name in found if _NOTES.fullmatch(name)]
        with torch.serialization.safe_globals([argparse.Namespace, *blanks]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Each way of being damaged has an error type of its own.
        # torch's own message advises turning the protection off.
        named = re.search(r"GLOBAL (\S+)", str(error))
        why = f"it needs {named[1]}" if named else cause(error)[:160]
        raise InputError(
            f"{path} is not a safetensors file, or a PyTorch file of plain tensors ({why}). "
            "Pickled code is never run: save a state_dict instead."
        ) from None


class _Blank:
    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _groups(content: Any, key: str, depth: int) -> Iterator[tuple[str, Tensors]]:
    """The tensors of each dictionary that has any, by the keys that lead to it."""
    if not isinstance(content, Mapping) or not depth:
        return
    named = {name: value for name, value in content.items() if isinstance(name, str)}
    if tensors := {name: value for name, value in named.items() if isinstance(value, Tensor)}:
        yield key, tensors
    # A dictionary that is there under many names is read once.
    inner = {id(value): name for name, value in reversed(named.items())}
    for name in reversed(inner.values()):
        yield from _groups(named[name], _join(key, name), depth - 1)


def _places(groups: dict[str, Tensors], names: Collection[str]) -> list[tuple[str, str]]:
    """Each group and prefix under which there seems to be a whole network."""
    matches = Counter(
        (group, name[:start])
        for group, tensors in groups.items()
        for name in tensors
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name)))
        if name[start:] in names
    )
    largest = max(map(len, groups.values()))
    most = max(matches.values(), default=0)
    if most >= max(min(_FEWEST_NAMES_TO_RECOGNISE, len(names)), largest / 5):
        return [place for place, count in matches.items() if count > 0.8 * most]
    # The makers' own names, which timm's filters translate, or another network's.
    return [
        (group, "model." if all(name.startswith("model.") for name in tensors) else "")
        for group, tensors in groups.items()
        if len(tensors) > 0.8 * largest
    ]


def _choose(sets: dict[str, Tensors], key: str | None, path: Path, option: str) -> str:
    def within(wanted: str) -> list[str]:
        return [name for name in sets if f".{wanted}." in f".{name}."]

    if key:
        fitting = [key] if key in sets else within(key.strip("."))
    else:
        averages = [name for name in sets if re.search(r"(^|[._])ema([._]|$)", name)]
        usual = [name for name in _USUAL_KEYS if name in sets]
        fitting = usual[:1] or averages or list(sets)
    if fitting and all(_are_equal(sets[name], sets[fitting[0]]) for name in fitting):
        return fitting[0]
    if list(sets) == [""]:
        raise InputError(f"{option}: {path} has one set of weights, under no key. Leave it out.")
    raise InputError(
        f"{option} must name one of the sets of weights in {path}: {some(filter(None, sets), 8)}."
    )


def _are_equal(first: Tensors, second: Tensors) -> bool:
    return first is second or (
        first.keys() == second.keys() and all(torch.equal(first[n], second[n]) for n in first)
    )


def _join(key: str, rest: str) -> str:
    return f"{key}.{rest}".strip(".")


def _under(tensors: Tensors, prefix: str) -> Tensors:
    own = {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
    return clean_state_dict(own)


def _per_channel(tensors: Tensors, pattern: re.Pattern[str]) -> Tensors:
    return {name: t for name, t in tensors.items() if pattern.search(name) and t.numel() in (1, 3)}


def _normalisation(
    means: Tensors, stds: Tensors, path: Path
) -> tuple[list[float], list[float]] | None:
    if not (means and stds):
        return None
    mean, std = (
        torch.stack([t.float().flatten().expand(3) for t in found.values()]).unique(dim=0)
        for found in (means, stds)
    )
    if len(mean) > 1 or len(std) > 1 or not (std > 0).all():
        raise InputError(
            f"{path} does not give one mean and one positive deviation in "
            f"{some([*means, *stds], 6)}. Save the network's own state_dict."
        )
    scale = 255 if mean.max() > 1 and std.max() > 1 else 1  # They may be for pixels up to 255.
    return (mean[0] / scale).tolist(), (std[0] / scale).tolist()
