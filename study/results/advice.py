"""What to do next with a trained model, drawn from its learning curve and its score."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from study.results.console import say
from study.results.judgement import Result, beats_constant
from study.settings.stored import as_they_ran
from study.training.epochs import Epoch, best_epoch

LATE = 0.75
"""A best epoch after this share of the training suggests that more would help."""
WIDE_GAP = 0.1


class Step(NamedTuple):
    title: str
    reason: str
    commands: tuple[str, ...] = ()


def command(name: str, *arguments: object, sets: dict[str, object] | None = None) -> str:
    options = [word for key, value in (sets or {}).items() for word in ("--set", f"{key}={value}")]
    return shlex.join(["python", "-m", f"study.{name}", *map(str, arguments), *options])


def as_typed(folder: Path) -> str:
    """From the working folder, if it is inside that."""
    folder, here = folder.resolve(), Path.cwd()
    text = str(folder.relative_to(here) if here in folder.parents else folder)
    return f"./{text}" if text.startswith("-") else text


def for_model(card: dict[str, Any], evaluation: Result | None, folder: str) -> list[Step]:
    """`evaluation` is judged, and `folder` is as the user would type it."""
    if card.get("unfinished"):
        return [Step("Finish the training", "Run its command again, and it resumes.")]
    flat, history = as_they_ran(card["settings"]), history_of(card)
    steps = training_steps(flat, history, card["data"]["images"], folder, folder)
    tested = evaluation["images"] if evaluation and evaluation["autoattack"] is not None else 0
    # The card counts the test images within evaluate.limit, which study.evaluate does not keep.
    if tested < card["data"]["images"]["test"] or tested == flat["evaluate.limit"]:
        reason = "The figure to publish is AutoAttack's, on all the test images."
        steps.insert(0, Step("Score it", reason, (command("evaluate", folder),)))
    return steps + using(folder, evaluation)


def history_of(card: dict[str, Any]) -> tuple[Epoch, ...]:
    """A study's winner and an unfinished model record only the epoch that they hold."""
    return tuple(Epoch(**epoch) for epoch in card.get("history") or [card["validation"]])


def training_steps(
    flat: dict[str, Any], history: Sequence[Epoch], images: dict[str, int], source: str, model: str
) -> list[Step]:
    """`source` is the folder that has the settings, and `model` the one that has the weights."""
    if flat.get("data.train_on_validation"):
        return []  # Its curves are of training images, and say nothing of new ones.

    def again(suffix: str, key: str, value: object) -> tuple[str, str]:
        output = f"{source}-{suffix}"
        train = command("train", "--from", source, "--output", output, sets={key: value})
        return train, command("compare", model, output)

    kept, epochs, steps = best_epoch(history, flat["search.min_clean"]), flat["train.epochs"], []
    last = history[-1]
    overfits = (last.generalisation_gap or 0) >= WIDE_GAP
    # As the learning rate falls to 0, the last epoch is often the best even of too long a run.
    if (kept.epoch > LATE * epochs and not overfits) or kept.collapsed:
        which = "the last one" if kept.epoch == epochs else f"number {kept.epoch} of {epochs}"
        reason = f"The best epoch was {which}, so more epochs may help."
        reason = "It has not yet learnt to tell the classes apart." if kept.collapsed else reason
        longer = again(f"{2 * epochs}-epochs", "train.epochs", 2 * epochs)
        steps.append(Step("Train longer", reason, longer))
    if not overfits:
        return steps
    reason = (
        f"Robust accuracy ended at {last.train_robust:.1%} on training images and "
        f"{last.val_robust:.1%} on validation, so the model overfits."
    )
    if images["train"] == flat["data.train_limit"]:
        more = again("all-images", "data.train_limit", "null")
        steps.append(Step("Add data", f"{reason} data.train_limit keeps the rest out.", more))
    else:
        reason += " MORE_IMAGES is a folder of new ones, with a subfolder for each class."
        reason += " Include the present data.extra, which it replaces." * bool(flat["data.extra"])
        steps.append(Step("Add data", reason, again("more-images", "data.extra", "MORE_IMAGES")))
    if flat["data.augment"] == "none":
        reason = "It trained with no augmentation. Small shifts may curb overfitting."
        steps.append(Step("Augment", reason, again("shifted", "data.augment", "shift")))
    return steps


def using(model: str, evaluation: Result | None) -> list[Step]:
    if not evaluation or not beats_constant(evaluation):
        return []
    commands = command("predict", model, "NEW_IMAGES"), command("export", model)
    return [Step("Use it", "Label a folder of images, or export the model to ONNX.", commands)]


def show(steps: list[Step]) -> None:
    if steps:
        say("\nWhat to do next:")
    for title, reason, commands in steps:
        say("\n      ".join([f"  {title}. {reason}", *commands]))
