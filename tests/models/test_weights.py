import argparse
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from study.errors import InputError
from study.models import backbones
from study.models.class_names import read_class_names


def small_vit(**options):
    sizes = {"num_classes": 3, "img_size": 8, "patch_size": 4, "depth": 1}
    return timm.create_model("test_vit", **sizes | options).eval()


def under(prefix, weights):
    return {prefix + name: tensor for name, tensor in weights.items()}


@pytest.fixture
def load(tmp_path):
    def load(content, name="test_vit", need_head=True, **options):
        torch.save(content, tmp_path / "w.pth")
        return backbones.from_file(name, tmp_path / "w.pth", need_head, **options)

    return load


def assert_same_answers(loaded, original, side=8):
    images = torch.rand(2, 3, side, side)
    torch.testing.assert_close(loaded(images), original(images))


NOTES = {"best": np.float64(0.9), "args": argparse.Namespace(out=Path("runs"))}
PACKINGS = {
    "compiled": lambda w: under("module._orig_mod.", w),
    "a key": lambda w: {"net": w, "optimizer": {"state": {0: {"exp_avg": torch.ones(3)}}}} | NOTES,
    "lightning": lambda w: {"state_dict": under("net.vit.", w) | {"loss.weight": torch.ones(3)}},
    "twice": lambda w: {"model": under("model.", w) | under("attacker.model.", w)},
    "a mask token": lambda w: w | {"mask_token": torch.zeros(1, 64)},
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_weights_load_as_they_are_handed_out(load, packing):
    original = small_vit()
    net, notes = load(PACKINGS[packing](original.state_dict()))
    assert_same_answers(net, original)
    assert not notes


def test_safetensors_need_no_suffix(tmp_path):
    original = small_vit()
    safetensors.torch.save_file(original.state_dict(), tmp_path / "blob")
    assert_same_answers(backbones.from_file("test_vit", tmp_path / "blob", True)[0], original)


@pytest.mark.parametrize(("prefix", "scale"), [("", 1), ("1.", 1), ("model.", 255)])
def test_a_wrapper_gives_its_mean_and_deviation(load, prefix, scale):
    mean, std = torch.tensor([0.4, 0.5, 0.6]), torch.tensor([0.25])
    wrapper = {"0.mean": scale * mean.view(1, 3, 1, 1), "0.std": scale * std}
    net, _ = load(wrapper | under(prefix, small_vit().state_dict()))
    assert net.pretrained_cfg["mean"] == pytest.approx(mean.tolist())
    assert net.pretrained_cfg["std"] == [0.25] * 3


def test_of_two_sets_the_choice_is_said_and_can_be_changed(load):
    plain, average = small_vit(), small_vit()
    content = {"state_dict": plain.state_dict(), "state_dict_ema": average.state_dict()}
    net, (note,) = load(content)
    assert_same_answers(net, average)
    assert "state_dict_ema is used. --weights-key picks another: state_dict" in note
    assert_same_answers(load(content, key="state_dict")[0], plain)
    with pytest.raises(InputError, match="state_dict, state_dict_ema"):
        load(content, key="raw")


def test_two_sets_with_no_usual_choice_need_a_key(load):
    teacher = small_vit()
    content = under("teacher.", teacher.state_dict()) | under("student.", small_vit().state_dict())
    with pytest.raises(InputError, match=r"model\.weights_key must name .*teacher, student"):
        load(content, need_head=False)
    assert_same_answers(load(content, key="teacher")[0], teacher)


def test_a_layer_around_the_network_is_not_dropped_unasked(load):
    content = under("net.", small_vit().state_dict()) | {"denoiser.weight": torch.ones(3, 3)}
    with pytest.raises(InputError, match=r"denoiser\.weight"):
        load(content)
    load(content, key="net")


@pytest.mark.parametrize("spare", [{}, {"mask_token": torch.zeros(1, 64)}])
def test_weights_that_are_scored_are_never_resampled(load, spare):
    with pytest.raises(InputError, match="pos_embed is"):
        load(small_vit(img_size=(8, 12)).state_dict() | spare)


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("resized", "told"), [(True, None), (False, None), (False, 64)])
def test_swin_loads_at_the_size_that_it_was_trained_at(load, resized, told):
    name = "swin_tiny_patch4_window7_224"
    original = timm.create_model(name, num_classes=2, img_size=224 if resized else 64).eval()
    if resized:
        original.set_input_size(img_size=(64, 64))
    assert_same_answers(load(original.state_dict(), name, image_size=told)[0], original, 64)


def test_a_vit_with_no_position_table_loads_at_another_patch(load):
    name = "vit_small_patch16_dinov3"
    original = timm.create_model(name, num_classes=2, patch_size=4, depth=1).eval()
    assert_same_answers(load(original.state_dict(), name)[0], original, 16)


def test_weights_that_leave_a_layer_random_are_refused(load):
    weights = small_vit().state_dict()
    del weights["norm.bias"]
    with pytest.raises(InputError, match=r"norm\.bias is missing"):
        load(weights, need_head=False)


def test_pickled_code_is_not_run(load, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with pytest.raises(InputError, match="never run"):
        load({"state_dict": small_vit().state_dict(), "note": Payload()})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.txt", "n00000003 owl, bird\r\nfox\r\nn00000001 ant, emmet\r\n\r\n"),
        ("c.json", '["n00000003", "fox", "n00000001"]'),
        ("c.json", '{"n00000001": 2, "n00000003": 0}'),
        ("c.json", '{"2": ["n00000001", "ant"], "0": ["n00000003", "owl"]}'),
    ],
)
def test_class_files(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    names = read_class_names(tmp_path / name, 3, ["n00000001", "n00000003"])
    assert (len(names), names[0], names[2]) == (3, "n00000003", "n00000001")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('["a", "b"]', "names 2 classes"),
        ('["a", "b", "b"]', "once"),
        ('["a", "c", "d"]', "'b'"),
        ('{"a": 0, "b": 3}', "from 0 to 2"),
        ("7", "cannot read"),
    ],
)
def test_class_files_that_do_not_fit(tmp_path, text, words):
    (tmp_path / "c.json").write_text(text)
    with pytest.raises(InputError, match=words):
        read_class_names(tmp_path / "c.json", 3, ["a", "b"])
