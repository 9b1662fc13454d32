"""The errors that a user sees as one message, with no traceback."""

import difflib
import re
from collections.abc import Iterable
from itertools import islice


class InputError(ValueError):
    """The settings, data or model cannot be used. Exit status 2."""


class Unscorable(InputError):
    """The attacks could not see this model truly, so it gets no figure."""


class StudyError(RuntimeError):
    """The input was fine, but the work failed. Exit status 1."""


class Diverged(StudyError):
    """The loss is no longer finite. All workers of a group raise it at the same step."""


def is_out_of_memory(error: BaseException) -> bool:
    """torch raises a RuntimeError, on a GPU and on a CPU, and so do cuBLAS and cuDNN."""
    said = re.search(
        "out of memory|allocate memory|ALLOC(ATION)?_FAILED", str(error), re.IGNORECASE
    )
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(said))


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known word, or nothing."""
    words = list(known)
    completions = [other for other in words if other.startswith(word.lower())]
    matches = completions or difflib.get_close_matches(word.lower(), words, n=1)
    return f" Did you mean {matches[0]}?" if matches else ""


def some(names: Iterable[str], count: int) -> str:
    """The first few, for a message."""
    first = list(islice(names, count + 1))
    return ", ".join(first[:count]) + ", ..." * (len(first) > count)


def redact(text: str) -> str:
    """Drop the credentials and the query of every URL in the text."""
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", re.sub(r"://\S*@", "://", text))


def cause(error: BaseException) -> str:
    """A library's error as one short line that is safe to print and to store."""
    return f"{type(error).__name__}: {redact(' '.join(str(error).split()))}"[:400]
