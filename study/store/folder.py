"""The study folder. docs/study-folder.md describes its format."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.errors import InputError
from study.files import read_versioned
from study.settings.space import Space
from study.settings.stored import as_they_ran
from study.store.checkpoints import Checkpoints
from study.store.journal import Journal
from study.store.trials import Trial, finalists, front

FORMAT = 1


@dataclass(frozen=True)
class StudyFolder:
    path: Path
    id: str
    space: Space
    journal: Journal
    checkpoints: Checkpoints
    provenance: dict[str, Any]
    """The `versions` of the last launch, and the facts of its `data`."""

    def summary(self) -> dict[str, Any] | None:
        return read_versioned(self.path / "summary.json", FORMAT)

    def finalists(self, arm: str = "") -> list[Trial]:
        search, saved = self.space.base.search, self.checkpoints.trials()
        trials = [trial for trial in self.journal.of_arm(arm) if trial.number in saved]
        return finalists(trials, search.finalists, search.min_clean)

    def drop_spent_checkpoints(self) -> None:
        """Keep what can be resumed or can win, under this `min_clean` or a later one."""
        useful = [trial for trial in self.journal.trials if trial.state == "running"]
        for arm in self.space.variants:
            useful += self.finalists(arm) + front(self.journal.of_arm(arm))
        self.checkpoints.keep_only({trial.number for trial in useful})


def read_study(path: Path) -> StudyFolder:
    """The study as it stands, without disturbing a driver that is running it."""
    if not (manifest := read_manifest(path / "study.json")):
        inner = [str(found.parent) for found in path.glob("*/study.json")]
        hint = f" Did you mean {' or '.join(inner[:3])}?" if inner else ""
        raise InputError(f"{path} is not a study folder: it has no study.json.{hint}")
    with tempfile.TemporaryDirectory() as scratch:
        if (path / "trials.journal").exists():
            shutil.copyfile(path / "trials.journal", Path(scratch, "trials.journal"))
        record = Journal(Path(scratch, "trials.journal"))
    space, checkpoints = (
        Space.from_flat(as_they_ran(manifest["space"])),
        checkpoints_of(path, manifest),
    )
    return StudyFolder(path, manifest["id"], space, record, checkpoints, manifest["provenance"])


def checkpoints_of(path: Path, manifest: dict[str, Any]) -> Checkpoints:
    root = manifest["space"]["search"]["storage"] or path / "checkpoints"
    return Checkpoints(f"{root}/{manifest['id']}")


def read_manifest(path: Path) -> dict[str, Any] | None:
    if not path.exists() and (path.parent / "trials.journal").exists():
        raise InputError(f"{path} is missing, so the trials beside it cannot be resumed.")
    return read_versioned(path, FORMAT)
