"""`python -m study.export`: a model folder as one ONNX file."""

import argparse
from pathlib import Path

from study.command import finish
from study.errors import InputError


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m study.export",
        description="Export a model folder to ONNX, and check it against the model itself.",
    )
    parser.add_argument(
        "model", metavar="MODEL_DIR", help="a model folder, or a study for its winner"
    )
    parser.add_argument("--output", metavar="FILE", type=Path, default=Path("model.onnx"))
    arguments = parser.parse_args()
    if arguments.output.is_dir():
        raise InputError(f"--output: {arguments.output} is a folder. Name a file.")
    from study.models.onnx_export import export_onnx  # It brings in torch.

    difference = export_onnx(arguments.model, arguments.output)
    print(f"Written to {arguments.output}. Its logits are within {difference:.1e} of the model's.")


if __name__ == "__main__":
    finish(main)
