"""Losses and training attacks by name. Checking a name needs no torch."""

import ast
import hashlib
import inspect
import runpy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from study.errors import InputError, cause, nearest
from study.settings.space import Space
from study.settings.values import read_name

T = TypeVar("T", bound=type)


@dataclass
class Registry:
    """A bundled part is the module of its name in `package`, which registers it on import."""

    setting: str
    package: str
    parts: dict[str, Any] = field(default_factory=dict)

    def register(self, name: str) -> Callable[[T], T]:
        def add(part: T) -> T:
            key = read_name(name)
            if key in self._bundled() and part.__module__ != self._module(key):
                raise InputError(f"{self.setting}: {name!r} is bundled. Choose another name.")
            self.parts[key] = part
            return part

        return add

    def check(self, name: str) -> None:
        if name not in (names := sorted({*self._bundled(), *self.parts})):
            raise InputError(
                f"{self.setting}: {name!r} must be one of {', '.join(names)}, or be registered "
                f"by a module in `imports`.{nearest(name, names)}"
            )

    def __getitem__(self, name: str) -> Any:
        if name not in self.parts:
            self.check(name)
            import_module(self._module(name))
        return self.parts[name]

    def users_own(self) -> dict[str, Any]:
        return {name: part for name, part in self.parts.items() if name not in self._bundled()}

    def _bundled(self) -> list[str]:
        return [path.stem for path in Path(__file__).with_name(self.package).glob("[!_]*.py")]

    def _module(self, name: str) -> str:
        return f"{__package__}.{self.package}.{name}"


LOSSES, ATTACKS = Registry("train.loss", "losses"), Registry("train.attack", "attacks")
REGISTRIES = (LOSSES, ATTACKS)


def load_parts(space: Space) -> None:
    """Run the space's `imports`, and check that every part that it names is registered."""
    for module in space.base.imports:
        try:
            runpy.run_path(module) if module.endswith(".py") else import_module(module)
        except Exception as error:  # It is the user's code.
            raise InputError(f"imports: cannot import {module} ({cause(error)}).") from error
    for registry, name in _parts_of(space):
        registry.check(name)


def code_hashes(space: Space) -> list[str]:
    """Of each of the `imports`, without comments and layout, if the space uses a user's part."""
    if not any(name in registry.users_own() for registry, name in _parts_of(space)):
        return []
    files = (
        m if m.endswith(".py") else inspect.getfile(import_module(m)) for m in space.base.imports
    )
    sources = (ast.unparse(ast.parse(Path(file).read_bytes())) for file in files)
    return [hashlib.sha256(source.encode()).hexdigest()[:16] for source in sources]


def _parts_of(space: Space) -> Iterator[tuple[Registry, str]]:
    for variant in space.variants.values():
        for registry in REGISTRIES:
            options = variant.ranges.get(registry.setting)
            for name in options.extremes if options else [variant.fixed[registry.setting]]:
                yield registry, name
