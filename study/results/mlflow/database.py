"""MLflow's SQLite file, which is either absent or whole."""

import os
import tempfile
from pathlib import Path

from mlflow import MlflowClient
from sqlalchemy import URL, make_url

from study.files import PARTIAL, write_bytes


def sqlite_uri(path: Path) -> str:
    """Escaped, since a folder's name may hold `?` or `%`."""
    return URL.create("sqlite", database=str(path.resolve())).render_as_string()


def create_if_missing(uri: str) -> None:
    """MLflow makes its tables in many steps, and cannot go on from a kill between two of them."""
    if not uri.startswith("sqlite:///"):
        return
    url = make_url(uri)
    if not url.database or url.database == ":memory:" or "uri" in url.query:
        return
    if (path := Path(url.database).resolve()).exists():
        return
    aside = path.with_name(f"{path.name}.{os.urandom(4).hex()}{PARTIAL}")
    with tempfile.TemporaryDirectory() as scratch:
        MlflowClient(sqlite_uri(new := Path(scratch, "mlflow.db"))).search_experiments()
        write_bytes(aside, new.read_bytes())
    try:
        path.hardlink_to(aside)  # Unlike a rename, this never replaces another study's file.
    except OSError:
        if not path.exists():  # The file system has no hard links.
            aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)
