"""`python -m study.train`: one fixed setting, in this process, with no Ray or MLflow."""

from dataclasses import asdict
from pathlib import Path

from study.command import finish, output_folder, space_parser
from study.imports import heavy_imports
from study.settings.reader import read_space
from study.settings.space import Space


def main() -> None:
    parser = space_parser(
        "train", "Train one fixed setting in this process, and save its best epoch."
    )
    parser.add_argument(
        "--output", metavar="DIR", required=True, help="the model folder to write, or to replace"
    )
    arguments = parser.parse_args()
    space = read_space(arguments.space, arguments.set, arguments.data)
    space.single()
    _train(space, output_folder(arguments.output))


def _train(space: Space, output: Path) -> None:
    # These bring in torch, which --help and bad settings need not wait for.
    with heavy_imports():
        from study.models import hardware
        from study.models.folder import save_model
        from study.results.console import progress_bar, say
        from study.results.plan import show_plan
        from study.training.distributed import WorkerGroup
        from study.training.epochs import robustness_collapse
        from study.training.inputs import Inputs

    hardware.keep_freed_memory()
    settings, inputs, device = space.base, Inputs.gather(space), hardware.best_device()
    output.mkdir(parents=True, exist_ok=True)
    show_plan(space, inputs)
    say(f"Device      {hardware.describe(device)}")
    trainer = inputs.new_trainer(settings, WorkerGroup(device))
    model, data = trainer.model, trainer.data
    with progress_bar("Training") as update:
        while not trainer.finished:
            note = f"epoch {len(trainer.history) + 1} of {settings.train.epochs}"
            trainer.advance(on_step=lambda step, note=note: update(step / trainer.steps, note))  # type: ignore[misc]
            epoch = trainer.history[-1]
            say(
                f"Epoch {epoch.epoch:>3}  loss {epoch.robust_loss:.3f} + weights "
                f"{epoch.weight_term:.3f} + TrH {epoch.trh_term:.3f}  "
                f"clean {epoch.val_clean:6.1%}  robust {epoch.val_robust:6.1%}  "
                f"{epoch.images_per_second:,.0f} images/s"
                + ("" if (gap := epoch.generalisation_gap) is None else f"  gap {gap:+.1%}")
            )
            if collapse := robustness_collapse(trainer.history[-2:]):
                say(f"{collapse} The best so far, epoch {trainer.best.epoch}, is kept.")
            if trainer.best is epoch:  # Saved at once, so that a later failure cannot take it.
                save_model(model, output, settings, data, validation=asdict(epoch))

    for layer, (trace, error) in trainer.history[-1].layer_trh.items():
        say(f"TrH of {layer:<14}{trace:12,.1f} ± {error:,.1f}")
    best = trainer.best
    model.load_state_dict(trainer.best_weights)
    history = [asdict(epoch) for epoch in trainer.history]
    save_model(model, output, settings, data, validation=asdict(best), history=history)
    say(
        f"Saved epoch {best.epoch} to {output}: {best.val_clean:.1%} clean and "
        f"{best.val_robust:.1%} robust on validation."
    )
    if best.collapsed:
        say("The model has collapsed: it predicts one class, so its robustness means nothing.")
    else:
        say(f"Score it with: python -m study.evaluate {output}")


if __name__ == "__main__":
    finish(main)
