"""`python -m study.train`: one fixed setting, in this process, with no Ray or MLflow."""

from study.command import finish, output_folder, space_parser
from study.imports import heavy_imports
from study.robust.registry import load_parts
from study.settings.reader import read_space


def main() -> None:
    parser = space_parser(
        "train",
        "Train one fixed setting in this process, and save its best epoch.\n"
        "Running it again resumes.",
    )
    parser.add_argument(
        "--output", metavar="DIR", required=True, help="the model folder to write, or to replace"
    )
    arguments = parser.parse_args()
    space = read_space(arguments.space, arguments.set, arguments.data)
    space.single()
    load_parts(space)
    output = output_folder(arguments.output)
    # It brings in torch, which --help and bad settings need not wait for.
    with heavy_imports():
        from study.pipeline.single_training import train_one

    train_one(space, output)


if __name__ == "__main__":
    finish(main, "Run the same command again to resume.")
