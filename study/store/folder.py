"""The study folder. docs/study-folder.md describes its format."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.errors import InputError
from study.files import read_versioned
from study.settings.space import Space
from study.store.checkpoints import Checkpoints
from study.store.journal import Journal
from study.store.manifest import JOURNAL, Manifest, require_manifest
from study.store.summary import FORMAT, SUMMARY
from study.store.trials import Trial, finalists, front


@dataclass(frozen=True)
class StudyFolder:
    path: Path
    id: str
    space: Space
    journal: Journal
    checkpoints: Checkpoints
    provenance: dict[str, Any]
    """The `versions` of the last launch, and the facts of its `data`."""
    note: str = ""
    """What the user should know of how it was opened."""

    def __post_init__(self) -> None:
        searched = {arm: space.ranges.keys() for arm, space in self.space.variants.items()}
        if any(trial.point.keys() != searched.get(trial.arm) for trial in self.journal.trials):
            raise InputError(
                f"{self.path / JOURNAL} is another study's: it searched other settings."
            )

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    def summary(self) -> dict[str, Any] | None:
        return read_versioned(self.path / SUMMARY, FORMAT)

    def finalists(self, arm: str = "") -> list[Trial]:
        """Among the trials whose weights are still there."""
        search, saved = self.space.base.search, self.checkpoints.trials() | self.exported()
        trials = [trial for trial in self.journal.of_arm(arm) if trial.number in saved]
        return finalists(trials, search.finalists, search.min_clean)

    def exported(self) -> set[int]:
        """The trial that `best/` holds, if any. An epoch's timings tell it from all others."""
        from study.models.folder import read_card  # Reading a study's results needs no torch.

        try:
            seconds = read_card(self.path / "best")["validation"]["seconds"]
        except (InputError, KeyError, TypeError):
            return set()
        return {t.number for t in self.journal.trials if t.history and t.best.seconds == seconds}

    def drop_spent_checkpoints(self) -> None:
        """Keep what can be resumed or can win, under this `min_clean` or a later one."""
        useful = [trial for trial in self.journal.trials if trial.state == "running"]
        for arm in self.space.variants:
            useful += self.finalists(arm) + front(self.journal.of_arm(arm))
        self.checkpoints.keep_only({trial.number for trial in useful})


def read_study(path: Path) -> StudyFolder:
    """The study as it stands, without disturbing a driver that is running it."""
    manifest = require_manifest(path)
    with tempfile.TemporaryDirectory() as scratch:
        if (path / JOURNAL).exists():
            shutil.copyfile(path / JOURNAL, Path(scratch, JOURNAL))
        journal = Journal(Path(scratch, JOURNAL), shown_as=path / JOURNAL)
    space, checkpoints = manifest.stored_space(), checkpoints_of(path, manifest)
    return StudyFolder(path, manifest.id, space, journal, checkpoints, manifest.provenance)


def checkpoints_of(path: Path, manifest: Manifest) -> Checkpoints:
    root = manifest.settings().get("search.storage") or path / "checkpoints"
    return Checkpoints(f"{root}/{manifest.checkpoints or manifest.id}")
