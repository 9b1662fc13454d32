"""The winner's folder as one file on the parent run, with hashes that `sha256sum` confirms."""

import hashlib
import shutil
import tempfile
import zipfile
from pathlib import Path

from mlflow import MlflowClient

from study.models.folder import model_file, read_seen
from study.models.outputs import CARD, RESULT, SEEN, WEIGHTS

ARCHIVE, ARCHIVE_HASH = "winner.zip", "winner_zip_sha256"


def shareable_copy(folder: Path, copy: Path) -> None:
    """Not the sketches of users' images, nor what an evaluation left in the folder."""
    copy.mkdir()
    for name in (CARD, WEIGHTS):
        (copy / name).symlink_to(model_file(folder, name).resolve(strict=True))
    read_seen(folder).without_sketches().write(copy / SEEN)


def log_archive(client: MlflowClient, run: str, study: Path) -> None:
    """Safe to repeat: the same contents make the same bytes, which are sent once."""
    with tempfile.TemporaryDirectory() as scratch:
        shareable_copy(study / "best", copy := Path(scratch, "winner"))
        more = (study / "best" / "README.md", study / "evaluation" / RESULT)
        with zipfile.ZipFile(path := Path(scratch, ARCHIVE), "w") as archive:
            for file in (*sorted(copy.iterdir()), *filter(Path.exists, more)):
                entry = zipfile.ZipInfo(f"winner/{file.name}")  # With a fixed date.
                entry.file_size, entry.external_attr = file.stat().st_size, 0o100644 << 16
                with file.open("rb") as source, archive.open(entry, "w") as target:
                    shutil.copyfileobj(source, target)
        if client.get_run(run).data.tags.get(ARCHIVE_HASH) != (digest := _sha256(path)):
            client.log_artifact(run, str(path))
            client.set_tag(run, "weights_file_sha256", _sha256(copy / WEIGHTS))
            client.set_tag(run, ARCHIVE_HASH, digest)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
