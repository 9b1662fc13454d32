"""Recognises the segmentation masks that scans often come with, by their names."""

import re

_WORD = r"(?:masks?|seg|segm|segmentations?|gt|ground[ _-]?truth|labels?|annotations?)"
_ANY = re.compile("mask|seg|gt|truth|label|annot", re.IGNORECASE)
# Each takes the mask's word out of a path, which leaves its image's.
_MARKS = (
    re.compile(rf"[ _.-]{_WORD}(?:[ _-]?\d+)?$"),
    re.compile(rf"(?<=/){_WORD}[ _-](?=[^/]*$)"),
    re.compile(rf"(?<=/){_WORD}/"),
)
_IMAGE_MARKS = re.compile(r"(?<=/)(?:images?|imgs?|scans?)[/ _-]|[ _.-](?:image|img|scan)$")


def masks_among(names: list[str], top: str) -> set[str]:
    """Files named as the mask of another one below `top`, such as 1_mask.png beside 1.png.

    A file with no such partner is an image, whatever its name.
    """
    if not _ANY.search("\n".join(name[len(top) :] for name in names)):
        return set()
    stems = {name: name[len(top) :].rpartition(".")[0].lower() for name in names}
    partners = {name: _without_marks(stem) for name, stem in stems.items()}
    images = {stem for name, stem in stems.items() if partners[name] == stem}
    images |= {_IMAGE_MARKS.sub("", stem) for stem in images}
    return {
        name for name, partner in partners.items() if partner != stems[name] and partner in images
    }


def _without_marks(stem: str) -> str:
    for mark in _MARKS:
        stem = mark.sub("", stem)
    return stem
