"""Works out a launch's settings from what it asks for and what its folder has run under."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.errors import InputError, some
from study.settings.declaration import UNSET
from study.settings.reader import Request, check_source
from study.settings.schema import DECLARED
from study.settings.space import Space
from study.settings.stored import changes_between
from study.store.manifest import Manifest, read_manifest, require_manifest


@dataclass(frozen=True)
class Launch:
    folder: Path
    space: Space
    written: list[str] | None = None
    bundled_sha256: str | None = None
    """Both as in the manifest."""
    note: str = ""


def plan_launch(request: Request, folder: Path) -> Launch:
    manifest = read_manifest(folder) if request.file is not None else require_manifest(folder)
    if not manifest:
        flat = request.applied_to(request.file or {})
        launch = Launch(folder, Space.from_flat(flat), list(flat), request.bundled_sha256)
    elif request.file is None:
        launch = _with_own_settings(request, folder, manifest)
    else:
        launch = _with_file(request, folder, manifest)
    check_source(launch.space.base.data)
    return launch


def _with_own_settings(
    request: Request, folder: Path, manifest: Manifest, note: str = ""
) -> Launch:
    manifest.stored_space()  # Its faults are the file's, not the request's.
    space = Space.from_flat(request.applied_to(manifest.settings()))
    written = manifest.written and list({*manifest.written, *request.applied_to({})})
    return Launch(folder, space, written, manifest.bundled_sha256, note)


def _with_file(request: Request, folder: Path, manifest: Manifest) -> Launch:
    stored, flat = manifest.stored_space(), request.applied_to(request.file or {})
    # A later release may have changed a bundled space, which must not stop its studies.
    is_newer = request.bundled_sha256 not in (None, manifest.bundled_sha256)
    try:
        space = Space.from_flat(_former_defaults(manifest) | flat)
        changed = list(changes_between(stored, space))
    except InputError:
        if not is_newer:
            raise
        changed = ["its settings"]
    if is_newer and changed:
        note = (
            f"The bundled space differs from this study in {some(changed, 4)}. The study goes on "
            "with its own settings; another --output would start one with the space's."
        )
        return _with_own_settings(request, folder, manifest, note)
    return Launch(folder, space, list(flat), request.bundled_sha256)


def _former_defaults(manifest: Manifest) -> dict[str, Any]:
    """The study's values for what nobody set. They stay, whatever the defaults are today."""

    def was_default(key: str) -> bool:
        if key in ("arms", "seeds"):  # Each is stored as worked out from the other.
            return False
        if manifest.written is None:
            return DECLARED[key].effect == "result" or DECLARED[key].older is not UNSET
        return key not in manifest.written

    return {key: value for key, value in manifest.settings().items() if was_default(key)}
