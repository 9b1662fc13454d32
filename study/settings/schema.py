"""Every setting, with its type, default and meaning."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from study.settings.values import (
    AnyCase,
    Count,
    FilePath,
    NonNegative,
    Number,
    Positive,
    Seed,
    Share,
    Text,
    Whole,
    absolute,
    check_radius,
    read_name,
    untiled,
)

BUILT_IN_SOURCES = ("digits", "cifar10", "cifar100", "fashion-mnist")
Resize = Literal["whole", "center_crop"]
Norm = Literal["linf", "l2"]
Preset = Literal["standard", "apgd"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, coerce_numbers_to_str=True
    )


class DataSettings(Section):
    source: Text
    """`digits`, `cifar10`, `cifar100`, `fashion-mnist`, a folder of images, or a CSV file."""
    root: FilePath | None = None
    """A folder that has the named data set's files. `null`: download them once, to the cache."""
    resize: Annotated[Resize, AnyCase] = "whole"
    """`whole`, or `center_crop`: the middle 87.5% of the shorter side, as usual for ImageNet."""
    augment: Annotated[Literal["none", "crop", "crop_flip"], AnyCase] = "none"
    """`none`, `crop` (shifts of up to an eighth of the side) or `crop_flip`."""
    balance: bool = False
    """Draw every class equally often in training, however many images it has."""
    extra: FilePath | None = None
    """More images for training only: a folder of classes, or an `.npz` of images and labels."""
    extra_ratio: Annotated[Number, Field(gt=0, lt=1)] = 0.5
    """The share of each batch that comes from `data.extra`."""
    train_limit: Count | None = None
    """Train on a seeded subset that keeps the classes' proportions."""
    val_limit: Count | None = None
    """Likewise for validation."""
    holdout: Annotated[Number, Field(gt=0, lt=0.5)] = 0.15
    """The share of the images, up to 5,000, carved out for each missing split."""
    split_seed: Seed = 0
    """Seeds the carving and the two limits. It is the same for every trial."""
    memory_mib: NonNegative = 256.0
    """A split that is larger than this, once decoded and resized, is read batch by batch."""

    @field_validator("source")
    @classmethod
    def _resolve(cls, source: str) -> str:
        return read_name(source) if read_name(source) in BUILT_IN_SOURCES else absolute(source)


class ModelSettings(Section):
    name: Annotated[Text, AnyCase]
    """A timm classifier with a linear head."""
    pretrained: bool = True
    """Start from the Hugging Face hub's weights. `false` starts from random ones."""
    weights: FilePath | None = None
    """Start from this safetensors or PyTorch file instead."""
    image_size: Annotated[Count, Field(ge=5, le=4096)] | None = None
    """The side that images are resized to. `null`: their usual size, at most the model's own."""
    patch_size: Count | None = None
    """A ViT's patch. `null`: 4 for tiny images, up to the model's own for large ones."""
    depth: Count | None = None
    """Keep a ViT's first blocks only. `null` keeps all."""

    @model_validator(mode="after")
    def _patches_tile_the_image(self) -> Self:
        size, patch = self.image_size, self.patch_size
        if size and patch and size % patch:
            raise ValueError(untiled(size, patch))
        return self


class TrainSettings(Section):
    loss: Annotated[Literal["at", "trades"], AnyCase] = "at"
    """`at` (PGD adversarial training) or `trades`."""
    trades_weight: NonNegative = 6.0
    """λ, the weight of TRADES' KL term."""
    gamma: NonNegative = 0.0
    """γ, the weight of ‖θ‖² in the loss."""
    sigma: NonNegative = 0.0
    """σ, the prior's deviation. TrH has the weight σ²/2."""
    prior: Annotated[Literal["zero", "pretrained"], AnyCase] = "zero"
    """The prior's centre. `pretrained` turns ‖θ‖² into ‖θ − θ₀‖²."""
    epsilon: NonNegative | None = None
    """The training attack's radius. `null`: `evaluate.epsilon`."""
    attack: Annotated[Literal["pgd", "n_fgsm"], AnyCase] = "pgd"
    """`pgd`, or `n_fgsm`: one step from strong noise, which is far cheaper but can collapse."""
    attack_steps: Count = 10
    """PGD steps in training."""
    epochs: Count = 10
    """Passes over the training images."""
    batch_size: Count = 64
    """Images in a step, across all of a trial's workers."""
    micro_batch: Count | None = None
    """Images that a worker passes through the model at once, adding up their gradients."""
    checkpoint_activations: bool = False
    """Compute each block's activations again in the backward pass, instead of keeping them."""
    compile: bool = False
    """On a GPU, run the training attack's passes as compiled CUDA graphs. Untested on a GPU."""
    optimizer: Annotated[Literal["adam", "sgd"], AnyCase] = "adam"
    """`adam` or `sgd`."""
    learning_rate: Positive = 5e-4
    """The peak rate, reached after the warm-up. A cosine then takes it to 0."""
    momentum: Annotated[Share, Field(lt=1)] = 0.9
    """SGD's momentum, or Adam's first β."""
    learning_rate_warmup: Share = 0.2
    """The share of the steps over which the learning rate rises."""
    epsilon_warmup: Share = 0.25
    """The share of the steps over which the training radius rises."""
    clip_norm: NonNegative = 1.0
    """The largest gradient norm. 0 is off."""
    label_smoothing: Annotated[Share, Field(lt=1)] = 0.0
    """The share of each label that is spread over all classes, such as 0.1."""
    mixup: NonNegative = 0.0
    """Mixup's α, such as 0.3. 0 is off."""
    cutmix: NonNegative = 0.0
    """CutMix's α, such as 1. 0 is off. With Mixup too, each batch gets one of the two."""
    randaugment: Annotated[Whole, Field(ge=0, le=10)] = 0
    """The magnitude of RandAugment's two operations, up to 10. 0 is off."""
    swa: Annotated[Share, Field(lt=1)] = 0.0
    """The decay of a moving average of the weights, such as 0.995. 0 is off."""
    awp: NonNegative = 0.0
    """ρ of adversarial weight perturbation, such as 0.01 (0.005 for TRADES). 0 is off."""
    s2o: Share = 0.0
    """α of second-order statistics optimisation, such as 0.1 (0.3 for TRADES). 0 is off."""


SAME_RESULT = ("micro_batch", "checkpoint_activations", "compile")
"""The training settings that change its time and memory, but not its updates."""


class EvaluateSettings(Section):
    norm: Annotated[Norm, AnyCase] = "linf"
    """`linf` or `l2`, for training and scoring alike."""
    epsilon: Positive
    """The one radius at which all trials are compared."""
    limit: Count | None = None
    """Score the winner on a seeded sample of this many test images. `null` is all."""
    preset: Annotated[Preset, AnyCase] = "standard"
    """`standard` (AutoAttack), or the cheaper `apgd` (its first two attacks)."""
    curve: list[Positive] = []
    """More radii at which to score the winner, for a robustness curve."""
    batch_size: Count | None = None
    """Images that a worker attacks at once. `null`: by the device and the image size."""
    ordinary: bool = True
    """Also train and score a model with no attack or penalty, to show what robustness cost."""
    layer_trh: Annotated[Whole, Field(ge=0)] = 0
    """Random probes with which to estimate each layer's TrH during training. 0 is off."""
    show_images: bool = False
    """Put adversarial examples of your own images in the report, which may get shared."""

    @model_validator(mode="after")
    def _radii_are_in_pixel_units(self) -> Self:
        check_radius("evaluate.epsilon", self.epsilon, self.norm)
        check_radius("evaluate.curve", max(self.curve, default=0), self.norm)
        return self


class SearchSettings(Section):
    trials: Count = 16
    """The trial budget, for each arm. Raise it to extend a finished study."""
    hours: Positive | None = None
    """The time budget, over all launches. No trial starts that is expected to overrun it."""
    sampler: Annotated[Literal["tpe", "random", "grid"], AnyCase] = "tpe"
    """`tpe`, `random` or `grid`."""
    grid_points: Annotated[Count, Field(ge=2, le=1000)] = 4
    """Values that the grid takes from each range, both ends included."""
    start: list[dict[str, Any]] = []
    """Points to try first, such as `[{gamma: 1e-4, sigma: 0.02}]`. What they omit is sampled."""
    prune: bool = True
    """Stop a trial that is below the complete trials' median an epoch after ε has warmed up."""
    finalists: Count = 3
    """The best trials, scored again on validation with the APGD preset to name the winner."""
    min_clean: Share = 0.0
    """The clean validation accuracy that the winner must have."""
    workers_per_trial: Count = 1
    """Data-parallel workers in each trial."""
    gpus_per_worker: Share | None = None
    """1, 0, or a fraction to share a GPU between trials. `null`: 1 if there is a GPU."""
    concurrent_trials: Count | None = None
    """The most trials at once, and what an autoscaler is asked for. `null`: as many as fit."""
    storage: Text | None = None
    """A shared folder or `s3://bucket/prefix` for checkpoints. `null`: the study folder."""
    checkpoint_seconds: Positive = 300.0
    """An epoch that is longer than this is also saved part-way."""
    node_wait_seconds: NonNegative = 30.0
    """How long to wait on a cluster too small for one trial, while no node is starting."""

    @field_validator("storage")
    @classmethod
    def _resolve(cls, storage: str | None) -> str | None:
        if storage is None or "://" not in storage:
            return storage and absolute(storage)
        if not re.fullmatch(r"s3://[\w.-]+(/[\w./=-]*)?", storage, re.ASCII):
            raise ValueError(
                "must be a folder or s3://bucket/prefix, in letters, digits and . / = _ -. "
                "Credentials and the endpoint belong in the AWS_* environment variables"
            )
        return storage.rstrip("/")

    @model_validator(mode="after")
    def _only_trials_share_a_gpu(self) -> Self:
        if self.workers_per_trial > 1 and 0 < (self.gpus_per_worker or 0) < 1:
            raise ValueError(
                f"search.gpus_per_worker: {self.gpus_per_worker:g} needs "
                "search.workers_per_trial: 1, since one trial's workers cannot share a GPU."
            )
        return self


class Settings(Section):
    """One point of a space: all that a training run needs."""

    name: Annotated[Text, Field(max_length=200)] = "study"
    """Names the MLflow experiment and the default folder. Defaults to the file's name."""
    seed: Seed = 0
    """Seeds the search, the new head, the order of images and the attacks."""
    arms: dict[Annotated[Text, Field(max_length=100)], dict[str, Any]] = {}
    """Methods to compare, by name, each with its own `train` and `model` settings or ranges."""
    seeds: list[Seed] = []
    """Each arm's winner is retrained on these. `[]`: the three after `seed`, if there are arms."""
    data: DataSettings
    model: ModelSettings
    train: TrainSettings = TrainSettings()
    evaluate: EvaluateSettings
    search: SearchSettings = SearchSettings()

    @property
    def train_epsilon(self) -> float:
        return self.evaluate.epsilon if self.train.epsilon is None else self.train.epsilon

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        check_radius("train.epsilon", self.train_epsilon, self.evaluate.norm)
        if self.train.batch_size < self.search.workers_per_trial:
            raise ValueError(
                f"train.batch_size: {self.train.batch_size} leaves some of the "
                f"search.workers_per_trial: {self.search.workers_per_trial} with no image."
            )
        if self.seeds and not 2 <= len(set(self.seeds) - {self.seed}) == len(self.seeds):
            raise ValueError(
                f"seeds: {self.seeds} must be two or more different seeds, without the search's "
                f"own seed: {self.seed}, on which the winners were picked."
            )
        return self

    def flat(self) -> dict[str, Any]:
        """The values by their dotted keys."""
        return flatten(self.model_dump()) | {"train.epsilon": self.train_epsilon}


SECTIONS: dict[str, type[Section]] = {
    "data": DataSettings,
    "model": ModelSettings,
    "train": TrainSettings,
    "evaluate": EvaluateSettings,
    "search": SearchSettings,
}
FIELDS = {key: field for key, field in Settings.model_fields.items() if key not in SECTIONS} | {
    f"{name}.{key}": field
    for name, section in SECTIONS.items()
    for key, field in section.model_fields.items()
}


def flatten(nested: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        if name in SECTIONS:
            flat |= {f"{name}.{key}": inner for key, inner in value.items()}
        else:
            flat[name] = value
    return flat


def nest(flat: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {key: value for key, value in flat.items() if "." not in key}
    for name in SECTIONS:
        prefix = f"{name}."
        nested[name] = {k.removeprefix(prefix): v for k, v in flat.items() if k.startswith(prefix)}
    return nested
