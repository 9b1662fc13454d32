"""PGD adversarial training: CE(q, y)."""

from torch import Tensor

from study.robust.losses import Forward, RobustLoss, one_pass, register_loss
from study.robust.trh import cross_entropy_trh


@register_loss("at")
class AdversarialTraining(RobustLoss):
    def terms(
        self,
        forward: Forward,
        images: Tensor,
        adversarial: Tensor,
        labels: Tensor,
        moments: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        batches = (images, adversarial) if self.settings.s2o else (adversarial,)
        features, logits = one_pass(forward, *batches)
        trh = cross_entropy_trh(features[-1], logits[-1], self.bias)
        return self.cross_entropy(logits, -1, labels, moments), trh
