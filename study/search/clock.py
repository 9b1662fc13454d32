"""Counts time against `search.hours`, over all launches."""

import math
import time

from study.settings.sections.search import SearchSettings
from study.store.journal import Journal

SECONDS_BETWEEN_SAVES = 300
SEARCH_SHARE = 1 / 3
"""Of the hours, where they cover the whole study."""


class Clock:
    def __init__(self, journal: Journal, search: SearchSettings, started: float | None) -> None:
        """`started` is when the command began, by `time.monotonic`."""
        covers_all = search.final_epochs == "auto"
        self.journal, self.budget = journal, 3600 * (search.hours or math.inf)
        self.search_budget = self.budget * (SEARCH_SHARE if covers_all else 1)
        self._saved = started if covers_all and started else time.monotonic()
        self.is_searching = True
        """False while only final trials run."""

    def searched(self) -> float:
        return self.journal.seconds + self._unsaved() * self.is_searching

    def left(self) -> float:
        return self.budget - self.journal.seconds - self.journal.final_seconds - self._unsaved()

    def save(self) -> None:
        self.journal.spend(self._unsaved(), on_finals=not self.is_searching)
        self._saved = time.monotonic()

    def tick(self) -> None:
        """So that time spent in a long epoch counts against the budget even after a kill."""
        if self._unsaved() > SECONDS_BETWEEN_SAVES:
            self.save()

    def _unsaved(self) -> float:
        return time.monotonic() - self._saved
