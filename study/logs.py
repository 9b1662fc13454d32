"""A study's log: what the terminal shows, workers' tracebacks, and Ray's warnings."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from study.errors import redact

_LOGGER = logging.getLogger("study")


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
        handlers[-1].addFilter(lambda record: record.name != _LOGGER.name)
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
