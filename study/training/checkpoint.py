"""A trainer's state as a stream, tied to its settings and checked when it is read."""

import pickle
import zipfile
from pathlib import Path
from typing import IO, Any

from study.errors import StudyError, is_out_of_memory
from study.files import replacing
from study.settings.schema import Settings
from study.settings.stored import differences, training_settings

State = dict[str, Any]


def write_state(file: IO[bytes], state: State, settings: Settings) -> None:
    import torch  # Reading a study's results does without it.

    try:
        torch.save(state | {"settings": training_settings(settings.flat())}, file)
    except RuntimeError as error:
        # After a failed write, torch fails again on closing its archive, which hides the cause.
        raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def read_state(file: IO[bytes], settings: Settings, name: str) -> State:
    import torch

    way_out = "Restore it, or delete it to go on without."
    try:
        # torch writes a CRC-32 for every tensor, but does not check it.
        if zipfile.ZipFile(file).testzip():
            raise zipfile.BadZipFile
        file.seek(0)
        state = torch.load(file, map_location="cpu", weights_only=True)
    except (
        zipfile.BadZipFile,
        RuntimeError,
        ValueError,
        EOFError,
        pickle.UnpicklingError,
    ) as error:
        if is_out_of_memory(error):
            raise
        raise StudyError(f"{name} is damaged. {way_out}") from None
    wanted = training_settings(settings.flat())
    if changes := differences(state.pop("settings", wanted), wanted):  # Format 1 has none.
        raise StudyError(f"{name} is of other settings ({'; '.join(changes[:3])}). {way_out}")
    return state


def save_checkpoint(path: Path, state: State, settings: Settings) -> None:
    with replacing(path) as file:
        write_state(file, state, settings)


def load_checkpoint(path: Path, settings: Settings) -> State:
    with path.open("rb") as file:
        return read_state(file, settings, str(path))
