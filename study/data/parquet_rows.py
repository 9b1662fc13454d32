"""Reads one Parquet file's labels, groups and splits, but none of its images."""

import json
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from study.data.columns import Header, candidates
from study.data.packed import File, Packed, Shard
from study.errors import InputError, cause, some
from study.settings.sections.data import DataSettings


class Rows(NamedTuple):
    files: list[File]
    paths: list[str]
    """What each image's file was called, if that is known."""
    values: dict[str, list[Any]]
    """By role, for the label, group and split that have a column."""
    names: dict[str, list[str]]
    """By role, the names of the numbers in its column."""
    columns: dict[str, str]
    unused: list[str]


def read_rows(path: Path, settings: DataSettings, in_memory: bool) -> Rows:
    try:
        with pq.ParquetFile(path) as file:
            return _read(path, file, settings, in_memory)
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"Cannot read {path} as Parquet ({cause(error)[:200]}). It may be half downloaded, "
            "or only a pointer that `git lfs pull` replaces."
        ) from None


def _read(path: Path, file: pq.ParquetFile, settings: DataSettings, in_memory: bool) -> Rows:
    schema, count = file.schema_arrow, file.metadata.num_rows
    declared = _class_names(schema)
    columns = _find_columns(path, schema, declared, settings)
    image, kind = columns["path"], schema.field(columns["path"]).type
    paths = [None] * count
    if _is_text(kind):
        paths = file.read([image])[0].to_pylist()
    elif pa.types.is_struct(kind) and "path" in kind.names:
        paths = file.read([f"{image}.path"]).flatten()[0].to_pylist()
    files: list[File]
    if _is_text(kind) or (all(paths) and _nulls(file, f"{image}.bytes") == count):
        files = [str(Path(settings.root or path.parent, name or "")) for name in paths]
    else:
        shard = Shard(path, image, count, in_memory)
        files = [Packed(shard, row) for row in range(count)]
    values = {
        role: file.read([name])[0].to_pylist() for role, name in columns.items() if role != "path"
    }
    return Rows(
        files,
        [(name or "").replace("\\", "/").rpartition("/")[2] for name in paths],
        values,
        {role: declared[name] for role, name in columns.items() if name in declared},
        columns,
        [name for name in schema.names if name not in columns.values()],
    )


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """By column, as Hugging Face records them. A name that is used again gets its number."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"].items()
        named = {key: kind["names"] for key, kind in features if "names" in kind}
        named = {k: [unicodedata.normalize("NFC", str(n)) for n in v] for k, v in named.items()}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}
    for names in named.values():
        first: dict[str, int] = {}
        names[:] = [n if first.setdefault(n, i) == i else f"{n} ({i})" for i, n in enumerate(names)]
    return named


def _find_columns(
    path: Path, schema: pa.Schema, declared: dict[str, list[str]], settings: DataSettings
) -> dict[str, str]:
    """By role. The images have that of a CSV file's `path`."""
    columns: dict[str, str] = {}
    for role in ("path", "group", "split", "label"):
        spare = [name for name in schema.names if name not in columns.values()]
        found = [spare[i] for i in candidates(Header(spare, "", 0), role, settings)]
        if wanted := getattr(settings, f"{role}_column"):
            if not found and role != "label":  # A test split may come without labels.
                raise InputError(
                    f"data.{role}_column: {path} has no column {wanted!r}, only "
                    f"{some(schema.names, 12)}."
                )
        elif role == "path":
            images = [name for name in spare if _holds_images(schema.field(name).type)]
            found = [name for name in images if name == "image"] or images or found
        elif role == "label":
            found = found or [name for name in spare if name in declared]
        if len(found) > 1 or (role == "path" and not found):
            raise InputError(
                f"{path}: cannot tell which column is the {role.replace('path', 'image')}, of: "
                f"{some(found or spare, 12)}. Name it in data.{role}_column."
            )
        if found:
            columns[role] = found[0]
    if not (_holds_images(kind := schema.field(columns["path"]).type) or _is_text(kind)):
        raise InputError(
            f"{path}: the column {columns['path']!r} holds {kind}, not image files or their paths. "
            "Name the right one in data.path_column."
        )
    return columns


def _holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind) and "bytes" in kind.names:
        kind = kind.field("bytes").type
        return pa.types.is_null(kind) or _holds_images(kind)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _nulls(file: pq.ParquetFile, column: str) -> int:
    """How many of its cells are empty, by the file's own statistics."""
    leaves = [leaf.path for leaf in file.schema]
    if column not in leaves:
        return 0
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    chunks = [group.column(leaves.index(column)) for group in groups]
    if all(chunk.physical_type != "BYTE_ARRAY" for chunk in chunks):  # Arrow's type `null`.
        return int(file.metadata.num_rows)
    return sum(chunk.statistics.null_count or 0 for chunk in chunks if chunk.is_stats_set)
