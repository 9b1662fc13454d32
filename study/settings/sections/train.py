"""The settings under `train`."""

from typing import Annotated, Literal

from pydantic import Field

from study.settings.declaration import Section, changes_result, may_change
from study.settings.values import (
    AnyCase,
    Count,
    NonNegative,
    Positive,
    Share,
    Text,
    Whole,
)

MOST_PASSES_PER_EPOCH = 10_000


class TrainSettings(Section):
    loss: Annotated[Text, AnyCase] = changes_result("at", ordinary="at", costliest=max)
    """`at` (PGD adversarial training), `trades`, `mart`, or one that you register."""
    trades_weight: NonNegative = changes_result(6.0)
    """λ, the weight of the KL term in TRADES and MART."""
    gamma: NonNegative = changes_result(0.0, ordinary=0)
    """γ, the weight of ‖θ‖² in the loss."""
    sigma: Annotated[NonNegative, Field(le=1e100)] = changes_result(0.0, ordinary=0)
    """σ, the prior's deviation. TrH has the weight σ²/2."""
    prior: Annotated[Literal["zero", "pretrained"], AnyCase] = changes_result("zero")
    """The prior's centre. `pretrained` turns ‖θ‖² into ‖θ − θ₀‖²."""
    epsilon: NonNegative | None = changes_result(None, ordinary=0, costliest=max)
    """The training attack's radius. `null`: `evaluate.epsilon`."""
    attack: Annotated[Text, AnyCase] = changes_result("pgd", costliest=max)
    """`pgd`; `pgd_decay`, safer with few steps; or `n_fgsm`: one step, which can collapse."""
    attack_steps: Count = changes_result(10, costliest=max)
    """PGD steps in training."""
    epochs: Count = changes_result(10, costliest=max)
    """Each ends with validation and a checkpoint."""
    passes_per_epoch: Annotated[Positive, Field(le=MOST_PASSES_PER_EPOCH)] = changes_result(
        1.0, older=1.0, costliest=max
    )
    """Passes over the training images in an epoch. More spend less time on validation."""
    batch_size: Count = changes_result(64, costliest=max)
    """Images in a step, across all of a trial's workers."""
    micro_batch: Count | None = may_change(None)
    """Images that a worker passes through the model at once, adding up their gradients."""
    checkpoint_activations: bool = may_change(False)
    """Compute each block's activations again in the backward pass, instead of keeping them."""
    compile: bool | None = may_change(None, older=False)
    """On a GPU, try CUDA graphs and `torch.compile` for training. `null`: in a long run."""
    optimizer: Annotated[Literal["muon", "adam", "sgd"], AnyCase] = changes_result("muon")
    """`muon` (for the inner linear layers, with Adam for the rest), `adam` or `sgd`."""
    learning_rate: Positive = changes_result(1e-3)
    """The peak rate, reached after the warm-up."""
    schedule: Annotated[Literal["linear", "cosine"], AnyCase] = changes_result(
        "linear", older="cosine"
    )
    """How the rate then falls to 0: `linear` or `cosine`."""
    weight_decay: NonNegative = changes_result(0.0, older=0.0)
    """Decoupled decay of the matrices and kernels, as in AdamW, such as 0.05. 0 is off."""
    momentum: Annotated[Share, Field(lt=1)] = changes_result(0.9)
    """SGD's and Muon's momentum, and Adam's first β."""
    learning_rate_warmup: Share = changes_result(0.1)
    """The share of the steps over which the learning rate rises."""
    linear_probe: bool = changes_result(True, older=False)
    """Start a new head as a ridge regression on the starting network's features."""
    epsilon_warmup: Share = changes_result(0.25)
    """The share of the steps over which the training radius rises."""
    clip_norm: NonNegative = changes_result(1.0)
    """The largest gradient norm. 0 is off."""
    label_smoothing: Annotated[Share, Field(lt=1)] = changes_result(0.0)
    """The share of each label that is spread over all classes, such as 0.1."""
    mixup: NonNegative = changes_result(0.0)
    """Mixup's α, such as 0.3. 0 is off."""
    cutmix: NonNegative = changes_result(0.0)
    """CutMix's α, such as 1. 0 is off. With Mixup too, each batch gets one of the two."""
    randaugment: Annotated[Whole, Field(ge=0, le=10)] = changes_result(0)
    """The magnitude of RandAugment's two operations, up to 10. 0 is off."""
    swa: Annotated[Share, Field(lt=1)] = changes_result(0.0)
    """The decay of a moving average of the weights, such as 0.995. 0 is off."""
    awp: NonNegative = changes_result(0.0, ordinary=0, costliest=max)
    """ρ of adversarial weight perturbation, such as 3e-4 for a pretrained ViT. 0 is off."""
    s2o: Share = changes_result(0.0, ordinary=0, costliest=max)
    """α of second-order statistics optimisation, such as 0.1 (0.3 for TRADES). 0 is off."""
