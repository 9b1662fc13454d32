"""Clean and robust accuracy on the validation split, after each epoch."""

from typing import Any

import numpy as np
import torch

from study.data.splits import Split
from study.models.classifier import Classifier
from study.models.fast.view import FastView
from study.models.hardware import attack_batch_size, to_device, to_images
from study.robust.margin_attack import survives_margin_attack
from study.robust.scores import class_mean, is_collapsed
from study.robust.threat import Ball
from study.training.distributed import WorkerGroup


def validate(
    model: Classifier, view: FastView, split: Split, ball: Ball, group: WorkerGroup
) -> dict[str, Any]:
    """`model` is in evaluation mode, and `view` is up to date with it."""
    # Each worker fills in its own columns, so the sum holds every image once.
    outcomes = torch.zeros(2, len(split), dtype=torch.int64, device=group.device)
    mine = np.arange(len(split))[group.rows(len(split))]
    batch_size = attack_batch_size(model.image_size, group.device)
    for start in range(0, len(mine), batch_size):
        rows = mine[start : start + batch_size]
        images = to_images(split.pixels[rows], group.device)
        labels = to_device(split.labels[rows], group.device)
        with torch.no_grad():
            predicted = model(images).argmax(1)
        standing = survives_margin_attack(view, images, labels, ball) & (predicted == labels)
        outcomes[:, rows] = torch.stack([predicted, standing])
    predictions, robust = group.sum(outcomes).numpy()
    clean = predictions == split.labels
    return {
        "val_clean": class_mean(clean, split.labels),
        "val_robust": class_mean(robust, split.labels),
        "val_clean_plain": float(clean.mean()),
        "val_robust_plain": float(robust.mean()),
        "collapsed": is_collapsed(predictions, split.labels),
    }
