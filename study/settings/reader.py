"""Reads a space from its YAML file and the command line."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError

from study.errors import InputError, cause, nearest, redact
from study.settings.schema import SECTIONS
from study.settings.sections.data import BUILT_IN_SOURCES, DataSettings
from study.settings.space import Space
from study.settings.validation import check_known, quote

MAX_BYTES = 100_000
MAX_DEPTH = 16


def bundled_spaces() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel holds the spaces inside the package, and a checkout beside it.
    folders = (package.parent / "search_spaces", package / "search_spaces")
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.yaml"))}


def read_space(space: str, overrides: Sequence[str] = (), data: str | None = None) -> Space:
    path = _find(space)
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a space may have at most {MAX_BYTES:,} bytes.")
    document = _parse(content, str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected settings such as `data:`, but found {quote(document)}.")

    flat = {"name": path.stem} | _dotted(document)
    for override in overrides:
        _apply(override, flat)
    if data is not None:
        flat["data.source"] = data
    result = Space.from_flat(flat)
    check_source(result.base.data)
    return result


def check_source(data: DataSettings) -> None:
    source = Path(data.source)
    is_table = source.is_file() and source.suffix.lower() in (".csv", ".tsv", ".txt")
    if not (data.source in BUILT_IN_SOURCES or source.is_dir() or is_table):
        raise InputError(
            f"data.source: {source} is not a folder or a CSV file. Give --data one of those, "
            f"or one of: {', '.join(BUILT_IN_SOURCES)}.{nearest(source.name, BUILT_IN_SOURCES)}"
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


def _parse(content: bytes | str, origin: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        return yaml.load(content)
    except DuplicateKeyError as error:
        key, line = error.problem.split('"')[1], error.problem_mark.line + 1
        raise InputError(f"{origin}, line {line}: {key} is given twice. Keep one.") from None
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{origin}, line {mark.line + 1}" if mark else origin
        problem = getattr(error, "problem", None) or cause(error)
        raise InputError(f"{where}: not valid YAML: {problem.splitlines()[0]}") from None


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
            part: _parse(text, f"--set {key}")
        }
    elif key in ("name", "data.source"):
        flat[key] = text
    else:
        flat |= _dotted({key: _parse(text, f"--set {key}")})
