"""Works out the one setting that `study.train` is asked for."""

from collections.abc import Sequence
from pathlib import Path

from study.errors import InputError
from study.robust.registry import load_parts
from study.settings.reader import read_space
from study.settings.space import Space


def training_space(
    space: str | Path | None,
    saved: str | Path | None,
    overrides: Sequence[str],
    data: str | None,
    fine_tune: bool,
    output: Path,
) -> Space:
    """From a space's file, or from a `saved` study or model."""
    if (space is None) == (saved is None):
        raise InputError("Give either --space, or --from with a study or a model folder.")
    if saved is None:
        if fine_tune:
            raise InputError("--fine-tune goes with --from. With --space, set model.weights.")
        result = read_space(str(space), overrides, data)
    else:
        from study.pipeline.saved_settings import space_from  # It brings in torch.

        if (folder := Path(saved).expanduser()).resolve() == output:
            raise InputError(f"--output: this would replace {saved}. Choose another folder.")
        result = space_from(folder, overrides, data, fine_tune)
    result.single()
    load_parts(result)
    return result
