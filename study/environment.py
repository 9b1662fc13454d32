"""Switches that libraries read from the environment, set only while they are needed."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def environment(values: Mapping[str, str], keep_users: bool = True) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update({n: v for n, v in values.items() if not keep_users or before[n] is None})
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
