"""One file for each trial, in a folder or on S3. It is replaced whole or not at all."""

import io
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from pyarrow import fs

from study.errors import InputError, StudyError, cause
from study.files import PARTIAL, replacing
from study.settings.schema import Settings
from study.training.checkpoint import State, read_state, write_state

_MARKER = "marker"
# Each read from S3 is a request, and each write waits in memory until it has been sent.
_BYTES_A_READ, _MOST_BYTES_UNSENT = 8 << 20, 128 << 20


def _file(key: int | str) -> str:
    return f"trial-{key}.pt" if isinstance(key, int) else f"retraining-{key}.pt"


@dataclass
class _Upload:
    """Arrow would queue the whole file in memory, if the network were slower than the writer."""

    stream: Any
    unsent: int = 0

    def write(self, content: Any) -> int:
        self.unsent += (written := self.stream.write(content))
        if self.unsent >= _MOST_BYTES_UNSENT:
            self.flush()
        return written

    def flush(self) -> None:
        self.stream.flush()
        self.unsent = 0


@dataclass
class Checkpoints:
    location: str

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker opens its own connection: a pickled one would carry the driver's credentials.
        return Checkpoints, (self.location,)

    @cached_property
    def _root(self) -> tuple[Any, str]:
        if self.location.startswith("s3://"):
            return fs.FileSystem.from_uri(self.location)
        return fs.LocalFileSystem(), self.location

    def prepare(self) -> None:
        """Prove the storage writable, leave a mark for the workers, and clear killed writes."""
        try:
            with self._writing(_MARKER) as file:
                file.write(b"study\n")
            self._delete([name for name in self._names() if name.endswith(PARTIAL)])
        except (OSError, ValueError) as error:
            raise InputError(
                f"search.storage: cannot write to {self.location} ({cause(error)})."
            ) from None

    def is_visible(self) -> bool:
        try:
            return self._exists(_MARKER)
        except OSError:
            return False

    def save(self, trial: int | str, state: State, settings: Settings) -> None:
        with self._writing(_file(trial)) as file:
            write_state(file, state, settings)

    def load(self, trial: int | str, settings: Settings) -> State | None:
        if not self._exists(name := _file(trial)):
            return None
        with self._reading(name) as file:
            return read_state(file, settings, f"{self.location}/{name}")

    def load_finished(self, trial: int | str, settings: Settings) -> State:
        state = self.load(trial, settings)
        if not state or len(state["history"]) < settings.train.epochs:
            raise StudyError(f"The finished {_file(trial)} has gone from {self.location}.")
        return state

    def copy_to(self, other: "Checkpoints", trials: int) -> None:
        """Those of the first `trials` trials, and of retrainings."""
        later = {_file(trial) for trial in self.trials() if trial >= trials}
        for name in self._names():
            if name.endswith(".pt") and name not in later:
                with self._reading(name) as source, other._writing(name) as copy:
                    shutil.copyfileobj(source, copy, _BYTES_A_READ)

    def trials(self) -> set[int]:
        matches = (re.fullmatch(r"trial-(\d+)\.pt", name) for name in self._names())
        return {int(match[1]) for match in matches if match}

    def keep_only(self, trials: Collection[int]) -> None:
        self._delete([_file(trial) for trial in self.trials() if trial not in trials])

    def drop_retrainings(self) -> None:
        self._delete([name for name in self._names() if name.startswith("retraining-")])

    def remove(self) -> None:
        """The location itself, with all that it holds."""
        system, root = self._root
        system.delete_dir(root)

    @contextmanager
    def _writing(self, name: str) -> Iterator[Any]:
        system, root = self._root
        if isinstance(system, fs.LocalFileSystem):
            with replacing(Path(root, name)) as file:
                yield file
        else:
            with system.open_output_stream(f"{root}/{name}") as stream:
                yield _Upload(stream)

    def _reading(self, name: str) -> IO[bytes]:
        system, root = self._root
        if isinstance(system, fs.LocalFileSystem):
            return Path(root, name).open("rb")
        return io.BufferedReader(system.open_input_file(f"{root}/{name}"), _BYTES_A_READ)

    def _exists(self, name: str) -> bool:
        system, root = self._root
        return system.get_file_info(f"{root}/{name}").is_file

    def _names(self) -> list[str]:
        system, root = self._root
        return [
            i.base_name for i in system.get_file_info(fs.FileSelector(root, allow_not_found=True))
        ]

    def _delete(self, names: list[str]) -> None:
        system, root = self._root
        for name in names:
            system.delete_file(f"{root}/{name}")
