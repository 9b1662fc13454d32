"""The list of settings, made from their definitions so that it cannot drift from them."""

import json
import textwrap

from study.settings.schema import FIELDS


def _rows() -> list[tuple[str, str, str]]:
    return [
        (
            key,
            "required" if f.is_required() else json.dumps(f.default).strip('"'),
            f.description or "",
        )
        for key, f in FIELDS.items()
    ]


def help_text() -> str:
    lines = [
        "settings (those under train and model may be ranges:",
        "          {low: A, high: B, log: true} or {choices: [A, B]}):",
    ]
    for key, default, meaning in _rows():
        start = f"  {key} [{default}]".ljust(38)
        lines.append(textwrap.fill(meaning, 100, initial_indent=start, subsequent_indent=" " * 38))
    return "\n".join(lines)


def markdown_table() -> str:
    rows = (f"| `{key}` | {default} | {meaning} |" for key, default, meaning in _rows())
    return "\n".join(["| Setting | Default | Meaning |", "| --- | --- | --- |", *rows])
