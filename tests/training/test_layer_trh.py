import pytest
import timm
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from study.data.splits import Split
from study.models.classifier import Architecture, Classifier
from study.training.distributed import WorkerGroup
from study.training.layer_trh import layer_traces, layers_of
from study.training.step import Updater
from tests.helpers import CPU, small_space


def exact_trace(loss, weights):
    """From the Hessian's diagonal, an entry at a time."""
    trace = 0.0
    for weight in weights:
        gradient = torch.autograd.grad(loss, weight, create_graph=True)[0].flatten()
        for index, entry in enumerate(gradient):
            trace += (
                torch.autograd.grad(entry, weight, retain_graph=True)[0].flatten()[index].item()
            )
    return trace


def test_the_estimates_match_the_exact_hessian():
    shape = {"img_size": 8, "patch_size": 4, "embed_dim": 4, "depth": 2, "num_heads": 1}
    net = timm.create_model("test_vit", num_classes=3, mlp_ratio=1, **shape)
    for weight in net.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    model = Classifier(net, Architecture("test_vit", 8, 4, 2), list("abc"), [0.5] * 3, [0.5] * 3)
    images, labels = torch.rand(20, 3, 8, 8), torch.arange(20) % 3
    settings = small_space({"train.epsilon": 0, "evaluate.layer_trh": 100}).base
    updater = Updater(model, settings, WorkerGroup(CPU), 1, torch.float32)
    estimates = layer_traces(updater, Split(images.numpy(), labels.numpy(), ()))

    with sdpa_kernel(SDPBackend.MATH):
        loss = F.cross_entropy(model(images), labels)
    exact = {name: exact_trace(loss, weights) for name, weights in layers_of(net).items()}
    assert list(estimates) == list(exact) and {"blocks.0", "blocks.1", "head"} < set(exact)
    for name, (estimate, error) in estimates.items():
        assert estimate == pytest.approx(exact[name], abs=4 * error + 1e-5), name
    assert estimates["head"][1] < 0.1 * exact["head"]
