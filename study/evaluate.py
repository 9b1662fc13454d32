"""`python -m study.evaluate`: attack a model on the test split."""

import argparse
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from study.command import finish, output_folder
from study.errors import InputError
from study.imports import heavy_imports
from study.settings.reader import check_source
from study.settings.sections.data import DataSettings
from study.settings.sections.evaluate import EvaluateSettings, Norm, Preset
from study.settings.validation import validate_as, validate_section
from study.settings.values import AnyCase, Count, Number, Positive, Seed, check_radius


def _parse() -> argparse.Namespace:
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
        "--epsilon",
        metavar="E",
        nargs="+",
        action="extend",
        help="the radius, such as 8/255 (default: the model folder's). Several give a curve, and "
        "the headline is the model folder's radius if it is among them, or else the largest",
    )
    add("--norm", help="linf or l2 (default: the model folder's, or linf)")
    add("--preset", default="standard", help="standard (default), or the cheaper apgd")
    add("--limit", metavar="N", help="a seeded sample that keeps the classes' proportions")
    add("--seed", help="seeds the sample and the attacks (default: the model folder's, or 0)")
    add("--output", metavar="DIR", help="default: the model folder, or ./evaluation")
    add("--batch-size", metavar="N", help="images that a worker attacks at once")
    add("--workers", metavar="N", help="default: one for each core or GPU")
    add = parser.add_argument_group("someone else's timm classifier").add_argument
    add("--weights", metavar="FILE", help="safetensors, or a PyTorch file of plain tensors")
    add("--image-size", metavar="N", help="default: a ViT's by its weights, or else the images'")
    add("--resize", help="whole (default), or center_crop as usual for ImageNet")
    add("--mean", nargs=3, metavar=("R", "G", "B"), help="default: timm's for that name")
    add("--std", nargs=3, metavar=("R", "G", "B"), help="default: timm's for that name")
    arguments = parser.parse_args()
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


def _settings(
    arguments: argparse.Namespace, recorded: dict[str, Any]
) -> tuple[DataSettings, EvaluateSettings]:
    """The arguments, with what the model folder records in the place of those left out."""
    data, threat = recorded.get("data", {}), recorded.get("evaluate", {})
    norm = arguments.norm or threat.get("norm", "linf")
    own_radius = threat.get("epsilon") if norm == threat.get("norm") else None
    radii = arguments.epsilon or [own_radius]
    if not (arguments.data or data):
        raise InputError("--data is needed for a model that has no folder, such as --data digits.")
    values = {
        "norm": norm,
        "epsilon": own_radius if own_radius in radii else max(radii),
        "curve": arguments.epsilon or [],
        "preset": arguments.preset,
        "limit": arguments.limit,
        "batch_size": arguments.batch_size,
    }
    if radii == [None]:
        raise InputError(f"--epsilon is needed: the model records no radius for the {norm} norm.")
    check_radius("--epsilon", max(radii), norm)
    given = {"source": arguments.data, "root": arguments.data_root, "resize": arguments.resize}
    source = validate_section(DataSettings, data | {k: v for k, v in given.items() if v})
    check_source(source)
    return source, validate_section(EvaluateSettings, values)


def main() -> None:
    arguments = _parse()
    folder = None if arguments.weights else Path(arguments.model)
    if folder and not folder.is_dir():
        raise InputError(
            f"{folder} is not a model folder. For a timm model of that name, add --weights FILE."
        )
    if folder and (arguments.image_size or arguments.resize or arguments.mean or arguments.std):
        raise InputError(
            "--image-size, --resize, --mean and --std go with --weights. A folder has its own."
        )
    _evaluate(arguments, folder, output_folder(arguments.output or folder or "evaluation"))


def _evaluate(arguments: argparse.Namespace, folder: Path | None, output: Path) -> None:
    # These bring in torch, which --help and bad arguments need not wait for.
    with heavy_imports():
        from study.cluster import address
        from study.data.dataset import Dataset
        from study.evaluation.schedule import Evaluation
        from study.evaluation.workers import local_workers
        from study.models import hardware
        from study.models.folder import load_model, read_card, unseen_part
        from study.models.foreign import Preprocessing, foreign_model
        from study.models.outputs import check_evaluation_output
        from study.results.console import say
        from study.results.evaluation_files import score, show_evaluation, write_evaluation
        from study.results.plan import describe_architecture

    check_evaluation_output(output)
    hardware.keep_freed_memory()
    card = read_card(folder) if folder else {}
    recorded = card.get("settings", {})
    data, settings = _settings(arguments, recorded)
    seed = recorded.get("seed", 0) if arguments.seed is None else arguments.seed
    dataset = Dataset(data, only_to_test=data.source != recorded.get("data", {}).get("source"))
    if folder:
        model = load_model(folder)
        dataset.carve_as_before(card.get("carved_test_split") or [])
    else:
        preprocessing = Preprocessing(arguments.image_size, arguments.mean, arguments.std)
        model = foreign_model(arguments.model, arguments.weights, dataset, preprocessing)
    sample = dataset.split("test", model.image_size, model.classes, settings.limit, seed)
    split = unseen_part(sample, folder) if folder else sample
    mean, std = ([round(v, 4) for v in t.flatten().tolist()] for t in (model.mean, model.std))
    say(f"Model       {describe_architecture(model.architecture)}, mean {mean}, std {std}")
    say(f"Data        {data.source}: {len(split):,} test images")
    if seen := len(sample) - len(split):
        say(f"            {seen:,} more are left out: the model was trained or validated on them.")
    if dataset.carving and dataset.source.folder:
        total = len(dataset.source.splits["train"])
        say(f"            It has no test split, so they are a held-out part of its {total:,}.")

    workers = partial(local_workers, count=arguments.workers)
    if address():
        from study.pipeline.attack_workers import cluster_workers

        workers = partial(cluster_workers, count=arguments.workers, say=say)
    evaluation = Evaluation(model, split, settings, seed, output)
    result = score(evaluation, workers, model.classes, arguments.model, card.get("data"))
    write_evaluation(output, evaluation, result, model.classes)
    show_evaluation(result)
    say(f"Written to {output / 'evaluation.json'}")


if __name__ == "__main__":
    finish(main, "Run the same command again to resume.")
