"""The benchmarks are too slow for CI, which can still see that the names they import exist."""

import importlib
import pkgutil

import pytest

import benchmarks


@pytest.mark.parametrize("name", [each.name for each in pkgutil.iter_modules(benchmarks.__path__)])
def test_a_benchmark_imports(name):
    assert importlib.import_module(f"benchmarks.{name}").__doc__
