"""Parses YAML, within limits that aliases cannot get round."""

from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from study.errors import InputError, cause

MAX_BYTES = 100_000
MAX_DEPTH = 16


def parse(content: bytes | str, origin: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        if (root := yaml.compose(content)) is None:
            return None
        _check_expanded(root, origin)
        return yaml.constructor.construct_document(root)
    except InputError:
        raise
    except DuplicateKeyError as error:
        key, line = error.problem.split('"')[1], error.problem_mark.line + 1
        raise InputError(f"{origin}, line {line}: {key} is given twice. Keep one.") from None
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{origin}, line {mark.line + 1}" if mark else origin
        problem = getattr(error, "problem", None) or cause(error)
        raise InputError(f"{where}: not valid YAML: {problem.splitlines()[0]}") from None


def _check_expanded(root: Node, origin: str) -> None:
    """A few aliases or merges can stand for billions of values, or for a cycle."""
    size, waiting = 0, [(root, 1)]
    while waiting:
        node, depth = waiting.pop()
        if isinstance(node, ScalarNode):
            size += max(1, len(node.value))
        else:
            inner = sum(node.value, ()) if isinstance(node, MappingNode) else node.value
            size += 1
            waiting += [(child, depth + 1) for child in inner]
        if size > MAX_BYTES or depth > MAX_DEPTH:
            raise InputError(
                f"{origin}: with its aliases written out, it is over the limit of {MAX_BYTES:,} "
                f"bytes or {MAX_DEPTH} levels of nesting."
            )
