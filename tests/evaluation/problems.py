"""Models whose robust accuracy is known."""

from functools import partial

import torch
from torch import nn

import study
from tests.helpers import interior_images, linear_distance, linear_model

evaluate = partial(study.evaluate_model, workers=1)


def linear_problem(classes, norm="linf", count=40, scale=1.0):
    """A model, its images and labels, and a radius at which exactly half of them are robust."""
    model, images = linear_model(classes, scale=scale), interior_images(count)
    labels = model(images).argmax(1)
    return model, images, labels, linear_distance(model, images, labels, norm).quantile(0.5).item()


def hidden_class_problem(count=4):
    """Every image falls, and only just, to a class whose logit is by far the lowest."""
    model, images = linear_model(30, side=12), torch.full((count, 3, 12, 12), 0.5)
    images += 1e-5 * torch.randn_like(images)
    weight, bias = model[1].weight, model[1].bias
    weight[-1] *= 100
    bias[-1] *= 100
    bias[0] += 1
    bias[-1] += 1 - 0.0099 * (weight[-1] - weight[0]).abs().sum()
    return model, images, torch.zeros(count, dtype=torch.int64), 0.01


class Preprocessed(nn.Module):
    def __init__(self, model, preprocess):
        super().__init__()
        self.model, self.preprocess = model, preprocess

    def forward(self, images):
        return self.model(self.preprocess(images))
