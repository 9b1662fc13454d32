"""Clean and robust accuracy on the validation split, after each epoch."""

from typing import Any

import numpy as np
import torch

from study.data.splits import Split
from study.models.classifier import Classifier
from study.models.fast.graph_cache import GraphCache
from study.models.fast.view import FastView
from study.models.hardware import attack_batch_size, to_device, to_images
from study.models.memory import BatchLimit, images_that_fit, within
from study.robust.margin_attack import survives_margin_attack
from study.robust.scores import class_mean, is_collapsed
from study.robust.threat import Ball
from study.training.distributed import WorkerGroup


def validate(
    model: Classifier,
    view: FastView,
    split: Split,
    ball: Ball,
    group: WorkerGroup,
    batch_size: int | None = None,
    graphs: GraphCache | None = None,
) -> dict[str, Any]:
    """`model` is in evaluation mode, and `view` is up to date with it."""
    # Each worker fills in its own columns, so the sum holds every image once.
    outcomes = torch.zeros(2, len(split), dtype=torch.int64, device=group.device)
    mine = np.arange(len(split))[group.rows(len(split))]
    room = images_that_fit(model, to_images(split.pixels[np.arange(1)], group.device))
    usual = batch_size or attack_batch_size(model.image_size, group.device)
    limit, graphs = BatchLimit("validation", min(usual, room)), graphs or GraphCache()
    attacked = graphs.running(view, room)

    def score_next(size: int) -> int:
        rows = mine[:size]
        images = to_images(split.pixels[rows], group.device)
        labels = to_device(split.labels[rows], group.device)
        with torch.no_grad():
            predicted = model(images).argmax(1)
        standing = survives_margin_attack(within(attacked, size), images, labels, ball)
        outcomes[:, rows] = torch.stack([predicted, standing & (predicted == labels)])
        return size

    while len(mine):
        mine = mine[limit.attempt(score_next, len(mine), graphs.clear) :]
    predictions, robust = group.sum(outcomes).numpy()
    clean = predictions == split.labels
    return {
        "val_clean": class_mean(clean, split.labels),
        "val_robust": class_mean(robust, split.labels),
        "val_clean_plain": float(clean.mean()),
        "val_robust_plain": float(robust.mean()),
        "collapsed": is_collapsed(predictions, split.labels),
    }
