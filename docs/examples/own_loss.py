"""A loss of your own. Use it with --set 'imports=[own_loss.py]' --set train.loss=half_clean."""

from study.robust.losses import RobustLoss, one_pass, register_loss
from study.robust.trh import cross_entropy_trh


@register_loss("half_clean")
class HalfClean(RobustLoss):
    """The mean of the clean and the adversarial cross-entropy."""

    def terms(self, forward, images, adversarial, labels, moments=None):
        features, logits = one_pass(forward, images, adversarial)
        loss = sum(self.cross_entropy(logits, which, labels, moments) for which in (0, 1))
        trh = sum(cross_entropy_trh(f, z, self.bias) for f, z in zip(features, logits, strict=True))
        return loss / 2, trh / 2
