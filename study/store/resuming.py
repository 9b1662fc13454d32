"""Works out a launch's settings from what it asks for and what its folder has run under."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from study.errors import InputError, some
from study.settings.declaration import UNSET
from study.settings.reader import Bundled, Request, check_source
from study.settings.schema import DECLARED
from study.settings.space import Space
from study.settings.stored import changes_between
from study.settings.validation import validate_as
from study.store.manifest import Manifest, read_manifest, require_manifest

# Stands in for the one required setting that a plan chooses, so the others can be checked first.
UNTIL_PLANNED = {"model.name": "vit_tiny_patch16_224.augreg_in21k_ft_in1k"}


@dataclass(frozen=True)
class Launch:
    folder: Path
    space: Space
    written: list[str] | None = None
    """The settings that were given, and not defaults, if that is known."""
    bundled: Bundled | None = None
    """The bundled space that the settings came from."""
    note: str = ""
    to_plan: Space | None = None
    """The request, if its other settings are to be chosen. A study with work keeps its plan."""

    @property
    def needs_plan(self) -> bool:
        return self.to_plan is not None


def plan_launch(request: Request, folder: Path) -> Launch:
    manifest = read_manifest(folder) if request.file is not None else require_manifest(folder)
    if manifest:
        manifest.stored_space()  # So that a damaged study.json is blamed, and not the request.
    to_plan = _space_to_plan(request, manifest)
    if manifest and to_plan:
        manifest = _with_starts_left_to_the_user(manifest, set(_given(request, manifest)))
    if manifest and request.file is None:
        launch = _with_own_settings(request, folder, manifest)
    elif manifest and _bundled_space_may_have_changed(request, manifest):
        launch = _with_changed_bundled_space(request, folder, manifest)
    else:
        fresh = UNTIL_PLANNED if to_plan else {}
        launch = _with_file(request, folder, _former_defaults(manifest) if manifest else fresh)
    check_source(launch.space.base.data)
    return replace(launch, to_plan=to_plan)


def _space_to_plan(request: Request, manifest: Manifest | None) -> Space | None:
    """None if no plan is asked for, or if the stored one was made for this same request."""
    flat = _given(request, manifest)
    if not validate_as(bool, "plan", flat.get("plan", False)):
        return None
    if flat.get("arms") or flat.get("seeds"):
        raise InputError("plan: a plan is for one method. Drop arms and seeds, or set plan: false.")
    space = Space.from_flat(UNTIL_PLANNED | flat)
    if not manifest or set(flat) != set(manifest.written or ()):
        return space
    asked, stored = space.flat(), manifest.stored_space().flat()
    return space if any(asked[key] != stored[key] for key in flat) else None


def _given(request: Request, manifest: Manifest | None) -> dict[str, Any]:
    """With no space, what the folder's earlier launches gave counts too."""
    if request.file is not None or not manifest:
        return request.applied_to(request.file or {})
    keys = {*(manifest.written or ()), *request.applied_to({})}
    flat = request.applied_to(manifest.settings())
    return {key: value for key, value in flat.items() if key in keys}


def _with_starts_left_to_the_user(manifest: Manifest, given: set[str]) -> Manifest:
    """A plan's first points may lie outside a value or a range that is given later."""
    if "search.start" in given:
        return manifest
    search = manifest.space["search"]
    starts = [{k: v for k, v in each.items() if k not in given} for each in search.get("start", [])]
    search = search | {"start": [start for start in starts if start]}
    return replace(manifest, space=manifest.space | {"search": search})


def _with_file(request: Request, folder: Path, defaults: dict[str, Any]) -> Launch:
    flat = request.applied_to(request.file or {})
    return Launch(folder, Space.from_flat(defaults | flat), list(flat), request.bundled)


def _with_own_settings(
    request: Request, folder: Path, manifest: Manifest, note: str = ""
) -> Launch:
    space = Space.from_flat(request.applied_to(manifest.settings()))
    written = manifest.written and list({*manifest.written, *request.applied_to({})})
    return Launch(folder, space, written, manifest.bundled, note)


def _bundled_space_may_have_changed(request: Request, manifest: Manifest) -> bool:
    now, then = request.bundled, manifest.bundled
    if now and manifest.written is None:  # Format 1 has only the study's name to go by.
        return request.applied_to(request.file or {})["name"] == manifest.space.get("name")
    return bool(now and then and now.name == then.name and now.sha256 != then.sha256)


def _with_changed_bundled_space(request: Request, folder: Path, manifest: Manifest) -> Launch:
    """A later release's version of the space must neither stop a study nor change it."""
    own = _with_own_settings(request, folder, manifest).space
    try:
        launch = _with_file(request, folder, _former_defaults(manifest))
    except InputError:
        changed = ["its settings"]
    else:
        then, now = manifest.bundled, request.bundled
        # Within one release, a file that is named by its path was edited by the user.
        is_edited = then and now and then.release == now.release and request.is_path
        before, after = own.flat(), launch.space.flat()
        differing = [key for key in after if before[key] != after[key]]
        changed = list(changes_between(own, launch.space)) if is_edited else differing
        if not changed:
            return launch
    note = (
        f"The bundled space differs from this study in {some(changed, 4)}. The study goes on with "
        "its own settings and any --set. Another --output would start one with the space's."
    )
    return _with_own_settings(request, folder, manifest, note)


def _former_defaults(manifest: Manifest) -> dict[str, Any]:
    """The study's values for what nobody set. They stay, whatever the defaults are today."""

    def was_default(key: str) -> bool:
        if key in ("arms", "seeds"):  # Given either one, the other is stored filled in.
            return False
        if manifest.written is None:
            return DECLARED[key].effect == "result" or DECLARED[key].older is not UNSET
        return key not in manifest.written

    return {key: value for key, value in manifest.settings().items() if was_default(key)}
