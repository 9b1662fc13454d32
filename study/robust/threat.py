"""The set of images that an attacker may choose from."""

from dataclasses import dataclass

import torch
from torch import Tensor

from study.settings.sections.evaluate import Norm


@dataclass(frozen=True)
class Ball:
    """All points of [0, 1] within `radius` of an image."""

    norm: Norm
    radius: float

    def length(self, vectors: Tensor) -> Tensor:
        order = torch.inf if self.norm == "linf" else 2
        return torch.linalg.vector_norm(vectors, order, dim=(1, 2, 3), keepdim=True)

    def direction(self, gradient: Tensor) -> Tensor:
        """The steepest step of length 1, or none where the gradient is zero or undefined."""
        gradient = gradient.nan_to_num()
        if self.norm == "linf":
            return gradient.sign()
        # Scaled first, since the squares of a tiny gradient underflow.
        scaled = (gradient / gradient.abs().amax((1, 2, 3), keepdim=True)).nan_to_num()
        return scaled / self.length(scaled).clamp_min(1)

    def project(self, points: Tensor, images: Tensor) -> Tensor:
        if self.norm == "linf":
            return points.clamp(images - self.radius, images + self.radius).clamp_(0, 1)
        offsets = points - images
        shrink = (self.radius / self.length(offsets).clamp_min(1e-20)).clamp_max(1)
        return torch.where(shrink < 1, images + offsets * shrink, points).clamp_(0, 1)

    def edge(self, towards: Tensor, images: Tensor) -> Tensor:
        """A whole step from each image. Under L∞ that is a corner of the ball."""
        return self.project(images + self.radius * self.direction(towards), images)

    def pixel_size(self, images: Tensor) -> float:
        """How far each pixel can move if all move equally far."""
        return self.radius / (1 if self.norm == "linf" else images.shape[1:].numel() ** 0.5)

    def contains(self, points: Tensor, images: Tensor) -> Tensor:
        """For each point, whether it is allowed, up to float32's rounding of a pixel."""
        rounding = self.length(torch.full_like(images[:1], 2**-23, dtype=torch.float64))
        near = self.length(points.double() - images.double()) <= self.radius * (1 + 1e-6) + rounding
        return near.flatten() & ((points >= 0) & (points <= 1)).flatten(1).all(1)

    def uniform(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        """Offsets spread evenly through the ball."""
        device = generator.device
        if self.norm == "linf":
            return (torch.rand(shape, generator=generator, device=device) * 2 - 1) * self.radius
        rays = torch.randn(shape, generator=generator, device=device)
        reach = torch.rand((shape[0], 1, 1, 1), generator=generator, device=device)
        return rays / self.length(rays) * reach ** (1 / rays[0].numel()) * self.radius
