"""The TrH penalty in your own training loop: two lines. It runs in seconds on the digits."""

import timm
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits

from study.robust.trh import cross_entropy_trh

EPSILON = 0.05
digits = load_digits()
IMAGES = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
LABELS = torch.tensor(digits.target)


def attack(model, images, labels):
    """Your attack goes here. This is one step from a random start."""
    points = (images + torch.empty_like(images).uniform_(-EPSILON, EPSILON)).requires_grad_()
    (gradient,) = torch.autograd.grad(F.cross_entropy(model(points), labels), points)
    moved = points.detach() + 1.25 * EPSILON * gradient.sign()
    return moved.clamp(images - EPSILON, images + EPSILON).clamp(0, 1)


def train(sigma):
    torch.manual_seed(0)
    shape = {"img_size": 8, "patch_size": 4, "in_chans": 1, "depth": 1}
    model = timm.create_model("test_vit", num_classes=10, **shape)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(150):
        batch = torch.randint(1500, (64,))
        attacked = attack(model, IMAGES[batch], LABELS[batch])

        # The penalty needs the head's input as well as its output.
        features = model.forward_head(model.forward_features(attacked), pre_logits=True)
        logits = model.get_classifier()(features)
        trh = cross_entropy_trh(features, logits).mean()
        loss = F.cross_entropy(logits, LABELS[batch]) + sigma**2 / 2 * trh

        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    accuracy = (model(IMAGES[1500:]).argmax(1) == LABELS[1500:]).float().mean()
    print(f"sigma {sigma}: TrH {trh:.1f}, clean accuracy {accuracy:.2f}")


if __name__ == "__main__":
    train(sigma=0)
    train(sigma=0.2)
