import itertools
import os
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import study
from study.errors import InputError
from study.models.fast.view import FastView
from study.models.folder import read_card, read_seen, save_model, weights_hash
from study.models.outputs import (
    EVALUATION_FILES,
    MODEL_FILES,
    check_evaluation_output,
    check_model_output,
)
from study.settings.stored import as_they_ran
from study.training.inputs import Inputs
from tests.helpers import ROOT, read_json, small_space, write_images

STORED = ROOT / "tests/stored/format_1/model"


def untrained(changes=None):
    """A model, and a function that saves it."""
    space = small_space(changes)
    inputs = Inputs.gather(space)
    model, data = inputs.new_model(space.base), inputs.data(space.base)
    return model, lambda folder: save_model(model, folder, space.base, data), data


@pytest.fixture(scope="module")
def new():
    return untrained({"data.train_limit": 50, "model.depth": 2})


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(STORED, tmp_path / "old")


def write_users_file(path):
    if path.suffix == ".safetensors":
        safetensors.torch.save_file({"mine": torch.ones(2)}, path)
    elif path.suffix == ".npy":
        np.save(path, np.arange(3))
    elif path.suffix == ".png":
        Image.new("RGB", (8, 8)).save(path)
    else:
        path.write_text('{"format": 1}' if path.suffix == ".json" else "image,label\n")
    return path.read_bytes()


class TestNothingIsLost:
    @pytest.mark.parametrize("name", MODEL_FILES)
    def test_a_users_file_stops_a_save(self, tmp_path, new, name):
        content = write_users_file(tmp_path / name)
        with pytest.raises(InputError, match=name):
            new[1](tmp_path)
        assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]

    def test_so_do_other_weights_put_into_a_model_folder(self, tmp_path, new):
        new[1](tmp_path)
        write_users_file(tmp_path / "model.safetensors")
        with pytest.raises(InputError, match=r"model\.safetensors"):
            check_model_output(tmp_path)

    @pytest.mark.parametrize("name", EVALUATION_FILES)
    def test_new_weights_remove_only_our_evaluation(self, old, new, name):
        check_evaluation_output(old)
        content = write_users_file(old / name)
        with pytest.raises(InputError, match=name):
            check_evaluation_output(old)
        new[1](old)
        assert [(old / n).read_bytes() for n in EVALUATION_FILES if (old / n).exists()] == [content]

    def test_the_same_weights_keep_their_evaluation(self, tmp_path, new):
        new[1](tmp_path)
        shutil.copy(STORED / "evaluation.json", tmp_path)
        new[1](tmp_path)
        assert (tmp_path / "evaluation.json").exists()

    def test_what_a_kill_left_of_format_1_is_replaced(self, old, new):
        (old / "model.json").unlink()
        new[1](old)
        assert weights_hash(study.load_model(old)) == weights_hash(new[0])

    def test_a_kill_leaves_the_old_model_or_the_new(self, tmp_path, old, new, monkeypatch):
        def state(folder):
            return weights_hash(study.load_model(folder)), len(read_seen(folder))

        def copying_first(operation):
            def run(*arguments, **options):
                moments.append(shutil.copytree(old, tmp_path / str(next(numbers))))
                return operation(*arguments, **options)

            return run

        before, moments, numbers = state(old), [], itertools.count()
        with monkeypatch.context() as patch:
            for name in ("replace", "unlink", "rmdir"):
                patch.setattr(os, name, copying_first(getattr(os, name)))
            new[1](old)
        assert set(map(state, moments)) == {before, state(old)} and before != state(old)
        for folder in moments:
            new[1](folder)
            assert state(folder) == state(old) and not list(folder.glob(".*"))


def test_format_1_opens_whole():
    card = read_card(STORED)
    assert card["preprocessing"]["bit_depth"] == 16
    assert card["settings"]["model"]["input_size"] == "own"
    assert len(read_seen(STORED)) == 690
    assert (
        weights_hash(study.load_model(STORED))
        == read_json(STORED / "evaluation.json")["weights_sha256"]
    )


class TestFineTuning:
    @pytest.fixture
    def parent(self, tmp_path):
        images = write_images(tmp_path / "images", {"ant": 30, "bee": 30, "cat": 30})
        model, save, data = untrained({"data.source": str(images), "data.holdout": 0.3})
        model.mean += 0.1
        save(tmp_path / "parent")
        return model, data

    @pytest.mark.parametrize("weights", ["parent", "parent/model.safetensors"])
    def test_rows_follow_the_names(self, tmp_path, parent, weights):
        (tmp_path / "images/ant").rename(tmp_path / "images/wasp")
        changes = {
            "data.source": str(tmp_path / "images"),
            "model.weights": str(tmp_path / weights),
        }
        child, images = untrained(changes)[0], torch.rand(4, 3, 8, 8)
        assert child.classes == ["bee", "cat", "wasp"]
        torch.testing.assert_close(child(images)[:, :2], parent[0](images)[:, 1:])
        assert not torch.isclose(child.head.weight[2], parent[0].head.weight).all(1).any()

    def test_what_an_ancestor_saw_is_never_tested_on(self, tmp_path, parent):
        other = write_images(tmp_path / "other", {"x": 10, "y": 10})
        changes = {"data.source": str(other), "model.weights": str(tmp_path / "parent")}
        untrained(changes)[1](tmp_path / "child")
        changes = {
            "data.source": str(tmp_path / "images"),
            "data.split_seed": 5,
            "data.holdout": 0.3,
        }
        test = untrained(changes | {"model.weights": str(tmp_path / "child/model.safetensors")})[
            2
        ].test
        assert len(test) and not set(test.names) & {*parent[1].train.names, *parent[1].val.names}

    def test_an_older_study_keeps_its_new_head(self, tmp_path, parent):
        weights = tmp_path / "parent/model.safetensors"
        older = {"model.keep_head": as_they_ran({})["model.keep_head"]}
        plain = shutil.copy(weights, tmp_path / "w.safetensors")
        first, second = (
            untrained(
                {"data.source": str(tmp_path / "images"), "model.weights": str(path)} | older
            )[0]
            for path in (weights, plain)
        )
        assert weights_hash(first) == weights_hash(second)


class TestOneThreat:
    @pytest.mark.parametrize(
        ("changes", "sizes"),
        [
            ({"model.image_size": {"choices": [16, 32]}}, {12}),
            ({"model.image_size": {"choices": [6, 8]}, "model.patch_size": 2}, {8}),
            ({"arms": {"a": {}, "b": {"model.image_size": 16}}}, {12}),
            ({"model.image_size": 16}, {16}),
            ({"model.image_size": {"choices": [8, 16]}, "model.input_size": "own"}, {8, 16}),
        ],
    )
    def test_all_trials_take_images_of_one_size(self, tmp_path, changes, sizes):
        write_images(tmp_path, {"a": 8, "b": 8}, size=12)
        space = small_space({"data.source": str(tmp_path)} | changes)
        inputs = Inputs.gather(space)
        assert set(inputs.splits) == sizes
        assert {inputs.architecture(model).image_size for model in space.models()} == sizes

    def test_it_cannot_be_searched(self):
        with pytest.raises(InputError, match="one value"):
            Inputs.gather(small_space({"model.input_size": {"choices": [8, 16]}}))

    @pytest.fixture
    def resizing(self, tmp_path):
        space = small_space({"model.image_size": {"choices": [16, 8]}})
        inputs = Inputs.gather(space)
        model = inputs.new_model(space.base)
        save_model(model, tmp_path, space.base, inputs.data(space.base))
        return model

    def test_the_model_resizes_inside_by_every_route(self, tmp_path, resizing):
        loaded, images = study.load_model(tmp_path), torch.rand(3, 3, 8, 8, requires_grad=True)
        enlarged = torch.nn.functional.interpolate(images, 16, mode="bicubic", antialias=True)
        expected = resizing.net((enlarged - resizing.mean) / resizing.std)
        for route in (loaded, FastView(loaded, images.detach(), torch.float32)):
            torch.testing.assert_close(route(images), expected)
            torch.testing.assert_close(
                *(
                    torch.autograd.grad(out[:, 0].sum(), images, retain_graph=True)
                    for out in (route(images), expected)
                )
            )
        assert loaded.image_size == read_card(tmp_path)["settings"]["model"]["input_size"] == 8
        files = write_images(tmp_path / "files", {"a": 2}, size=20).glob("a/*")
        assert len(study.classify(tmp_path, files)) == 2

    @pytest.mark.integration
    def test_it_exports_and_replaces_only_an_export(self, tmp_path, resizing):
        path = tmp_path / "model.onnx"
        for _ in range(2):
            assert study.export_onnx(tmp_path, path) < 1e-4
        path.write_text("mine")
        with pytest.raises(InputError, match="did not write"):
            study.export_onnx(tmp_path, path)
        assert path.read_text() == "mine"
