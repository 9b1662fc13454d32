"""A trainer's state as bytes, tied to its settings and checked when it is read."""

import io
import pickle
import zipfile
from typing import Any

from study.errors import StudyError
from study.settings.schema import Settings
from study.settings.stored import differences, training_settings

State = dict[str, Any]


def encode(state: State, settings: Settings) -> memoryview:
    import torch  # Reading a study's results does without it.

    torch.save(state | {"settings": training_settings(settings.flat())}, content := io.BytesIO())
    return content.getbuffer()


def decode(content: bytes, settings: Settings, name: str) -> State:
    import torch

    way_out = "Restore it, or delete it to go on without."
    try:
        # torch writes a CRC-32 for every tensor, but does not check it.
        if zipfile.ZipFile(io.BytesIO(content)).testzip():
            raise zipfile.BadZipFile
        state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, RuntimeError, ValueError, EOFError, pickle.UnpicklingError):
        raise StudyError(f"{name} is damaged. {way_out}") from None
    wanted = training_settings(settings.flat())
    if changes := differences(state.pop("settings", wanted), wanted):  # Format 1 has none.
        raise StudyError(f"{name} is of other settings ({'; '.join(changes[:3])}). {way_out}")
    return state
