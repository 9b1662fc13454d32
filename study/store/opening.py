"""Starts a study in a folder, or checks that this launch may go on with the one there."""

import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import study
from study.errors import InputError
from study.files import PARTIAL, write_json
from study.models.folder import weights_hash
from study.settings.schema import SAME_RESULT
from study.settings.space import Space
from study.store.folder import FORMAT, StudyFolder, checkpoints_of, read_manifest
from study.store.journal import Journal
from study.store.lock import exclusive
from study.training.inputs import Inputs

_LIBRARIES = ("torch", "timm", "pyautoattack", "ray", "optuna", "mlflow")
_OWN_FOLDERS = (".", "best", "evaluation", "rescoring", "ordinary", "comparison/*/*")

# These may change between launches. For paths and arms, their contents are compared instead.
_FREE = (
    "name",
    "arms",
    "seeds",
    "data.source",
    "data.root",
    "data.extra",
    "data.memory_mib",
    *(f"train.{key}" for key in SAME_RESULT),
    "evaluate.ordinary",
    "evaluate.layer_trh",
    "evaluate.show_images",
    "model.weights",
    "evaluate.limit",
    "evaluate.preset",
    "evaluate.curve",
    "evaluate.batch_size",
)


@contextmanager
def claim(path: Path, say: Callable[[str], None]) -> Iterator[None]:
    """Become the folder's only driver."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--output: cannot make the folder {path}: {error.strerror}.") from None
    with exclusive(path / "driver.lock", say):
        yield


def open_study(path: Path, space: Space, inputs: Inputs) -> StudyFolder:
    """Start a study in a claimed folder, or go on with the one that it holds."""
    identity, journal = _identity(space, inputs), path / "trials.journal"
    manifest = read_manifest(path / "study.json")
    if manifest and (changes := _changes(manifest["identity"], identity)):
        if any(trial.history and trial.state != "failed" for trial in Journal(journal).trials):
            raise InputError(
                f"{path} holds trials that could not be compared with new ones, since this "
                f"changed:\n  {changes}\nUndo that to resume, or choose another --output."
            )
        # Nothing was learnt under the old settings, so they need not stand in the way of a fix.
        checkpoints_of(path, manifest).keep_only(())
        journal.unlink()
        manifest = None
    study_id = manifest["id"] if manifest else uuid.uuid4().hex[:16]
    manifest = {"format": FORMAT, "id": study_id, "identity": identity, "space": space.resolved()}
    data = inputs.data(next(iter(space.variants.values())).base)
    manifest["provenance"] = provenance = {
        "versions": {"study": study.__version__} | {name: version(name) for name in _LIBRARIES},
        "data": data.facts(),
    }
    checkpoints = checkpoints_of(path, manifest)
    checkpoints.prepare()
    write_json(path / "study.json", manifest)
    for folder in _OWN_FOLDERS:
        for leftover in path.glob(f"{folder}/*.????????{PARTIAL}"):
            leftover.unlink()
    return StudyFolder(path, study_id, space, Journal(journal), checkpoints, provenance)


def _comparable_settings(space: Space) -> dict[str, Any]:
    settings = {
        key: "a range" if key in space.ranges and key.startswith("train.") else value
        for key, value in space.flat().items()
        if key not in _FREE and (key == "search.storage" or not key.startswith("search."))
    }
    if space.base.train.epsilon is None:
        del settings["train.epsilon"]  # It follows evaluate.epsilon, which is compared.
    return settings


def _identity(space: Space, inputs: Inputs) -> dict[str, Any]:
    """All that a trial's score depends on, apart from its own point."""
    identity = _comparable_settings(space) | {"arms": list(space.arms)}
    for name, arm in space.arms.items():
        own = _comparable_settings(arm).items()
        identity |= {f"arms.{name}.{k}": v for k, v in own if k in space.base.arms[name]}
    splits = [inputs.splits[size] for size in sorted(inputs.splits)]
    identity |= {
        "data (the classes)": inputs.classes,
        "data (hash of the training images)": [s.train.fingerprint[:16] for s in splits],
        "data (hash of the validation images)": [s.val.fingerprint[:16] for s in splits],
        "data (hash of the extra images)": [s.extra.fingerprint[:16] for s in splits if s.extra],
        "model (hash of the starting weights)": [
            weights_hash(net, without=net.get_classifier())[:16]
            for (_, pretrained, file), net in inputs.backbones.items()
            if pretrained or file
        ],
    }
    return json.loads(json.dumps(identity))


def _changes(before: dict[str, Any], now: dict[str, Any]) -> str:
    return "\n  ".join(
        f"{key}: was {str(before.get(key))[:80]}, is now {str(now.get(key))[:80]}"
        for key in before | now
        if before.get(key) != now.get(key)
    )
