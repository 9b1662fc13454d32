"""Starts a study in a folder, or checks that this launch may go on with the one there."""

import json
import uuid
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import study
from study.errors import InputError, some
from study.files import PARTIAL, refuse_to_replace
from study.models.outputs import check_evaluation_output, check_model_output
from study.settings.reader import Bundled
from study.settings.space import Space
from study.settings.stored import changes_between, differences
from study.store.folder import StudyFolder, checkpoints_of, read_study
from study.store.journal import Journal
from study.store.manifest import JOURNAL, Manifest, read_manifest
from study.store.trials import Trial
from study.training.identity import content_hashes
from study.training.inputs import Inputs

_LIBRARIES = ("torch", "timm", "pyautoattack", "ray", "optuna", "mlflow")
_OWN_FOLDERS = ("best", "evaluation", "rescoring", "ordinary", "comparison/*/*")
_OWN_FILES = (
    *("report.html", "summary.json", "trials.csv"),
    *("comparison.csv", "comparison.md", "comparison.tex"),
)


def open_study(
    path: Path,
    space: Space,
    inputs: Inputs,
    written: list[str] | None = None,
    bundled: Bundled | None = None,
) -> StudyFolder:
    """The caller holds the folder's lock. `written` and `bundled` go into study.json."""
    path.mkdir(parents=True, exist_ok=True)
    identity, before = content_hashes(space, inputs), read_manifest(path)
    _check_nothing_is_in_the_way(path, is_new=not before)
    note = ""
    if before and before.settings().get("search.storage") and before.inode != path.stat().st_ino:
        note = f"Its checkpoints were copied from {checkpoints_of(path, before).location}."
        before = _with_own_checkpoints(path, before)
    if before and not _can_go_on(path, before, space, identity):
        checkpoints_of(path, before).keep_only(())
        (path / JOURNAL).unlink()
        before = None
    versions = {"study": study.__version__} | {name: version(name) for name in _LIBRARIES}
    data = inputs.data(next(iter(space.variants.values())).base)
    manifest = Manifest(
        id=before.id if before else uuid.uuid4().hex[:16],
        space=json.loads(json.dumps(space.resolved())),
        identity=identity,
        provenance={"versions": versions, "data": data.facts()},
        written=written and sorted(written),
        bundled=bundled,
        checkpoints=before.checkpoints if before else "",
        inode=path.stat().st_ino,
    )
    checkpoints = checkpoints_of(path, manifest)
    checkpoints.prepare()
    manifest.write(path)
    for folder in (".", *_OWN_FOLDERS):
        for leftover in path.glob(f"{folder}/*.{'[0-9a-f]' * 8}{PARTIAL}"):
            leftover.unlink()
    journal = Journal(path / JOURNAL)
    return StudyFolder(path, manifest.id, space, journal, checkpoints, manifest.provenance, note)


def has_work(path: Path) -> bool:
    """Whether starting the folder's study again would lose any training. It needs no lock."""
    if not read_manifest(path):
        return False
    folder = read_study(path)
    return _has_work(path, folder.journal.trials, folder.checkpoints.trials())


def _has_work(path: Path, trials: list[Trial], saved: set[int]) -> bool:
    return (path / "best").exists() or any(
        trial.state != "failed" and (trial.history or trial.number in saved) for trial in trials
    )


def _with_own_checkpoints(path: Path, shared: Manifest) -> Manifest:
    """The folder may be a copy, whose original still needs the checkpoints in search.storage."""
    inode = path.stat().st_ino
    own = replace(shared, checkpoints=f"{shared.id}-{inode}", inode=inode)
    trials = len(Journal(path / JOURNAL).trials)
    checkpoints_of(path, shared).copy_to(checkpoints_of(path, own), trials)
    return own


def _check_nothing_is_in_the_way(path: Path, is_new: bool) -> None:
    folders = [found for pattern in _OWN_FOLDERS for found in path.glob(pattern)]
    if is_new:
        refuse_to_replace(
            each for each in (*folders, *map(path.joinpath, _OWN_FILES)) if each.exists()
        )
    for folder in folders:
        check_model_output(folder)
        check_evaluation_output(folder)


def _can_go_on(path: Path, before: Manifest, space: Space, identity: dict[str, list[str]]) -> bool:
    """False if the settings have changed, and nothing is lost by starting again."""
    trials, checkpoints = Journal(path / JOURNAL).trials, checkpoints_of(path, before)
    saved = checkpoints.trials()
    if unknown := sorted(saved - {trial.number for trial in trials}):
        raise InputError(
            f"{path / JOURNAL} has lost trials: it lacks {some(map(str, unknown), 8)}, whose "
            f"checkpoints are in {checkpoints.location}. Restore the journal, or choose another "
            "--output. To run those trials again instead, delete their checkpoints."
        )
    changes = list(changes_between(before.stored_space(), space).values())
    changes += differences({key: before.identity.get(key) for key in identity}, identity)
    if changes and _has_work(path, trials, saved):
        listed = "\n  ".join(changes)
        raise InputError(
            f"{path} holds trials that could not be compared with new ones, since this "
            f"changed:\n  {listed}\nUndo that to resume, or choose another --output."
        )
    return not changes
