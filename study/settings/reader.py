"""Reads a space from its YAML file and the command line."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

from study import __version__
from study.errors import InputError, nearest, redact
from study.settings.schema import FIELDS, SECTIONS
from study.settings.sections.data import BUILT_IN_SOURCES, DataSettings, is_parquet
from study.settings.space import Space
from study.settings.validation import check_known, quote
from study.settings.yaml_text import MAX_BYTES, parse


@dataclass(frozen=True)
class Bundled:
    """A space that comes with the package, as a launch found it."""

    name: str
    sha256: str
    release: str = __version__


@dataclass(frozen=True)
class Request:
    """A command's --space, --set and --data."""

    file: dict[str, Any] | None
    """The space's settings by dotted key, if one was named."""
    overrides: Sequence[str] = ()
    data: str | None = None
    bundled: Bundled | None = None
    is_path: bool = False
    """Whether the space was given as a file, and not by a bundled one's name."""

    def applied_to(self, settings: dict[str, Any]) -> dict[str, Any]:
        flat = dict(settings)
        for override in self.overrides:
            _apply(override, flat)
        return flat if self.data is None else flat | {"data.source": self.data}


def bundled_spaces() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel holds the spaces inside the package, and a checkout beside it.
    folders = (package.parent / "search_spaces", package / "search_spaces")
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.yaml"))}


def read_request(space: str | Path | None, overrides: Sequence[str], data: str | None) -> Request:
    if space is None:
        return Request(None, overrides, data)
    path = _find(str(space))
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a space may have at most {MAX_BYTES:,} bytes.")
    document = parse(content, str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected settings such as `data:`, but found {quote(document)}.")
    # In a clone, the file may be the original of the copy in the installed package.
    twin = bundled_spaces().get(path.stem)
    is_bundled = path.parent.name == "search_spaces" and twin and twin.read_bytes() == content
    bundled = Bundled(path.stem, hashlib.sha256(content).hexdigest()) if is_bundled else None
    settings = {"name": path.stem} | _dotted(document)
    if "train.epochs" in Request(None, overrides).applied_to({}):
        settings.pop("search.final_epochs", None)  # Whoever sets the epochs means the winner's.
    return Request(settings, overrides, data, bundled, is_path=path == Path(space))


def read_space(space: str, overrides: Sequence[str] = (), data: str | None = None) -> Space:
    request = read_request(space, overrides, data)
    result = Space.from_flat(request.applied_to(request.file or {}))
    check_source(result.base.data)
    return result


def check_source(data: DataSettings) -> None:
    source = Path(data.source)
    is_table = source.is_file() and source.suffix.lower() in (".csv", ".tsv", ".txt")
    if not (data.source in BUILT_IN_SOURCES or source.is_dir() or is_table or is_parquet(source)):
        raise InputError(
            f"data.source: {source} is not a folder or a CSV file, nor Parquet. Give --data one of "
            f"those, or one of: {', '.join(BUILT_IN_SOURCES)}."
            f"{nearest(source.name, BUILT_IN_SOURCES)}"
        )


def _find(space: str) -> Path:
    path, bundled = Path(space), bundled_spaces()
    if path.exists() and not path.is_dir():
        return path
    if space.removesuffix(".yaml") in bundled:
        return bundled[space.removesuffix(".yaml")]
    raise InputError(
        f"--space: {space} is neither a file nor a bundled space ({', '.join(bundled)})."
        f"{nearest(path.stem, bundled)}"
    )


def _dotted(document: dict[Any, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in document.items():
        if name == "arms":
            entries = {"arms": _arms(value or {})}
        elif name not in SECTIONS:
            entries = {str(name): value}
        elif isinstance(value, dict | None):
            entries = {f"{name}.{key}": inner for key, inner in (value or {}).items()}
        else:
            first = next(iter(SECTIONS[name].model_fields))
            raise InputError(f"{name}: {quote(value)} must hold settings, such as {name}.{first}.")
        if twice := flat.keys() & entries.keys():
            raise InputError(f"{twice.pop()} is given twice. Keep one.")
        flat |= entries
    return flat


def _arms(written: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(written, dict) or not all(
        isinstance(overrides, dict | None) and "arms" not in (overrides or {})
        for overrides in written.values()
    ):
        raise InputError(
            f"arms: {quote(written)} must give each name its settings, such as "
            "{base: {}, TrH: {train: {sigma: 0.05}}}."
        )
    return {str(name): _dotted(overrides or {}) for name, overrides in written.items()}


def _apply(override: str, flat: dict[str, Any]) -> None:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals or not text:
        raise InputError(f"--set {redact(override)}: expected KEY=VALUE, such as train.epochs=10.")
    setting, _, part = key.rpartition(".")
    if part in ("low", "high", "log", "choices"):
        check_known(setting)
        written = flat.get(setting)
        flat[setting] = (written if isinstance(written, dict) else {}) | {
            part: parse(text, f"--set {key}")
        }
    elif _is_plain_text(key, text):
        flat[key] = text
    else:
        flat |= _dotted({key: parse(text, f"--set {key}")})


def _is_plain_text(key: str, text: str) -> bool:
    """A name or a path is taken as typed: YAML would cut `gen #2` short, and read `007` as 7."""
    if key in ("name", "data.source"):
        return True
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    is_range = key.startswith(("train.", "model.")) and text[0] + text[-1] in ("{}", "[]")
    is_yaml = is_quoted or is_range or text.lower() in ("null", "~")
    return key in FIELDS and _is_text(FIELDS[key].annotation) and not is_yaml


def _is_text(kind: Any) -> bool:
    """Also where it is optional or annotated, but not a list of text."""
    is_container = get_origin(kind) in (list, dict)
    return kind is str or (not is_container and any(map(_is_text, get_args(kind))))
