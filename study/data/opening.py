"""Chooses the reader for a source of images."""

from collections import Counter
from pathlib import Path

from study.data.folders import open_folder
from study.data.named import open_named
from study.data.parquet_files import parquet_below
from study.data.sources import Source
from study.data.table import open_table
from study.errors import InputError
from study.settings.sections.data import BUILT_IN_SOURCES, DataSettings, is_parquet


def open_source(settings: DataSettings) -> Source:
    if settings.source in BUILT_IN_SOURCES:
        return open_named(settings.source, settings.root)
    path = Path(settings.source)
    return (
        open_images(path, settings)
        if path.is_dir() or is_parquet(path)
        else open_table(path, settings)
    )


def open_images(path: Path, settings: DataSettings) -> Source:
    """A folder of classes, or else Parquet: a folder of it, or one file."""
    files = [path]
    if path.is_dir():
        try:
            source = open_folder(path, settings)
        except InputError:
            if not (files := parquet_below(path)):
                raise
        else:
            # The few pictures of a data set's own README are no classes.
            sizes = Counter(next(iter(source.splits.values())).classes).values()
            if sum(size >= 3 for size in sizes) > 1 or not (files := parquet_below(path)):
                return source
    from study.data.parquet import open_parquet  # A saved model loads without pyarrow.

    return open_parquet(path, files, settings)
