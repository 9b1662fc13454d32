"""What one check found."""

import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from study.errors import cause, redact

Status = Literal["passed", "failed", "not used"]
"""`not used` is no fault: a study does without that device or fast path."""


class Failed(Exception):
    pass


class NotUsed(Exception):
    pass


@dataclass(frozen=True)
class Finding:
    where: str
    check: str
    status: Status
    detail: str
    seconds: float = 0.0
    traceback: str = ""


def expect(holds: object, detail: str) -> str:
    if not holds:
        raise Failed(detail)
    return detail


def run_check(where: str, name: str, check: Callable[[], str]) -> Finding:
    started, trace = time.perf_counter(), ""
    status: Status
    try:
        status, detail = "passed", check()
    except NotUsed as reason:
        status, detail = "not used", str(reason)
    except Failed as failure:
        status, detail = "failed", str(failure)
    except Exception as error:  # Whatever goes wrong is the finding, and the other checks go on.
        status, detail, trace = "failed", cause(error), redact(traceback.format_exc())
    return Finding(where, name, status, detail, round(time.perf_counter() - started, 2), trace)
