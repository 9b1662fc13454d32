"""Trains one setting in this process, with no Ray. Running it again resumes."""

import hashlib
import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

from study.errors import InputError
from study.files import PARTIAL
from study.models import hardware
from study.models.folder import model_file, read_card, save_model
from study.models.outputs import CARD, README, check_model_output
from study.results.console import progress_bar, say
from study.results.model_card import describe_model
from study.results.plan import show_plan
from study.results.wording import beside_constant, plural
from study.settings.space import Space
from study.settings.stored import training_settings
from study.store.lock import exclusive
from study.store.manifest import MANIFEST
from study.training.checkpoint import load_checkpoint, save_checkpoint
from study.training.distributed import WorkerGroup
from study.training.epochs import Epoch, robustness_collapse
from study.training.identity import content_hashes
from study.training.inputs import Inputs
from study.training.trainer import Trainer


def train_one(space: Space, output: Path) -> None:
    settings = space.base
    check_model_output(output)
    if output.name in ("best", "ordinary") and (output.parent / MANIFEST).exists():
        raise InputError(f"--output: {output} is a study's own model. Choose another folder.")
    if (output / MANIFEST).exists():
        raise InputError(f"--output: {output} is a study's folder. Choose another.")
    if (start := settings.model.weights) and output in (Path(start), Path(start).parent):
        _check_start_is_kept(Path(start), output)
    hardware.keep_freed_memory()
    inputs, device = Inputs.gather(space), hardware.best_device()
    show_plan(space, inputs)
    if (passes := settings.train.passes_per_epoch) != 1:
        epochs = plural(settings.train.epochs, "epoch")
        say(f"Length      {epochs}, each of {passes:g} passes over the images")
    say(f"Device      {hardware.describe(device)}")
    identity = json.dumps(
        [training_settings(settings.flat()), content_hashes(space, inputs)], sort_keys=True
    )
    key = hashlib.sha256(identity.encode()).hexdigest()[:16]
    checkpoint = output / f"checkpoint-{key}.pt"
    with exclusive(output / "driver.lock", say):
        if is_kept := _finished_card(output).get("training") == key:
            say(f"{output} already holds this training, finished.")
        else:
            _train(inputs.new_trainer(settings, WorkerGroup(device)), checkpoint, key)
        for spent in (checkpoint, *output.glob(f"{checkpoint.name}.*{PARTIAL}")):
            spent.unlink(missing_ok=True)
        if not (is_kept and (output / README).exists()):  # Or it would lose its test scores.
            describe_model(output)
    card, data = read_card(output), inputs.data(settings)
    best = Epoch(**(card.get("validation") or card["history"][-1]))
    if data.trains_on_val:
        say(f"Saved the last epoch to {output}. It has no validation score.")
    else:
        say(f"Saved epoch {best.epoch} to {output}. On validation, as the mean of the classes:")
        classes = len(set(data.val.labels.tolist()))
        say(beside_constant(best.val_clean, best.val_robust, 1 / classes))
    if best.collapsed:
        say("The model has collapsed: it predicts one class, so its robustness means nothing.")
    else:
        say(f"Score it with: python -m study.evaluate {shlex.quote(str(output))}")


def _check_start_is_kept(start: Path, output: Path) -> None:
    if start.is_dir() or start == output / "model.safetensors":
        raise InputError(f"--output: {output} holds the starting weights. Choose another folder.")


def _finished_card(folder: Path) -> dict[str, Any]:
    card = read_card(folder) if model_file(folder, CARD).exists() else {}
    return {} if card.get("unfinished") else card


def _train(trainer: Trainer, checkpoint: Path, key: str) -> None:
    settings, output = trainer.settings, checkpoint.parent
    if checkpoint.exists():
        trainer.resume(load_checkpoint(checkpoint, settings))
        say(f"Resumed     at step {trainer.step:,} of {trainer.steps:,}")
    if others := [
        path.name for path in output.glob(f"checkpoint-{'?' * 16}.pt") if path != checkpoint
    ]:
        say(f"Kept        {', '.join(others)}, unfinished and of other settings or images")
    if has_finished_model := bool(_finished_card(output)):
        say(f"Kept        the model in {output}, until this one is finished")

    def save(**notes: Any) -> None:
        notes["history"] = [asdict(epoch) for epoch in trainer.history]
        if not trainer.data.trains_on_val:
            notes["validation"] = asdict(trainer.best)
        save_model(trainer.best_model(), output, settings, trainer.data, **notes)

    with progress_bar("Training") as update:
        while not trainer.finished:
            done = len(trainer.history)
            note = f"epoch {done + 1} of {settings.train.epochs}"
            trainer.advance(
                settings.search.checkpoint_seconds,
                lambda step, note=note: update(step / trainer.steps, note),  # type: ignore[misc]
            )
            trainer.save(lambda state: save_checkpoint(checkpoint, state, settings))
            if len(trainer.history) > done:
                if trainer.best is trainer.history[-1] and not has_finished_model:
                    save(unfinished=True)  # So that it can be tried while training goes on.
                _show_epoch(trainer)
    for layer, (trace, error) in trainer.history[-1].layer_trh.items():
        say(f"TrH of {layer:<14}{trace:12,.1f} ± {error:,.1f}")
    save(training=key)


def _show_epoch(trainer: Trainer) -> None:
    epoch = trainer.history[-1]
    gap = None if trainer.data.trains_on_val else epoch.generalisation_gap
    say(
        f"Epoch {epoch.epoch:>3}  loss {epoch.robust_loss:.3f} + weight norm "
        f"{epoch.weight_term:.3f} + TrH {epoch.trh_term:.3f}  "
        f"clean {epoch.val_clean:6.1%}  robust {epoch.val_robust:6.1%}  "
        f"{'(on training images)  ' * trainer.data.trains_on_val}"
        f"{epoch.images_per_second:,.0f} images/s"
        + ("" if gap is None else f"  robust on training images {epoch.train_robust:.1%}")
    )
    if collapse := robustness_collapse(trainer.history[-2:]):
        kept = f" The best so far, epoch {trainer.best.epoch}, is kept."
        say(collapse + kept * (not trainer.data.trains_on_val))
