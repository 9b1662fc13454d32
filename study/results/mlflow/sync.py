"""Mirrors the study into MLflow from a thread of its own, so training never waits for it."""

import logging
import os
import re
import shlex
import shutil
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from study.errors import cause
from study.store.folder import StudyFolder

SECONDS_BETWEEN_SYNCS = 2
SECONDS_TO_FINISH = {"reachable": 300, "unreachable": 10, "interrupted": 5}

_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # A retried request can create a run twice. The mirror looks first, and then retries.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


class Mirror:
    def __init__(self, folder: StudyFolder, say: Callable[[str], None]) -> None:
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        from study.results.mlflow.runs import Runs  # MLflow reads those when it is imported.

        for name in ("mlflow", "alembic", "urllib3"):  # Their warnings quote the URI.
            logging.getLogger(name).setLevel(logging.CRITICAL)
        self.given_uri = os.environ.get("MLFLOW_TRACKING_URI")
        self.uri = self.given_uri or f"sqlite:///{Path('mlflow.db').resolve()}"
        # Not by parsing: a mistyped URI is the very kind that gets printed.
        self.shown_uri = re.sub(r"(?s)^(\w[\w+]*://)?.*@|\?.*", lambda m: m[1] or "", self.uri)
        self.folder, self.say = folder, say
        self.problem: str | None = None
        self._warned, self._page = False, ""
        self._connect = lambda: Runs(self.uri, folder)
        self._trials = list(folder.journal.trials)
        self._summary: dict[str, Any] | None = None
        self._state, self._caught_up, self._reachable = "running", False, False
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def update(self, summary: dict[str, Any] | None = None) -> None:
        self._trials, self._summary = list(self.folder.journal.trials), summary
        # Said here, since the thread's own words would be dropped while Ray starts.
        if self.problem and not self._warned:
            self.say(f"MLflow at {self.shown_uri} is unavailable. It will catch up later.")
        self._warned = bool(self.problem)

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self.update(self._summary)
        interrupted = kind is not None and issubclass(kind, KeyboardInterrupt)
        self._state = "interrupted" if interrupted else "failed" if kind else "complete"
        self._ended.set()
        if interrupted:
            self._thread.join(SECONDS_TO_FINISH["interrupted"])
            return
        self._thread.join(SECONDS_TO_FINISH["unreachable"])
        if self._reachable:
            self._thread.join(SECONDS_TO_FINISH["reachable"])

    def farewell(self) -> str:
        if not self._caught_up:
            return (
                f"MLflow at {self.shown_uri} is behind ({self.problem or 'no answer'}). "
                "Nothing is lost: run the same command again to bring it up to date."
            )
        if self.uri.startswith("http"):
            return f"MLflow UI: {self.shown_uri.rstrip('/')}{self._page}"
        installed = Path(sys.executable).with_name("mlflow")
        program = (
            "mlflow" if shutil.which("mlflow") == str(installed) else shlex.quote(str(installed))
        )
        store = ' --backend-store-uri "$MLFLOW_TRACKING_URI"' if self.given_uri else ""
        return f"MLflow UI: run `{program} ui{store}`, and open http://127.0.0.1:5000{self._page}"

    def _follow(self) -> None:
        runs = None
        while True:
            last = self._ended.is_set()
            try:
                runs = runs or self._connect()
                self._reachable, self._page = True, runs.page
                state = self._state
                runs.sync(self._trials, self._summary, state)
                self.problem, self._caught_up = None, last
            except Exception as error:  # Whatever is wrong with MLflow, the study goes on.
                runs, self._reachable, self.problem = None, False, self._scrub(error)
            if last:
                return
            self._ended.wait(SECONDS_BETWEEN_SYNCS)

    def _scrub(self, error: Exception) -> str:
        """A password with odd characters gets cut up by URL parsers, and quoted in pieces."""
        has_secret = "@" in self.uri or "?" in self.uri
        return type(error).__name__ if has_secret else cause(error)[:200]
