"""`python -m study.check`: prints a table of findings, and saves them for a bug report."""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from study import cluster
from study.check.findings import Finding, run_check
from study.command import finish
from study.errors import InputError, StudyError
from study.files import check_writable, refuse_to_replace, write_json
from study.imports import heavy_imports
from study.settings.values import absolute

KIND = "study.check"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m study.check",
        description="Try this machine's CPU and GPUs, or with RAY_ADDRESS every node of a cluster. "
        "It needs no network or data, and exits with 1 if a check fails.",
    )
    parser.add_argument(
        "--output", metavar="FILE.json", default="study-check.json", help="default: %(default)s"
    )
    parser.add_argument(
        "--storage",
        metavar="LOCATION",
        help="a folder or s3://bucket/prefix to try checkpoints in, as search.storage "
        "(default: the output's folder)",
    )
    arguments = parser.parse_args()
    output = _output_file(arguments.output)
    with heavy_imports():
        from study.check.machine import facts

    location = arguments.storage or str(output.parent)
    if "://" in location and not location.startswith("s3://"):
        raise InputError("--storage must be a folder or s3://bucket/prefix.")
    machines, findings, where = {"this machine": facts()}, [], None
    for finding in _findings(location if "://" in location else absolute(location), machines):
        if finding.where != where:
            print(f"\n{(where := finding.where)}")
        print(f"  {finding.check:<18}{finding.status:<10}{finding.detail}", flush=True)
        findings.append(finding)
    counts = Counter(finding.status for finding in findings)
    report = {"kind": KIND, "format": 1, "passed": not counts["failed"], "machines": machines}
    write_json(output, report | {"findings": list(map(asdict, findings))})
    print(f"\n{', '.join(f'{n} {status}' for status, n in counts.items())}. Saved to {output}.")
    if counts["failed"]:
        raise StudyError(f"{counts['failed']} of the checks failed. {output.name} has the details.")


def _findings(location: str, machines: dict[str, Any]) -> Iterator[Finding]:
    from study.check import machine, storage

    with storage.scratch_storage(location) as checkpoints:
        yield run_check("this machine", "storage", partial(storage.round_trip, checkpoints))
        if cluster.address():
            from study.check.nodes import check_cluster  # Only a cluster needs Ray.

            yield from check_cluster(checkpoints, machines)
        else:
            yield from machine.check_machine()


def _output_file(name: str) -> Path:
    path = Path(absolute(name))
    if path.is_dir():
        raise InputError(f"--output: {path} is a folder. Name a file, such as check.json.")
    check_writable(path.parent)
    is_ours = not path.exists()
    with suppress(OSError, ValueError, KeyError, TypeError):
        is_ours = json.loads(path.read_bytes())["kind"] == KIND
    refuse_to_replace([] if is_ours else [path])
    return path


if __name__ == "__main__":
    finish(main)
