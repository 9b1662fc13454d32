"""`python -m study.run`: search, track and score a whole study."""

import json
import re

from study.command import finish, output_folder, space_parser
from study.settings.reader import read_space


def main() -> None:
    parser = space_parser(
        "run",
        "Search for the most robust model, track the trials in MLflow, and score the winner with\n"
        "AutoAttack. Running it again on the same folder resumes the study.",
    )
    parser.add_argument("--output", metavar="DIR", help="the study folder (default: studies/NAME)")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "--dry-run", action="store_true", help="check the settings, print them as JSON, and stop"
    )
    instead.add_argument(
        "--estimate", action="store_true", help="time a few steps, print the study's cost, and stop"
    )
    arguments = parser.parse_args()
    space = read_space(arguments.space, arguments.set, arguments.data)

    # The imports below bring in torch and Ray, which the answers above need not wait for.
    if arguments.dry_run:
        print(json.dumps(space.resolved(), indent=2))
    elif arguments.estimate:
        from study.search.estimate import estimate

        estimate(space)
    else:
        folder_name = re.sub(r"[^\w-]+", "_", space.base.name)[:60]
        output = output_folder(arguments.output or f"studies/{folder_name}")
        from study.search.driver import run_study

        run_study(space, output)


if __name__ == "__main__":
    finish(main, "Run the same command again to resume.")
