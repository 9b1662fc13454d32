"""MART: CE(q, y) − log(1 − q_k) + λ·(1 − p_y)·KL(p‖q), with k the likeliest wrong class in q."""

import torch
import torch.nn.functional as F
from torch import Tensor

from study.robust.losses import Forward, RobustLoss, kl_divergence, one_pass, register_loss
from study.robust.trh import cross_entropy_trh


@register_loss("mart")
class Mart(RobustLoss):
    """Its TrH holds p fixed, as TRADES' does. A mixed image's y is its larger share's class."""

    def terms(
        self,
        forward: Forward,
        images: Tensor,
        adversarial: Tensor,
        labels: Tensor,
        moments: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        (_, features), (clean, attacked) = one_pass(forward, images, adversarial)
        own = (labels.argmax(1) if labels.is_floating_point() else labels)[:, None]
        rival = attacked.scatter(1, own, -torch.inf).argmax(1, keepdim=True)
        others = attacked.scatter(1, rival, -torch.inf)
        weight = self.settings.trades_weight * (1 - F.softmax(clean, 1).gather(1, own)[:, 0])
        # −log(1 − q_k) is a difference of two log-sum-exps, each with cross-entropy's Hessian.
        margin = attacked.logsumexp(1) - others.logsumexp(1)
        trh = (2 + weight) * cross_entropy_trh(features, attacked, self.bias)
        trh = trh - cross_entropy_trh(features, others, self.bias)
        entropy = self.cross_entropy((clean, attacked), -1, labels, moments)
        return entropy + margin + weight * kl_divergence(clean, attacked), trh
