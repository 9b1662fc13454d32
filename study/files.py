"""Writes that a kill or a full disk cannot leave half done."""

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

PARTIAL = ".partial"


def cache_folder() -> Path:
    """Beside the Hugging Face hub's cache, so that one variable moves both."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "study")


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


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")
