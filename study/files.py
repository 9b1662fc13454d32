"""Writes that a kill or a full disk cannot leave half done."""

import json
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from study.errors import InputError, cause, some

PARTIAL = ".partial"


def cache_folder() -> Path:
    """Beside the Hugging Face hub's cache, so that one variable moves both."""
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache"), "study")  # noqa: PTH111 (it never raises)


def file_name(text: str) -> str:
    """A user's text as one safe part of a path."""
    return re.sub(r"[^\w-]+", "_", text)[:60]


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, and take its place only once every byte is on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        with aside.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        aside.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        aside.unlink(missing_ok=True)


def check_writable(folder: Path) -> None:
    """Called before the work that is to be saved there. It leaves nothing behind."""
    existing = next(parent for parent in (folder, *folder.parents) if parent.exists())
    if not existing.is_dir():
        raise InputError(f"--output: {existing} is a file, not a folder.")
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(f"--output: cannot write to {existing}: {error.strerror}.") from None


def refuse_to_replace(paths: Iterable[Path]) -> None:
    """Takes the files in a command's way that `study` did not write."""
    if names := [str(path) for path in paths]:
        raise InputError(
            f"This would replace what study did not write: {some(names, 5)}. "
            "Move that away, or write to another place."
        )


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")


def read_versioned(path: Path, version: int) -> dict[str, Any] | None:
    """A JSON file whose `format` is `version` or an earlier one. None if there is no such file."""
    try:
        content = json.loads(path.read_bytes())
        found = content["format"]
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot read {path} ({cause(error)}).") from None
    if found not in range(1, version + 1):
        raise InputError(
            f"{path.parent} has format {found}, and this version reads up to {version}."
        )
    return content
