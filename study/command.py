"""What the commands share: their arguments, and how they end."""

import argparse
import io
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FrameType
from typing import NoReturn

from study.errors import InputError, StudyError, cause, is_out_of_memory
from study.files import check_writable, file_name
from study.logs import notes_to
from study.robust.registry import load_parts
from study.settings.reader import bundled_spaces, read_request
from study.settings.reference import help_text
from study.settings.values import absolute
from study.store.manifest import MANIFEST
from study.store.resuming import Launch, plan_launch

_LESS_MEMORY = "Lower train.batch_size, or set train.checkpoint_activations."


def space_parser(command: str, description: str, required: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"python -m study.{command}",
        description=description,
        epilog=help_text(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--space",
        required=required,
        help=f"a YAML file, or a bundled space: {', '.join(bundled_spaces())}",
    )
    parser.add_argument(
        "--data", metavar="SOURCE", help="a folder of images, a CSV or Parquet file, or a name"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a setting, such as train.epochs=3 or 'train.sigma={low: 0.01, high: 0.1}'",
    )
    return parser


def output_folder(path: str | Path) -> Path:
    """Checked before the work that is to be saved there."""
    folder = Path(absolute(str(path)))
    check_writable(folder)
    return folder


def study_launch(
    space: str | Path | None, overrides: Sequence[str], data: str | None, output: str | Path | None
) -> Launch:
    """A study's folder and settings. With no space, they are the folder's own, or planned."""
    if space is None and data is None and output is None:
        raise InputError("Give --data or --space to start a study, or --output DIR to resume one.")
    if space is None and data and not (output and Path(absolute(str(output)), MANIFEST).exists()):
        space = bundled_spaces()["auto"]
    request = read_request(space, overrides, data)
    if output is None:
        output = Path("studies", file_name(str(request.applied_to(request.file or {})["name"])))
    launch = plan_launch(request, Path(absolute(str(output))))
    if launch.space.base.data.train_on_validation:
        raise InputError(
            "data.train_on_validation: a study chooses its winner on the validation images, so it "
            "cannot train on them. Run it without, and then: python -m study.train --from STUDY "
            "--set data.train_on_validation=true --output DIR"
        )
    load_parts(launch.space)
    if launch.note:
        print(launch.note, file=sys.stderr)
    return launch


def finish(main: Callable[[], None], when_stopped: str = "") -> NoReturn:
    """Exit with 0 when done, 2 for bad input, 1 for a failure and 128 + a signal's number."""
    stopped_by = signal.SIGINT

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal stopped_by
        stopped_by = signal.Signals(number)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal has ε.
    status, message = 0, ""
    try:
        with notes_to(lambda text: print(f"Note        {text}", file=sys.stderr, flush=True)):
            main()
    except InputError as error:
        status, message = 2, f"Error: {error}"
    except StudyError as error:
        status, message = 1, f"Error: {error}"
    except (OSError, MemoryError) as error:
        status, message = 1, f"Error: {cause(error)}. {when_stopped}"
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        status, message = 1, f"Error: out of memory ({cause(error)}). {_LESS_MEMORY}"
    except KeyboardInterrupt:
        status, message = 128 + stopped_by, f"Interrupted. {when_stopped}"
    if message:
        print(message, file=sys.stderr)
    sys.exit(status)
