"""`python -m study.run`: search, track and score a whole study."""

import json
import sys
import time
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from study.command import finish, space_parser, study_launch
from study.imports import heavy_imports
from study.pipeline.starting import ray_started_early
from study.store.resuming import Launch

if TYPE_CHECKING:
    from study.training.inputs import Inputs


def main() -> None:
    started = time.monotonic()
    parser = space_parser(
        "run",
        "Search for the most robust model, track the trials in MLflow, and score the winner with\n"
        "AutoAttack. Running it again on the same folder resumes the study, and --output alone\n"
        "goes on with that folder's own settings. With --data alone, it plans a study for\n"
        "search.hours (default: 15 minutes).",
        required=False,
    )
    parser.add_argument("--output", metavar="DIR", help="the study folder (default: studies/NAME)")
    parser.add_argument(
        "--verbose", action="store_true", help="also show the log, with workers' tracebacks"
    )
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "--dry-run", action="store_true", help="check the settings, print them as JSON, and stop"
    )
    instead.add_argument(
        "--estimate", action="store_true", help="time a few steps, print the study's cost, and stop"
    )
    instead.add_argument(
        "--gather",
        action="store_true",
        help="download the weights and the data set to the cache, check the images, and stop",
    )
    arguments = parser.parse_args()
    launch = study_launch(arguments.space, arguments.set, arguments.data, arguments.output)

    def with_plan() -> "tuple[Launch, Inputs]":
        with heavy_imports():
            from study.pipeline.planning.planner import planned

        return planned(launch, started)

    # The imports below bring in torch and Ray, which the answers above need not wait for.
    if arguments.dry_run:
        with redirect_stdout(sys.stderr):  # The output stays JSON.
            space = (with_plan()[0] if launch.needs_plan else launch).space
        print(json.dumps(space.resolved(), indent=2))
    elif arguments.gather:
        launch, inputs = with_plan()
        from study.pipeline.planning.wording import show_recipe
        from study.results.plan import show_plan

        show_plan(launch.space, inputs)
        if launch.space.base.plan:
            show_recipe(launch.space)
    elif arguments.estimate:
        launch, inputs = with_plan()
        from study.pipeline.estimate import estimate

        estimate(launch.space, inputs)
    else:
        with ray_started_early(launch):
            with heavy_imports():
                from study.pipeline.stages import run_study

            run_study(launch, arguments.verbose, started)


if __name__ == "__main__":
    finish(main, "Run the same command again to resume.")
