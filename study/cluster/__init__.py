"""Ray Train worker groups that stay warm between tasks. `pool.py` is the interface."""

import os


def address() -> str | None:
    """The cluster to join, or None to run on this machine."""
    given = os.environ.get("RAY_ADDRESS", "")
    return None if given in ("", "local") else given
