"""`python -m study.train`: one fixed setting, in this process, with no Ray or MLflow."""

from collections.abc import Sequence

from study.command import finish, output_folder, space_parser
from study.imports import heavy_imports
from study.pipeline.training_request import training_space


def main(argv: Sequence[str] | None = None) -> None:
    parser = space_parser(
        "train",
        "Train one fixed setting in this process, and save its best epoch. Its settings come from\n"
        "--space or --from. Running it again resumes.",
        required=False,
    )
    add = parser.add_argument
    add(
        "--from",
        dest="saved",
        metavar="DIR",
        help="take the settings of this study's winner, or of this model folder",
    )
    add(
        "--fine-tune",
        action="store_true",
        help="with --from: go on from its trained weights, and not from where it started",
    )
    add("--output", metavar="DIR", required=True, help="the model folder to write, or to replace")
    arguments = parser.parse_args(argv)
    output = output_folder(arguments.output)
    # These bring in torch, which --help and a space's bad settings need not wait for.
    with heavy_imports():
        space = training_space(
            arguments.space,
            arguments.saved,
            arguments.set,
            arguments.data,
            arguments.fine_tune,
            output,
        )
        from study.pipeline.single_training import train_one

    train_one(space, output)


if __name__ == "__main__":
    finish(main, "Run the same command again to resume.")
