"""`python -m study.compare`: several models on the same unseen images, under one threat."""

import argparse
from collections.abc import Sequence

from study.command import finish, output_folder
from study.imports import heavy_imports
from study.pipeline.scoring_options import ScoringOptions, add_scoring_options


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m study.compare",
        usage="%(prog)s MODEL_DIR MODEL_DIR... [options]",
        description="Attack models on the images that none of them saw, and set each against the "
        "first. Finished evaluations are reused, and running it again resumes. Without --epsilon, "
        "the curves also have a half, one and a half and twice the models' radius.",
    )
    add = parser.add_argument
    add(
        "models", metavar="MODEL_DIR", nargs="+", help="model folders, or studies for their winners"
    )
    add_scoring_options(parser, "standard if every model has had it, or else fast")
    add("--input-size", metavar="N", help="the side at which ε applies, if the models' differ")
    add("--output", metavar="DIR", default="comparison", help="default: ./comparison")
    arguments = parser.parse_args(argv)
    options, output = ScoringOptions.of(arguments), output_folder(arguments.output)
    with heavy_imports():  # torch, which --help and bad arguments need not wait for.
        from study.pipeline.model_comparison import compare

    compare(arguments.models, options, arguments.input_size, output)


if __name__ == "__main__":
    finish(main, "Run the same command again to resume.")
