import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from study.logs import notes_to
from study.models import backbones
from study.models.adaptation import adapt
from study.models.classifier import Architecture
from study.models.fast.onednn import onednn_works
from study.models.fast.packed_blocks import PackedBlocks
from study.models.fast.packed_convolution import PackedConvolution
from study.models.fast.view import FastView
from study.models.hardware import fast_dtype
from tests.helpers import CPU

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.gpu),
]
OTHERS = {
    "averaged tokens": Architecture("test_vit2", 16, 4),
    "dynamic size": Architecture("test_vit", 16, 4),
    "registers": Architecture("vit_small_patch14_reg4_dinov2", 16, 4, 2),
    "CLIP": Architecture("vit_base_patch32_clip_quickgelu_224", 16, 4, 2),
    "BatchNorm": Architecture("test_resnet", 16),
    "ConvNeXt": Architecture("test_convnext", 32),
}


def build(architecture):
    return adapt(backbones.create(architecture.name), architecture, list("abcde"), 0)


def respond(model, images):
    images = images.clone().requires_grad_()
    logits = model(images)
    return logits.detach(), torch.autograd.grad(logits[:, 0].sum(), images)[0].flatten(1)


def assert_follows(view, model, images):
    (logits, gradient), (view_logits, view_gradient) = respond(model, images), respond(view, images)
    assert view_logits.dtype == view_gradient.dtype == torch.float32
    assert (view_logits - logits).abs().max() < 0.05 * logits.abs().max()
    assert F.cosine_similarity(view_gradient, gradient, eps=1e-30).min() > 0.95
    with torch.no_grad():
        assert (view(images) - logits).abs().max() < 0.05 * logits.abs().max()


def test_the_lean_pass_equals_timms_with_every_gradient(vit):
    assert vit.lean
    vit, images = vit.double(), torch.rand(3, 3, 16, 16, dtype=torch.float64)
    vit.net.norm.float(), vit.head.float()
    vit.net.blocks.register_forward_hook(lambda module, inputs, tokens: tokens.float())
    plain, lean = vit(images), vit.features_and_logits(images)[1]
    torch.testing.assert_close(lean, plain)
    gradients = [torch.autograd.grad(y.square().sum(), vit.parameters()) for y in (lean, plain)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize(("count", "depth"), [(1, 2), (5, 3)])
def test_the_written_out_gradient_equals_autograds_in_float32(vit, count, depth, pack):
    vit.net.blocks = vit.requires_grad_(False).net.blocks[:depth]
    images, packed = torch.rand(count, 3, 16, 16), PackedBlocks(vit.net.blocks[:-1], pack)
    ours = respond(lambda x: vit.features_and_logits(x, packed)[1], images)
    torch.testing.assert_close(ours, respond(vit, images), rtol=1e-3, atol=1e-4)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
@given(
    *[st.tuples(*[st.integers(low, 3)] * 2) for low in (1, 1, 0, 1)],
    st.integers(7, 12),
    st.booleans(),
)
def test_a_packed_convolution_equals_torchs(kernel, stride, padding, dilation, side, bias):
    layer = nn.Conv2d(5, 18, kernel, stride, padding, dilation, bias=bias).requires_grad_(False)
    packed, images = PackedConvolution(layer, (1, 5, 8, 8)), torch.rand(3, 5, side, side + 1)
    torch.testing.assert_close(
        respond(packed, images), respond(layer, images), rtol=1e-4, atol=1e-5
    )


@pytest.mark.skipif(fast_dtype(CPU) != torch.bfloat16, reason="no native bfloat16")
@given(st.sampled_from([1, 3]), st.integers(1, 2), st.integers(1, 4), st.integers(1, 9))
def test_a_packed_convolution_holds_in_bfloat16_on_tiny_maps(kernel, stride, side, count):
    layer = nn.Conv2d(32, 48, kernel, stride, kernel // 2).requires_grad_(False)
    lowered = copy.deepcopy(layer).to(torch.bfloat16, memory_format=torch.channels_last)
    packed = PackedConvolution(lowered, (1, 32, side, side))
    images = torch.rand(count, 32, side, side).contiguous(memory_format=torch.channels_last)
    ours = respond(lambda x: packed(x).float(), images)
    torch.testing.assert_close(ours, respond(layer, images), rtol=0.02, atol=0.02)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_view_follows_a_pretrained_vit(vit, dtype, device):
    images = torch.rand(7, 3, 16, 16, device=device)
    assert_follows(FastView(vit.to(device), images, dtype), vit, images)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", OTHERS)
def test_the_view_follows_other_models(kind, device):
    model = build(OTHERS[kind]).to(device)
    images = torch.rand(4, 3, model.image_size, model.image_size, device=device)
    assert_follows(FastView(model, images, torch.bfloat16), model, images)
    assert model.lean == (kind in ("dynamic size", "registers", "CLIP"))


@pytest.mark.parametrize("passes", [1, 10])
@pytest.mark.parametrize("kind", ["ViT", "BatchNorm"])
def test_refreshing_brings_weights_and_buffers(vit, kind, passes):
    model, images = vit if kind == "ViT" else build(OTHERS[kind]), torch.rand(8, 3, 16, 16)
    view = FastView(model, images)
    with torch.no_grad():
        for name, tensor in model.net.state_dict().items():
            if name.endswith(("running_mean", "fc2.weight", "conv2.weight")):
                tensor += 0.3 * torch.randn_like(tensor)
    with pytest.raises(AssertionError):
        assert_follows(view, model, images)
    view.refresh(passes)
    assert_follows(view, model, images)


@pytest.mark.skipif(fast_dtype(CPU) != torch.bfloat16, reason="no native bfloat16")
@pytest.mark.parametrize("changed", [None, lambda self, rows, residual: -residual])
def test_private_operators_that_have_changed_are_done_without(vit, monkeypatch, request, changed):
    images, notes = torch.rand(4, 3, 16, 16), []
    assert onednn_works() and FastView(vit, images)._blocks
    monkeypatch.setattr("study.models.fast.packed_blocks._Linear.then_add", changed)
    onednn_works.cache_clear()
    request.addfinalizer(onednn_works.cache_clear)
    with notes_to(notes.append):
        assert_follows(FastView(vit, images), vit, images)
    assert len(notes) == 1 and "oneDNN" in notes[0]


def test_attacks_leave_the_model_as_it_was(vit):
    vit.net.head_drop.p = 0.5
    images = torch.rand(4, 3, 16, 16)
    view = FastView(vit.train(), images)
    view(images.requires_grad_()).sum().backward()
    assert torch.equal(view(images), view(images))
    assert vit.training
    assert all(weight.requires_grad and weight.grad is None for weight in vit.parameters())
