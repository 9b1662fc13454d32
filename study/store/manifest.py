"""study.json: a study's id and settings, and what a later launch must match."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from study.errors import InputError
from study.files import read_versioned, write_json
from study.settings.reader import Bundled
from study.settings.space import Space
from study.settings.stored import as_they_ran
from study.settings.validation import validate_as

FORMAT = 2
MANIFEST, JOURNAL = "study.json", "trials.journal"


@dataclass(frozen=True)
class Manifest:
    id: str
    space: dict[str, Any]
    """Every setting, with the defaults filled in."""
    identity: dict[str, Any]
    """Hashes of the images and the starting weights."""
    provenance: dict[str, dict[str, Any]]
    """The `versions` of the last launch, and the facts of its `data`."""
    written: list[str] | None = None
    """The settings that were given, and not defaults. Format 1 does not say."""
    bundled: Bundled | None = None
    """The bundled space that the settings came from, as it was then."""
    checkpoints: str = ""
    """The checkpoints' subfolder, if it is not the id."""
    inode: int | None = None
    """Of the study folder, by which a copy knows that it is one."""

    def settings(self) -> dict[str, Any]:
        """By dotted key, as the study ran."""
        flat = as_they_ran(self.space)
        was_given = "train.epsilon" in (self.written or ())
        if flat.get("train.epsilon") == flat.get("evaluate.epsilon") and not was_given:
            flat["train.epsilon"] = None  # Stored filled in, but it follows the other.
        return flat

    def stored_space(self) -> Space:
        try:
            return Space.from_flat(self.settings())
        except (InputError, AttributeError) as error:
            raise InputError(f"The settings in {MANIFEST} cannot be used. {error}") from None

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, {"format": FORMAT} | asdict(self))


def read_manifest(folder: Path) -> Manifest | None:
    path = folder / MANIFEST
    if not (content := read_versioned(path, FORMAT)):
        if (folder / JOURNAL).exists():
            raise InputError(f"{path} is missing, so the trials beside it cannot be resumed.")
        return None
    manifest = validate_as(Manifest, str(path), content)
    if not manifest.provenance.keys() >= {"versions", "data"}:
        raise InputError(f"{path}: its provenance is incomplete. Restore the file.")
    return manifest


def require_manifest(folder: Path) -> Manifest:
    if not (manifest := read_manifest(folder)):
        inner = [str(found.parent) for found in folder.glob(f"*/{MANIFEST}")]
        hint = f" Did you mean {' or '.join(inner[:3])}?" if inner else ""
        raise InputError(f"{folder} is not a study folder: it has no {MANIFEST}.{hint}")
    return manifest
