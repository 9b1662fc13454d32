"""Lists a folder of classes, without decoding its images."""

import re
import unicodedata
from pathlib import Path

import numpy as np

from study.data.masks import masks_among
from study.data.sources import IMAGE_SUFFIXES, SPLIT_NAMES, SPLITS_BY_SPELLING, Listing, Source
from study.data.walk import entries, files_below, is_folder, subfolders
from study.errors import InputError, some
from study.settings.sections.data import DataSettings

# What a held-out split's only subfolder is called when its images have no labels.
_NO_CLASS = ("images", "imgs", "unknown", "unlabeled", "unlabelled")
_HELD_OUT_WORDS = {*SPLIT_NAMES["val"], *SPLIT_NAMES["test"], "pred", "eval", "dev", "holdout"}


def open_folder(root: Path, settings: DataSettings) -> Source:
    folders = subfolders(root)
    found = _find_splits(root, folders)
    passed_over = [f"{name}/" for name in folders if found and name not in found.values()]
    places = {split: _unwrapped(root, name) for split, name in found.items()} or {"train": ""}
    classes = {split: subfolders(root / place) for split, place in places.items()}
    unlabelled = [split for split in list(places)[1:] if _is_unlabelled(split, classes)]
    note = " ".join(
        f"{found[split]}/ has no class folders, so is not used." for split in unlabelled
    )
    places = {split: place for split, place in places.items() if split not in unlabelled}
    _check_distinct(root, places)

    tops = {split: [place + name for name in classes[split]] for split, place in places.items()}
    files, links = files_below(root, tops, once=settings.layout == "inferred")
    splits, masks = {}, []
    for split, place in places.items():
        passed_over += [
            place + entry.name for entry in entries(root / place) if not is_folder(entry)
        ]
        names, labels = [], []
        for top, below in files[split].items():
            images = [name for name in below if name.lower().endswith(IMAGE_SUFFIXES)]
            passed_over += [name for name in below if not name.lower().endswith(IMAGE_SUFFIXES)]
            if settings.skip_masks and (own := masks_among(images, top)):
                masks += sorted(own)
                images = [name for name in images if name not in own]
            names += images
            # macOS spells accented names decomposed, and other systems composed.
            labels += [unicodedata.normalize("NFC", top[len(place) :])] * len(images)
        if not names:
            raise InputError(
                f"{root / place} holds no images in class folders. "
                f"Expected files such as {root / place / 'cat' / '1.jpg'}."
            )
        splits[split] = Listing(names, labels)
    if settings.layout == "inferred":
        split, place = next(iter(places.items()))
        _check_are_classes(root / place, sorted(set(splits[split].classes)))
        if not found:
            splits = _splits_inside_classes(splits["train"]) or splits
    if links:
        note += f" Links to what is read already are not followed: {some(links, 3)}."
    return Source(
        splits,
        folder=root,
        passed_over=tuple(passed_over),
        masks=tuple(masks),
        note=note.strip(),
        is_flat=not found and len(splits) == 1,
    )


def _find_splits(root: Path, folders: list[str]) -> dict[str, str]:
    found = {}
    for split, spellings in SPLIT_NAMES.items():
        matches = [name for name in folders if name.lower() in spellings]
        if len(matches) > 1:
            raise InputError(f"{root} has both {' and '.join(matches)}. Keep one {split} folder.")
        if matches:
            found[split] = matches[0]
    if list(found) == ["train"] and not subfolders(root / found["train"]):
        return {}  # It is a class, beside bus/ and car/.
    others = [name for name in folders if name not in found.values()]
    if found and others and "train" not in found:
        raise InputError(
            f"{root} has {', '.join(found.values())} beside {', '.join(others[:5])}, and no train "
            "folder. Use train/<class>/ with val/ and test/ beside it, or only <class>/ folders."
        )
    return found


def _unwrapped(root: Path, name: str) -> str:
    """The path of a split's classes. An archive often unpacks as train/train/<class>/."""
    is_doubled = subfolders(root / name) == [name] and subfolders(root / name / name)
    return f"{name}/{name}/" if is_doubled else f"{name}/"


def _splits_inside_classes(listing: Listing) -> dict[str, Listing]:
    """The splits of a folder that holds <class>/train/ and <class>/test/, or else none."""
    spellings = dict.fromkeys(("eval", "dev", "holdout"), "val") | SPLITS_BY_SPELLING
    inside = [spellings.get(name.split("/")[1].lower(), "") for name in listing.names]
    if "" in inside or len(found := set(inside)) < 2:
        return {}
    rows = {split: np.flatnonzero(np.array(inside) == split) for split in SPLIT_NAMES}
    return {split: listing.select(rows[split]) for split in SPLIT_NAMES if split in found}


def _is_unlabelled(split: str, classes: dict[str, list[str]]) -> bool:
    known = next(iter(classes.values()))
    fillers = (*_NO_CLASS, *SPLIT_NAMES[split])
    return all(name not in known and name.lower() in fillers for name in classes[split])


def _check_distinct(root: Path, places: dict[str, str]) -> None:
    first: dict[Path, str] = {}
    for split, place in places.items():
        if (other := first.setdefault((root / place).resolve(), split)) != split:
            raise InputError(
                f"Every image of the {other} split is in the {split} split, since both are the "
                f"folder {(root / place).resolve()}. Remove the link, and that split is carved."
            )


def _check_are_classes(folder: Path, classes: list[str]) -> None:
    """Refuses splits under other names, such as seg_train/ beside seg_test/, and mask folders."""
    words = {
        name: {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
        for name in classes
    }
    training = [name for name in classes if words[name] & set(SPLIT_NAMES["train"])]
    held_out = [name for name in classes if words[name] & _HELD_OUT_WORDS]
    way_out = "If they are classes, set data.layout: literal."
    # Among many classes, such as "bullet train" and "test tube", these words are chance.
    is_few = 2 * len({*training, *held_out}) >= len(classes)
    if is_few and (
        (training and held_out)
        or (
            len(classes) > 1
            and any(_repeats(folder, name, classes) for name in training + held_out)
        )
    ):
        raise InputError(
            f"The folders in {folder} look like splits, not classes: {some(classes, 6)}. Arrange "
            f"them as train/<class>/ and test/<class>/, or give --data the one that holds the "
            f"class folders. {way_out}"
        )
    if {"images", "masks"} <= {name.lower() for name in classes}:
        raise InputError(
            f"{folder} holds images/ and masks/, not classes. Sort the images into class folders, "
            f"or list their labels in a CSV file. {way_out}"
        )


def _repeats(folder: Path, name: str, classes: list[str]) -> bool:
    """Whether another class has the same subfolders as this one."""
    inside = subfolders(folder / name)
    others = (subfolders(folder / other) for other in classes if other != name)
    return len(inside) > 1 and inside in others
