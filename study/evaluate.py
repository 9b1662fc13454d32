"""`python -m study.evaluate`: attack a model on the test split."""

import argparse
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path

from study.command import finish, output_folder
from study.errors import InputError
from study.imports import heavy_imports
from study.pipeline.scoring_options import ScoringOptions, add_scoring_options, checked
from study.settings.values import Count, Number, Positive

_ORDER = "Pass --classes FILE, with the class of each logit on a line."
_OTHER_DATA = "Check too that these images are of the kind that the model was trained on."
_OTHER_PREPROCESSING = (
    "Check --mean, --std, --resize, --image-size and --weights-key against its training. The "
    "shape is a guess, and always square: attack an oblong model with study.evaluate_model."
)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m study.evaluate",
        usage="%(prog)s MODEL [options]",
        description="Attack a model on the test split. Running it again resumes. It uses every "
        "local core or GPU, or the Ray cluster in RAY_ADDRESS.",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", nargs="?", help="a model folder, or a timm name with --weights")
    add_scoring_options(parser)
    add(
        "--classes",
        metavar="FILE",
        type=Path,
        help="the class of each logit, one on a line, or JSON that numbers them (default: the "
        "model folder's, or the data's classes in sorted order)",
    )
    add("--output", metavar="DIR", help="default: the model folder, or ./evaluation")
    add = parser.add_argument_group("someone else's timm classifier").add_argument
    add("--weights", metavar="FILE", help="safetensors, or a PyTorch file of plain tensors")
    add(
        "--weights-key",
        metavar="KEY",
        help="one of the file's sets of weights, such as state_dict (default: the moving average)",
    )
    add("--image-size", metavar="N", help="default: a ViT's by its weights, or else the images'")
    add("--resize", help="whole (default), or center_crop as usual for ImageNet")
    add("--mean", nargs=3, metavar=("R", "G", "B"), help="default: the file's, or timm's")
    add("--std", nargs=3, metavar=("R", "G", "B"), help="default: the file's, or timm's")
    arguments = parser.parse_args(argv)
    if arguments.model is None:
        if len(arguments.epsilon or ()) < 2:
            parser.error("the following arguments are required: MODEL")
        arguments.model = arguments.epsilon.pop()  # As in `--epsilon 0.1 MODEL`.
    checked(arguments, {"mean": list[Number], "std": list[Positive], "image_size": Count})
    return arguments


def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parse(argv)
    options = ScoringOptions.of(arguments)
    folder = None if arguments.weights else Path(arguments.model)
    if folder and not folder.is_dir():
        raise InputError(
            f"{folder} is not a model folder. For a timm model of that name, add --weights FILE."
        )
    for name in ("weights_key", "image_size", "resize", "mean", "std"):
        if folder and getattr(arguments, name):
            option = f"--{name.replace('_', '-')}"
            raise InputError(f"{option} goes with --weights. A model folder has its own.")
    output = output_folder(arguments.output or folder or "evaluation")
    _evaluate(arguments, options, folder, output)


def _evaluate(
    arguments: argparse.Namespace, options: ScoringOptions, folder: Path | None, output: Path
) -> None:
    # These bring in torch, which --help and bad arguments need not wait for.
    with heavy_imports():
        from study.data.dataset import Dataset
        from study.evaluation.accuracy_check import Advice, check_accuracy
        from study.evaluation.schedule import Evaluation
        from study.models import hardware
        from study.models.folder import folder_of, read_card
        from study.models.foreign import Description
        from study.models.outputs import check_evaluation_output
        from study.models.subject import open_subject
        from study.results.console import say
        from study.results.evaluation_files import score, show_evaluation, write_evaluation
        from study.results.model_card import describe_model, write_model_card
        from study.results.plan import describe_architecture

    check_evaluation_output(output)
    hardware.keep_freed_memory()
    # Weights inside a model folder come with its classes, its preprocessing and what it saw.
    home = folder or folder_of(arguments.weights)
    card = read_card(home) if home else {"settings": {"data": {}}}
    recorded = card["settings"] if folder else {}
    data = options.data_settings(card["settings"]["data"], arguments.resize)
    settings = options.threat(recorded.get("evaluate", {}))
    seed = recorded.get("seed", 0) if options.seed is None else options.seed
    given = Description(
        "" if folder else arguments.model,
        *attrgetter("weights", "weights_key", "classes", "image_size", "mean", "std")(arguments),
    )
    subject = open_subject(home, given, Dataset(data), settings.limit, seed)
    model, indent = subject.model, "\n" + " " * 12
    mean, std = ([round(v, 4) for v in t.flatten().tolist()] for t in (model.mean, model.std))
    described = f"{describe_architecture(model.architecture)}, mean {mean}, std {std}"
    say(f"Model       {indent.join([described, *subject.model_notes])}")
    say(f"Data        {data.source}: {indent.join(subject.data_notes)}")

    evaluation = Evaluation(model, subject.split, settings, seed, output)
    if not subject.is_as_trained:
        advice = Advice(_ORDER, _OTHER_DATA if folder else _OTHER_PREPROCESSING)
        check_accuracy(model, subject.split, model.classes, advice)
    validation = card.get("validation") if subject.is_as_trained else None
    result = score(
        evaluation,
        options.attackers(),
        model.classes,
        arguments.model,
        card.get("data"),
        validation,
    )
    if card.get("unfinished"):
        result["warnings"].append("Its training is unfinished: this is the best epoch so far.")
    write_evaluation(output, evaluation, result, model.classes)
    show_evaluation(result)
    say(f"Written to {output / 'evaluation.json'}")
    if folder and output == folder.resolve() and subject.is_as_trained:
        # A study's winner is in the study's report, and needs none of its own.
        (describe_model if (folder / "report.html").exists() else write_model_card)(folder, result)


if __name__ == "__main__":
    finish(main, "Run the same command again to resume.")
