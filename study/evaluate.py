"""`python -m study.evaluate`: attack a model on the test split."""

import argparse
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

from study.command import finish, output_folder
from study.errors import InputError
from study.imports import heavy_imports
from study.settings.reader import check_source
from study.settings.schema import DECLARED
from study.settings.sections.data import DataSettings
from study.settings.sections.evaluate import EvaluateSettings, Norm, Preset
from study.settings.validation import check_known, validate_as, validate_section
from study.settings.values import AnyCase, Count, Number, Positive, Seed, absolute, check_radius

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
    add("--data", metavar="SOURCE", help="a folder, CSV file or name (default: the model folder's)")
    add("--data-root", metavar="DIR", help="a folder that has the named data set's files")
    add(
        "--set",
        action="append",
        default=[],
        metavar="data.KEY=VALUE",
        help="a setting of how the data is read, such as a label file's columns",
    )
    add(
        "--classes",
        metavar="FILE",
        type=Path,
        help="the class of each logit, one on a line, or JSON that numbers them (default: the "
        "model folder's, or the data's classes in sorted order)",
    )
    add(
        "--epsilon",
        metavar="E",
        nargs="+",
        action="extend",
        help="the radius, such as 8/255 (default: the model folder's). Several give a curve, and "
        "the headline is the model folder's radius if it is among them, or else the largest",
    )
    add("--norm", help="linf or l2 (default: the model folder's, or linf)")
    add("--preset", default="standard", help="standard (default), or the cheaper fast or apgd")
    add("--limit", metavar="N", help="a seeded sample that keeps the classes' proportions")
    add("--seed", help="seeds the sample and the attacks (default: the model folder's, or 0)")
    add("--output", metavar="DIR", help="default: the model folder, or ./evaluation")
    add("--batch-size", metavar="N", help="images that a worker attacks at once")
    add("--workers", metavar="N", help="default: one for each core or GPU")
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
    kinds = {
        "epsilon": list[Positive],
        "mean": list[Number],
        "std": list[Positive],
        "seed": Seed,
        "norm": Annotated[Norm, AnyCase],
        "preset": Annotated[Preset, AnyCase],
    } | dict.fromkeys(("limit", "batch_size", "workers", "image_size"), Count)
    for name, kind in kinds.items():
        if (value := getattr(arguments, name)) is not None:
            setattr(arguments, name, validate_as(kind, f"--{name.replace('_', '-')}", value))
    return arguments


def _data_settings(arguments: argparse.Namespace, recorded: dict[str, Any]) -> DataSettings:
    """The arguments, with what the model folder records in the place of those left out."""
    given = {"source": arguments.data, "root": arguments.data_root, "resize": arguments.resize}
    for override in arguments.set:
        key, _, value = override.partition("=")
        if not (key.startswith("data.") and value):
            raise InputError(f"--set {key}: expected data.KEY=VALUE. Other settings have options.")
        check_known(key)
        given[key.removeprefix("data.")] = value
    if arguments.data and recorded.get("source") not in (arguments.data, absolute(arguments.data)):
        # An earlier release's way of reading files is kept only for the model's own data.
        older = {key.removeprefix("data."): each.older for key, each in DECLARED.items()}
        recorded = {key: value for key, value in recorded.items() if value != older.get(key, ...)}
    values = recorded | {k: None if v == "null" else v for k, v in given.items() if v}
    if "source" not in values:
        raise InputError("--data is needed for a model that has no folder, such as --data digits.")
    settings = validate_section(DataSettings, values)
    check_source(settings)
    return settings


def _threat(arguments: argparse.Namespace, recorded: dict[str, Any]) -> EvaluateSettings:
    norm = arguments.norm or recorded.get("norm", "linf")
    own_radius = recorded.get("epsilon") if norm == recorded.get("norm") else None
    radii = arguments.epsilon or [own_radius]
    if radii == [None]:
        raise InputError(f"--epsilon is needed: the model records no radius for the {norm} norm.")
    check_radius("--epsilon", max(radii), norm)
    values = {
        "norm": norm,
        "epsilon": own_radius if own_radius in radii else max(radii),
        "curve": arguments.epsilon or [],
        "preset": arguments.preset,
        "limit": arguments.limit,
        "batch_size": arguments.batch_size,
    }
    return validate_section(EvaluateSettings, values)


def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parse(argv)
    folder = None if arguments.weights else Path(arguments.model)
    if folder and not folder.is_dir():
        raise InputError(
            f"{folder} is not a model folder. For a timm model of that name, add --weights FILE."
        )
    for name in ("weights_key", "image_size", "resize", "mean", "std"):
        if folder and getattr(arguments, name):
            option = f"--{name.replace('_', '-')}"
            raise InputError(f"{option} goes with --weights. A model folder has its own.")
    _evaluate(arguments, folder, output_folder(arguments.output or folder or "evaluation"))


def _evaluate(arguments: argparse.Namespace, folder: Path | None, output: Path) -> None:
    # These bring in torch, which --help and bad arguments need not wait for.
    with heavy_imports():
        from study.cluster import address
        from study.data.dataset import Dataset
        from study.evaluation.accuracy_check import Advice, check_accuracy
        from study.evaluation.schedule import Evaluation
        from study.evaluation.workers import local_workers
        from study.models import hardware
        from study.models.folder import folder_of, read_card
        from study.models.foreign import Description
        from study.models.outputs import check_evaluation_output
        from study.models.subject import open_subject
        from study.results.console import say
        from study.results.evaluation_files import score, show_evaluation, write_evaluation
        from study.results.plan import describe_architecture

    check_evaluation_output(output)
    hardware.keep_freed_memory()
    # Weights inside a model folder come with its classes, its preprocessing and what it saw.
    home = folder or folder_of(arguments.weights)
    card = read_card(home) if home else {"settings": {"data": {}}}
    recorded = card["settings"] if folder else {}
    data = _data_settings(arguments, card["settings"]["data"])
    settings = _threat(arguments, recorded.get("evaluate", {}))
    seed = recorded.get("seed", 0) if arguments.seed is None else arguments.seed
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
    workers = partial(local_workers, count=arguments.workers)
    if address():
        from study.pipeline.attack_workers import cluster_workers

        workers = partial(cluster_workers, count=arguments.workers, say=say)
    validation = card.get("validation") if subject.is_as_trained else None
    result = score(
        evaluation, workers, model.classes, arguments.model, card.get("data"), validation
    )
    if card.get("unfinished"):
        result["warnings"].append("Its training is unfinished: this is the best epoch so far.")
    write_evaluation(output, evaluation, result, model.classes)
    show_evaluation(result)
    say(f"Written to {output / 'evaluation.json'}")


if __name__ == "__main__":
    finish(main, "Run the same command again to resume.")
