"""A study's log: what the terminal shows, workers' tracebacks, and Ray's warnings."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from study.errors import redact

_LOGGER = logging.getLogger("study")
_NOTES = logging.getLogger("study.notes")
_NOTES.setLevel(logging.INFO)


def note(text: str) -> None:
    """One line on a choice that was made for the user, such as a fallback or a smaller batch."""
    _NOTES.info(text)


@contextmanager
def notes_to(show: Callable[[str], object]) -> Iterator[None]:
    """Each note is shown once, however many trials make it."""
    shown: set[str] = set()

    class Showing(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if (text := record.getMessage()) not in shown:
                shown.add(text)
                show(text)

    _NOTES.addHandler(handler := Showing())
    try:
        yield
    finally:
        _NOTES.removeHandler(handler)


class _WithoutSecrets(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported by the write that matters, not by every log line."""


@contextmanager
def logging_to(path: Path, verbose: bool) -> Iterator[None]:
    """Append to `path`. With `verbose`, also show what the terminal does not have anyway."""
    handlers: list[logging.Handler] = [_LogFile(path, encoding="utf-8", errors="backslashreplace")]
    if verbose:
        handlers.append(logging.StreamHandler(sys.stderr))
        handlers[-1].addFilter(lambda record: record.name not in (_LOGGER.name, _NOTES.name))
    level, propagate = _LOGGER.level, _LOGGER.propagate
    _LOGGER.setLevel(logging.INFO)
    _LOGGER.propagate = False
    for handler in handlers:
        handler.setFormatter(_WithoutSecrets("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        _LOGGER.addHandler(handler)
    try:
        yield
    except Exception:
        logging.getLogger(__name__).exception("The study stopped.")
        raise
    finally:
        _LOGGER.setLevel(level)
        _LOGGER.propagate = propagate
        for handler in handlers:
            _LOGGER.removeHandler(handler)
            with suppress(OSError):
                handler.close()
