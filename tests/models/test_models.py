import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F

import study
from study.errors import InputError
from study.models import backbones
from study.models.adaptation import adapt, check_trainable, choose_architecture
from study.models.classifier import Architecture
from study.models.folder import save_model
from study.settings.sections.model import ModelSettings
from study.training.inputs import Inputs
from tests.helpers import PRETRAINED, load_splits, small_space


def test_the_model_normalises_inside_with_its_own_values():
    backbone = backbones.create("resnet18.a1_in1k")
    model = adapt(backbone, Architecture("resnet18", 16), ["a", "b"], 0)
    images = torch.rand(2, 3, 16, 16)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    torch.testing.assert_close(model(images), model.net((images - mean) / std))


def test_a_small_patch_answers_as_the_large_one_does_to_an_enlarged_image(vit, pretrained_backbone):
    images = torch.rand(2, 3, 16, 16)
    enlarged = pretrained_backbone.patch_embed.proj(F.interpolate(images, scale_factor=4))
    torch.testing.assert_close(vit.net.patch_embed.proj(images), enlarged, atol=1e-4, rtol=1e-4)
    assert torch.equal(
        vit.net.blocks[2].mlp.fc1.weight, pretrained_backbone.blocks[2].mlp.fc1.weight
    )


@pytest.mark.parametrize(
    ("usual", "size", "patch"),
    [(8, 8, 4), (30, 32, 4), (64, 64, 8), (150, 144, 16), (900, 224, 16)],
)
def test_sizes_follow_the_images(pretrained_backbone, usual, size, patch):
    chosen = choose_architecture(ModelSettings(name=PRETRAINED), pretrained_backbone, usual)
    assert (chosen.image_size, chosen.patch_size) == (size, patch)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("test_vit", 16),
        ("test_vit2", 16),
        ("test_vit3", 16),
        ("eva02_tiny_patch14_224", 28),
        pytest.param("vit_tiny_r_s16_p8_224", 64, marks=pytest.mark.integration),
        pytest.param("vit_small_r26_s32_224", 64, marks=pytest.mark.integration),
        ("test_resnet", 16),
        ("test_convnext", 32),
        ("test_efficientnet", 16),
        pytest.param("swin_tiny_patch4_window7_224", 64, marks=pytest.mark.integration),
    ],
)
def test_a_saved_model_loads_as_it_was(tmp_path, name, size):
    space = small_space({"model.name": name, "model.depth": None, "model.image_size": size})
    model = Inputs.gather(space).new_model(space.base)
    save_model(model, tmp_path, space.base, load_splits("digits"))
    loaded, images = study.load_model(tmp_path), torch.rand(2, 3, size, size)
    assert torch.equal(loaded(images), model(images))
    assert (loaded.classes, loaded.image_size, loaded.training) == (list("0123456789"), size, False)
    saved = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert saved.keys() == timm.create_model(name, num_classes=10).state_dict().keys()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model.name": "vit_tiny_patch16_244"}, "Did you mean vit_tiny_patch16_224"),
        ({"model.name": "test_vit.nonsense"}, "test_vit.r160_in1k"),
        ({"model.name": "vit_giant_patch14_224_x"}, "no model"),
        ({"model.name": "test_resnet"}, "model.depth: 1"),
        ({"model.depth": 99}, "model.depth: 99"),
        ({"model.image_size": 10}, "10 is not a multiple"),
        ({"model.patch_size": 3}, "8 is not a multiple"),
        ({"model.weights": "/no/such.safetensors"}, "does not exist"),
    ],
)
def test_models_that_cannot_be_built(changes, words):
    with pytest.raises(InputError, match=words):
        Inputs.gather(small_space(changes))


def test_a_model_with_two_heads_is_refused():
    name = "deit_tiny_distilled_patch16_224"
    model = adapt(backbones.create(name), Architecture(name, 16, 4, 1), ["a", "b"], 0)
    with pytest.raises(InputError, match="one linear layer"):
        check_trainable(model)
