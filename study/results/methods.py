"""A model's data, recipe and evaluation in one paragraph, for a paper or a model card."""

from pathlib import PurePath
from typing import Any

from study.results.wording import NORMS, brief, joined, plural, radius
from study.settings.sections.data import BUILT_IN_SOURCES
from study.settings.stored import as_they_ran

Card = dict[str, Any]
"""As in model.json."""
Flat = dict[str, Any]

_AUGMENTATIONS = {
    "shift": "random shifts of up to a sixteenth of the side, with reflected borders",
    "crop": "random shifts of up to an eighth of the side, with black borders",
    "resized_crop": "random resized crops (8% to 100% of the area, aspect ratios of 3/4 to 4/3)",
}
_OPTIMIZERS = {
    "adam": "Adam (β₁ = {})",
    "sgd": "SGD (momentum {})",
    "muon": "Muon for the inner linear layers and Adam for the rest (momentum {})",
}
_ATTACKS = {
    "AutoAttack": "standard AutoAttack (Croce and Hein, 2020: APGD-CE, APGD-T, FAB-T and Square)",
    "APGD-CE + APGD-T": "APGD-CE and APGD-T, the first two of AutoAttack's four attacks",
}
_FAST = "study's fast attack (a targeted margin attack with restarts and a random search)"


def methods_paragraph(
    card: Card, evaluation: dict[str, Any] | None = None, tuning: str = ""
) -> str:
    """Plain text, with no paths. `tuning` says how the settings were chosen."""
    flat = as_they_ran(card["settings"])
    sentences = [
        *_data(card, flat),
        f"The model was timm's {model_phrase(card)}.",
        _head(flat),
        *_objective(flat),
        *_optimisation(flat),
        _kept_epoch(card, flat),
        tuning,
        *(_evaluation(card, evaluation) if evaluation else []),
    ]
    return " ".join(filter(None, sentences))


def model_phrase(card: Card) -> str:
    """The network as it was trained, which its timm name alone does not tell."""
    shape, model = card["architecture"], card["settings"]["model"]
    parts = [shape["name"]]
    if depth := shape.get("depth"):
        parts.append(cut_to(depth) if model["depth"] else f"with {plural(depth, 'block')}")
    if inner := shape.get("resized_to"):
        parts.append(f"resizing its input to {inner}×{inner}")
    if patch := shape.get("patch_size"):
        tokens = ((inner or shape["image_size"]) // patch) ** 2
        parts.append(f"on {plural(tokens, 'patch', 'es')} of {patch}×{patch} pixels")
    return ", ".join([*parts, starting_weights(model["weights"], model["pretrained"])])


def cut_to(depth: int) -> str:
    return f"cut to its first {depth} blocks" if depth > 1 else "cut to its first block"


def starting_weights(weights: str | None, pretrained: bool) -> str:
    if weights:
        return f"starting from the weights “{PurePath(weights).name}”"
    return f"starting from {'pretrained' if pretrained else 'random'} weights"


def _data(card: Card, flat: Flat) -> list[str]:
    counts, size = card["data"]["images"], card["architecture"]["image_size"]
    source = flat["data.source"]
    name = source if source in BUILT_IN_SOURCES else f"“{PurePath(source).name}”"
    names = {"train": "training", "val": "validation", "test": "test"}
    if flat.get("data.train_on_validation"):  # They are counted among the training images.
        del names["val"]
    splits = joined(f"{counts[key]:,} {names[key]}" for key in names if key in counts)
    limits = {"train": "data.train_limit", "val": "data.val_limit", "test": "evaluate.limit"}
    sampled = [names[key] for key in names if counts.get(key, -1) == flat[limits[key]]]
    how = "resized whole" if flat["data.resize"] == "whole" else "cropped to the centre and resized"
    left_out = sum(card["data"]["duplicates_left_out"].values())
    return [
        f"We used the data set {name}, with {len(card['classes']):,} classes and {splits} images, "
        f"{how} to {size}×{size} RGB pixels in [0, 1].",
        "The test images were held out from it at random." * bool(card.get("carved_test_split")),
        f"The {joined(sampled)} images were sampled by class from those available." * bool(sampled),
        f"Copies of other images ({left_out:,}) were left out." * bool(left_out),
        f"A further {counts.get('extra', 0):,} images, used only in training, made up "
        f"{flat['data.extra_ratio']:.0%} of each batch." * ("extra" in counts),
    ]


def _head(flat: Flat) -> str:
    # One that came with a model folder is kept, and the card does not say what the weights were.
    unless = ", unless it came trained" * bool(flat["model.weights"] and flat["model.keep_head"])
    text = f"Its head started as a ridge regression on the starting network's features{unless}."
    return text * flat["train.linear_probe"]


def _objective(flat: Flat) -> list[str]:
    loss, attack, weight = (flat[f"train.{key}"] for key in ("loss", "attack", "trades_weight"))
    losses = {
        "at": "the cross-entropy",
        "trades": f"the TRADES loss (λ = {brief(weight)})",
        "mart": f"the MART loss (λ = {brief(weight)})",
    }
    pgd = f"{flat['train.attack_steps']}-step PGD"
    attacks = {"pgd": pgd, "pgd_decay": f"{pgd} with linearly shrinking steps", "n_fgsm": "N-FGSM"}
    text = f"Training minimised {losses.get(loss, f'the custom loss “{loss}”')}"
    schedule = ""
    if epsilon := flat["train.epsilon"]:
        text += (
            f" on adversarial examples from {attacks.get(attack, f'the custom attack “{attack}”')}"
            f" at an {NORMS[flat['evaluate.norm']]} radius of {radius(epsilon)}"
        )
        if rising := flat["train.epsilon_warmup"]:
            schedule = f"That radius rose linearly over the first {_percent(rising)} of the steps."
    else:
        text += " with no attack"
    gamma, sigma = flat["train.gamma"], flat["train.sigma"]
    norm = "distance of the weights from their start"
    norm = norm if flat["train.prior"] == "pretrained" else "norm of the weights"
    penalties = joined(
        [
            f"γ = {brief(gamma)} times the squared {norm}" * bool(gamma),
            f"σ²/2, with σ = {brief(sigma)}, times the trace of the loss's Hessian in the last "
            "layer (TrH; Wang et al., 2023)" * bool(sigma),
        ]
    )
    return [f"{text}.", schedule, f"To the loss we added {penalties}." * bool(penalties)]


def _optimisation(flat: Flat) -> list[str]:
    train = {key.removeprefix("train."): value for key, value in flat.items()}
    warmup, augment = train["learning_rate_warmup"], flat["data.augment"]
    rate = f"a peak learning rate of {brief(train['learning_rate'])}"
    rate += f", a linear warm-up over {_percent(warmup)} of the steps" * bool(warmup)
    options = {
        "weight_decay": "decoupled weight decay of {}",
        "clip_norm": "gradient clipping at a norm of {}",
        "label_smoothing": "label smoothing of {}",
        "mixup": "Mixup (α = {})",
        "cutmix": "CutMix (α = {})",
        "randaugment": "RandAugment (two operations of magnitude {})",
        "swa": "a moving average of the weights (decay {})",
        "awp": "adversarial weight perturbation (ρ = {})",
        "s2o": "second-order statistics optimisation (α = {})",
    }
    used = joined(
        [
            _AUGMENTATIONS.get(augment.removesuffix("_flip"), augment) * (augment != "none"),
            "horizontal flips" * augment.endswith("_flip"),
            "class-balanced sampling" * flat["data.balance"],
            *(text.format(f"{train[key]:.4g}") for key, text in options.items() if train[key]),
        ]
    )
    length = plural(train["epochs"], "epoch")
    if (passes := train["passes_per_epoch"]) != 1:
        length += f" ({train['epochs'] * passes:.4g} passes over the training images in all)"
    optimizer = _OPTIMIZERS[train["optimizer"]].format(train["momentum"])
    return [
        f"It ran for {length} with batches of {train['batch_size']:,} "
        f"and seed {flat['seed']}, using {optimizer} with {rate} and {train['schedule']} decay.",
        f"We also used {used}." * bool(used),
    ]


def _kept_epoch(card: Card, flat: Flat) -> str:
    if flat.get("data.train_on_validation"):
        return "The training images included the validation images, so we kept the last epoch."
    kept = f"epoch {card['validation']['epoch']}, the one" if "validation" in card else "the epoch"
    text = f"We kept {kept} with the highest class-mean robust accuracy on validation"
    if floor := flat["search.min_clean"]:
        text += f", among those that came closest to {floor:.1%} clean accuracy or reached it"
    return f"{text}." + " Training was not yet finished." * bool(card.get("unfinished"))


def _evaluation(card: Card, result: dict[str, Any]) -> list[str]:
    attacks = _ATTACKS.get(result["method"], f"{_FAST}, and not under AutoAttack")
    both = result["method"] == "AutoAttack" and "fast" in result["after_attack"]
    attacks += f" together with {_FAST}" * both
    is_own = result["data_sha256"] == card["data"]["sha256"].get("test")
    images = f"{result['images']:,} " + ("test images" if is_own else "images")
    which = f"the {images}" if is_own else f"a separately chosen set of {images}"
    low, high = result["robust_interval"]
    return [
        f"On {which}, clean accuracy was {result['clean']:.1%}. Robust accuracy at an "
        f"{NORMS[result['norm']]} radius of {radius(result['epsilon'])} was {result['robust']:.1%} "
        f"(95% Wilson interval {low:.1%} to {high:.1%}) under {attacks}.",
        f"Under AutoAttack alone it was {result['autoattack']:.1%}." if both else "",
        *result["adaptations"],
        *result["warnings"],
    ]


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
