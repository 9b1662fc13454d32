"""Chooses the images on which a finished model is attacked."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from study.data.copies import joined
from study.data.dataset import Dataset, check_classes
from study.data.pool import Pool
from study.data.sampling import stratified
from study.data.seen import Seen
from study.data.sources import Listing, describe_conflicts
from study.data.splits import Split
from study.errors import InputError, some


def images_to_score(
    dataset: Dataset,
    size: int,
    classes: Sequence[str],
    limit: int | None,
    seed: int,
    seen: Seen | None,
    carved: list[str] | None,
    bit_depth: int | None = None,
) -> tuple[Split, list[str]]:
    """The images, and lines to print about them. The first says how many, and from where.

    `seen` is None for someone else's weights. `carved` names the test images that the model's
    training carved out, and `bit_depth` is the one that it had. Deeper files raise it.
    """
    source, near = dataset.source, dataset.settings.copies != "exact"
    where, names = f"data.source: {dataset.settings.source}", carved or []
    listing, place = _choose(dataset, seen, names)
    check_classes(where, listing, classes)
    dataset.bit_depth = max(dataset.bit_depth, bit_depth or 0)
    images = dataset.at_one_bit_depth(lambda: dataset.read(listing, size, classes))
    if seen and source.folder and "test" not in source.splits and set(listing.names) <= set(names):
        if len(seen.unseen) and seen.held_out(images).mean() < 0.5:  # Only the names are the same.
            return images_to_score(dataset, size, classes, limit, seed, seen, None, bit_depth)
        if missing := len(names) - len(listing):
            check_classes(where, source.splits["train"], classes)  # One may have been renamed.
            place += f", of which {missing:,} more have gone"
    pool = Pool({"test": images}, near, ["test"] * source.has_no_copies)

    if seen and seen.lacks_sketches and near and source.folder:
        seen = with_sketches(seen, dataset, size, listing.names)
    known = pool.seen_by(seen)
    # The model's own test images were judged when it was trained, among all of its images.
    settled = np.isin(pool.digests, seen.unseen if seen else []) & ~known
    if not source.is_benchmark:
        groups = joined(pool.groups, listing.groups) if listing.groups else pool.groups
        known = np.isin(groups, groups[known]) & ~settled
    if known.all():
        raise InputError(
            "The model was trained or validated on every one of these images, such as "
            f"{pool.names[0]}. Give --data images that it has not seen."
        )
    rows = unseen = np.flatnonzero(~known)
    if not source.is_benchmark:
        own = np.flatnonzero(settled)
        others = pool.each_once(np.flatnonzero(~known & ~pool.copies_of(own)))
        rows = np.union1d(own[np.unique(pool.digests[own], return_index=True)[1]], others)
    split = dataset.stored(pool.select("test", rows[stratified(pool.labels[rows], limit, seed)]))

    is_known = seen is not None and not (near and source.folder and seen.lacks_sketches)
    sample = f" of {len(rows):,}" * (len(split) < len(rows))
    lines = [f"{len(split):,}{sample} {'held-out ' * is_known}images, {place}"]
    if seen and not is_known:
        lines.append("This model knows its images only by hash, so near-copies may be among them.")
    if seen is None:
        lines.append("Whether these weights were trained or picked on them is not known.")
    if known.any():
        lines.append(
            f"{known.sum():,} more are left out: the model was trained or validated on them, "
            "or on copies of them."
        )
    if copies := pool.named(np.setdiff1d(unseen, rows)):
        lines.append(f"{len(copies):,} more are copies, which count once: {some(copies, 3)}")
    if conflicts := pool.conflicts(classes):
        lines.append(describe_conflicts(conflicts))
    if (depth := dataset.bit_depth) > 8 and not dataset.settings.bit_depth:
        trained = f" The model was trained on {bit_depth}." * (bit_depth not in (None, depth))
        lines.append(f"Files of more than 8 bits are scaled as {depth}-bit.{trained}")
    return split, lines + source.notes()


def _choose(dataset: Dataset, seen: Seen | None, carved: list[str]) -> tuple[Listing, str]:
    """The images to read, and words for where they are."""
    source = dataset.source
    if "test" in source.splits:
        return source.splits["test"], "from the test split"
    if train := source.splits.get("train"):
        # If these are the files that it was trained on, carving again would take in some of them.
        names = set(carved)
        rows = np.flatnonzero([name in names for name in train.names])
        if 2 * len(rows) > len(names):
            return train.select(rows), f"carved from its {len(train):,} when the model was trained"
        if not source.folder:
            return dataset.carved_by_name()["test"], f"carved from its {len(train):,}"
    if "val" in source.splits:
        return source.splits["val"], "from the validation split, since there is no test split"
    if seen is None and not source.is_flat:
        raise InputError(
            f"{dataset.settings.source} has only a training split, on which these weights may "
            "have been trained. Add a test or val split, or give --data the held-out classes."
        )
    return source.splits["train"], "from all of it, since it has no test split"


def with_sketches(seen: Seen, dataset: Dataset, size: int, scored: Sequence[str] = ()) -> Seen:
    """The first format has only digests, but the images themselves may be among the others."""
    taken = set(scored)
    for listing in dataset.source.splits.values():
        if others := listing.select(np.flatnonzero([name not in taken for name in listing.names])):
            with suppress(InputError):  # A bad file among them must not stop the evaluation.
                classes = sorted(set(others.classes))
                seen = seen.with_sketches_from(dataset.read(others, size, classes))
    return seen
