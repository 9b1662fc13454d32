"""Why a task has no result."""

import traceback
from dataclasses import dataclass
from typing import Literal

from study.errors import Diverged, InputError, StudyError, cause, is_out_of_memory


@dataclass(frozen=True)
class Failure:
    kind: Literal["diverged", "memory", "error", "input", "study"]
    message: str
    traceback: str = ""

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        trace = "".join(traceback.format_exception(error))
        if isinstance(error, Diverged):
            return cls("diverged", str(error), trace)
        if isinstance(error, InputError | StudyError):
            return cls("input" if isinstance(error, InputError) else "study", str(error), trace)
        if isinstance(error, OSError):
            return cls("study", f"A worker could not use its storage ({cause(error)}).", trace)
        if is_out_of_memory(error):
            return cls("memory", f"Out of memory; try a smaller batch ({cause(error)}).", trace)
        return cls("error", cause(error), trace)

    @property
    def stops_the_study(self) -> bool:
        """Otherwise it is the task's own fault, and other tasks may succeed."""
        return self.kind in ("input", "study")

    def as_error(self) -> Exception:
        error = (InputError if self.kind == "input" else StudyError)(self.message)
        if self.traceback:
            error.add_note(f"On the worker:\n{self.traceback}")
        return error
