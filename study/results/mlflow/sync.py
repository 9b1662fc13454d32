"""Mirrors the study into MLflow from a thread of its own, so training never waits for it."""

import logging
import os
import re
import shlex
import shutil
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from study.errors import StudyError, cause
from study.store.folder import StudyFolder

if TYPE_CHECKING:
    from study.results.mlflow.runs import Runs

SECONDS_BETWEEN_SYNCS = 2
SECONDS_TO_FINISH = {"reachable": 300, "unreachable": 10, "interrupted": 5}

_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # A retried request can create a run twice. `Runs` checks what exists before it retries.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
_SECRETS = ("MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")
_log = logging.getLogger(__name__)
_log.addHandler(logging.NullHandler())  # With no log open, Python would print to the terminal.


class Mirror:
    def __init__(self, folder: StudyFolder, say: Callable[[str], None]) -> None:
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        # MLflow reads those when it is imported.
        from study.results.mlflow.database import create_if_missing, sqlite_uri
        from study.results.mlflow.runs import Runs

        def connect() -> Runs:
            create_if_missing(self.uri)
            return Runs(self.uri, folder)

        for name in ("mlflow", "alembic", "urllib3"):  # Their warnings quote the URI.
            logging.getLogger(name).setLevel(logging.CRITICAL)
        self.given_uri = os.environ.get("MLFLOW_TRACKING_URI")
        self.uri = self.given_uri or sqlite_uri(Path("mlflow.db"))
        # Not by parsing: a mistyped URI is the very kind that gets printed.
        self.shown_uri = re.sub(r"(?s)^(\w[\w+]*://)?.*@|\?.*", lambda m: m[1] or "", self.uri)
        self.folder, self.say = folder, say
        self.problem: str | None = None
        self._advice: str | None = None
        """What the user has to do, if waiting will not help."""
        self._left_out: dict[str, str] = {}
        """Why each file or model could not be logged."""
        self._warning, self._page, self._connect = "", "", connect
        self._trials = list(folder.journal.trials)
        self._summary: dict[str, Any] | None = None
        self._state, self._caught_up = "running", False
        self._reachable = self.uri.startswith("sqlite")
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def update(self, summary: dict[str, Any] | None = None) -> None:
        self._trials, self._summary = list(self.folder.journal.trials), summary
        warning = (
            self._advice or f"MLflow at {self.shown_uri} is unavailable. It will catch up later."
        )
        warning = warning if self.problem else ""
        # Said here, since what the thread prints would be dropped while Ray starts.
        if warning and warning != self._warning:
            self.say(warning)
        self._warning = warning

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
        if self._advice:
            return (
                f"{self._advice} Nothing is lost: the same command then brings MLflow up to date."
            )
        if not self._caught_up:
            return (
                f"MLflow at {self.shown_uri} is behind ({self.problem or 'no answer'}). "
                "Nothing is lost: run the same command again to bring it up to date."
            )
        if not self._left_out:
            return self._link()
        return (
            f"MLflow has the scores, but could not log {', '.join(self._left_out)} "
            f"({'; '.join(dict.fromkeys(self._left_out.values()))}). The study folder is not "
            f"affected, and the same command tries again.\n{self._link()}"
        )

    def _link(self) -> str:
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
        while not self._ended.is_set():
            runs = self._sync(runs, is_last=False)
            self._ended.wait(SECONDS_BETWEEN_SYNCS)
        # A connection that has gone stale gets one more try, which also finds out why.
        if not self._sync(runs, is_last=True) and runs:
            self._sync(None, is_last=True)
        self._caught_up = not self.problem

    def _sync(self, runs: "Runs | None", is_last: bool) -> "Runs | None":
        """Scores and status go first, and the result's files only once the study has ended."""
        try:
            is_first, runs = runs is None, runs or self._connect()
            self._reachable, self._page = True, runs.page
            state = self._state
            runs.sync(self._trials, self._summary, state)
            self.problem = self._advice = None
            if is_first or is_last:
                self._upload(runs.uploads(self._summary if is_last else None))
            return runs
        except Exception as error:  # Whatever is wrong with MLflow, the study goes on.
            self._advice = str(error) if isinstance(error, StudyError) else None
            if self._scrub(error) != self.problem:
                self._record("be updated", error)
            self._reachable, self.problem = False, self._scrub(error)
            return None

    def _upload(self, uploads: dict[str, Callable[[], object]]) -> None:
        self._left_out = {}
        for name, upload in uploads.items():
            try:
                upload()
            except Exception as error:
                self._record(f"log {name}", error)
                self._left_out[name] = self._scrub(error)

    def _record(self, action: str, error: Exception) -> None:
        """Not with `exc_info`, which would quote the error and its causes, secrets included."""
        frames = "".join(traceback.format_tb(error.__traceback__))
        _log.warning("MLflow could not %s: %s\n%s", action, self._scrub(error), frames)

    def _scrub(self, error: Exception) -> str:
        """A password with odd characters gets cut up by URL parsers, and quoted in pieces."""
        secrets = filter(None, (os.environ.get(name, "").strip() for name in _SECRETS))
        if self.uri != self.shown_uri or any(secret in str(error) for secret in secrets):
            return f"{type(error).__name__} {getattr(error, 'error_code', '')}".strip()
        return cause(error)[:200]
