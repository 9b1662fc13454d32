"""Stored studies under later launches, and under later releases."""

import json
import shutil

import pytest

import study
from study.command import study_launch
from study.errors import InputError, StudyError
from study.pipeline.retraining import checkpoint_key
from study.results.report.page import write_report
from study.settings import reader
from study.settings.declaration import UNSET
from study.settings.reader import read_space
from study.settings.schema import DECLARED, flatten
from study.settings.stored import as_they_ran
from study.settings.validation import validate
from study.store.folder import read_study
from study.store.opening import open_study
from study.training.inputs import Inputs
from tests.helpers import FORMAT_1, ROOT, curve, read_json, write_space
from tests.stored.write_format_1 import GAMMA, write_scans


def reopen(folder, space=None, *overrides, data=None):
    launch = study_launch(space, overrides, data, folder)
    inputs = Inputs.gather(launch.space)
    return open_study(folder, launch.space, inputs, launch.written, launch.bundled)


def begin(folder, epochs=1):
    trial = folder.journal.begin({}, {}, 0)
    folder.checkpoints.save(trial.number, {}, trial.settings(folder.space))
    folder.journal.add_epochs(trial.number, curve([0.5] * epochs))
    return folder


@pytest.fixture
def finished(tmp_path):
    return shutil.copytree(FORMAT_1 / "finished", tmp_path / "finished")


def edit(path, change):
    content = read_json(path)
    change(content)
    path.write_text(json.dumps(content))


def test_a_setting_added_since_format_1_says_what_older_studies_had():
    stored = flatten(read_json(FORMAT_1 / "finished/study.json")["space"])
    assert stored.keys() <= DECLARED.keys()
    for key in DECLARED.keys() - stored.keys():
        assert DECLARED[key].effect != "result" or DECLARED[key].older is not UNSET, key


def test_a_default_that_changed_since_format_1_says_what_it_was():
    stored = flatten(read_json(FORMAT_1 / "finished/study.json")["space"])
    today = read_space(str(FORMAT_1 / "space.yaml"), [GAMMA]).flat()
    for key, value in stored.items():
        if DECLARED[key].effect == "none" and today[key] != value:
            assert DECLARED[key].older == value, key


@pytest.mark.parametrize("arguments", [(), (FORMAT_1 / "space.yaml", GAMMA)])
def test_a_study_of_format_1_opens_whole(finished, arguments):
    trials = study.load_trials(finished)
    assert trials.state.tolist() == ["complete"] * 2
    for _ in range(2):  # The second time, it has today's format.
        folder = reopen(finished, *arguments)
        assert folder.space.base.search.finalist_preset == "apgd"
        assert [trial.number for trial in folder.finalists()] == [0, 1]
    assert study.load_trials(finished).equals(trials)
    assert "50.0%" in write_report(folder).read_text("utf-8")
    winner = folder.journal.trials[0]
    assert folder.checkpoints.load_finished(0, winner.settings(folder.space))["best_weights"]


def test_a_study_of_format_1_keeps_its_images_under_todays_reading_rules(tmp_path):
    stopped = shutil.copytree(FORMAT_1 / "stopped", tmp_path / "stopped")
    folder = reopen(stopped, data=str(write_scans(tmp_path / "scans")))
    assert [trial.state for trial in folder.journal.trials] == ["complete", "running"]


def test_a_retraining_of_format_1_finds_its_checkpoint():
    card = read_json(FORMAT_1 / "finished/ordinary/model.json")
    study_id = read_json(FORMAT_1 / "finished/study.json")["id"]
    settings = validate(as_they_ran(card["settings"]))
    assert checkpoint_key(study_id, settings, "the ordinary model") == card["retraining"]


@pytest.mark.parametrize("is_format_1", [True, False])
def test_a_changed_default_leaves_a_study_as_it_ran(finished, is_format_1):
    if not is_format_1:
        reopen(finished, FORMAT_1 / "space.yaml", GAMMA)
    edit(finished / "study.json", lambda m: m["space"]["train"].update(momentum=0.7))
    assert reopen(finished, FORMAT_1 / "space.yaml", GAMMA).space.base.train.momentum == 0.7
    with pytest.raises(InputError, match=r"momentum: was 0\.7, is now 0\.9"):
        reopen(finished, FORMAT_1 / "space.yaml", GAMMA, "train.momentum=0.9")


def test_a_setting_that_was_given_and_is_now_left_out_is_a_change(tmp_path):
    space = write_space(tmp_path)
    begin(reopen(tmp_path / "out", space, "train.mixup=0.3"))
    assert reopen(tmp_path / "out", None, "search.trials=9").space.base.train.mixup == 0.3
    with pytest.raises(InputError, match=r"mixup: was 0\.3, is now 0"):
        reopen(tmp_path / "out", space)


def test_a_later_bundled_space_leaves_a_study_as_it_ran(tmp_path, monkeypatch, capsys):
    (tmp_path / "search_spaces").mkdir()
    path, out = write_space(tmp_path / "search_spaces"), tmp_path / "out"
    monkeypatch.setattr(reader, "bundled_spaces", lambda: {"space": path})
    begin(reopen(out, "space"))
    with pytest.raises(InputError, match="epochs: was 3, is now 4"):
        reopen(out, "space", "train.epochs=4")

    write_space(path.parent, {"train.epochs": 9, "train.swa": 0.9, "search.trials": 99})
    for name in ("space", path):
        base = reopen(out, name, "search.finalists=5").space.base
        assert (base.train.epochs, base.train.swa) == (3, 0)
        assert (base.search.trials, base.search.finalists) == (16, 5)
        assert "goes on with its own settings" in capsys.readouterr().err
    with pytest.raises(InputError, match="epochs: was 3, is now 4"):
        reopen(out, "space", "train.epochs=4")


@pytest.mark.parametrize("is_format_1", [True, False])
def test_a_bundled_spaces_budget_changes_only_by_the_users_edit(tmp_path, monkeypatch, is_format_1):
    (tmp_path / "search_spaces").mkdir()
    path, out = write_space(tmp_path / "search_spaces"), tmp_path / "out"
    other = path.with_name("other.yaml")
    other.write_text(
        path.read_text().replace('"small"', '"other"').replace('"epochs": 3', '"epochs": 4')
    )
    monkeypatch.setattr(reader, "bundled_spaces", lambda: {"space": path, "other": other})
    begin(reopen(out, "space"))
    if is_format_1:
        edit(out / "study.json", lambda m: [m.pop(key) for key in ("written", "bundled")])
    with pytest.raises(InputError, match="epochs: was 3, is now 4"):
        reopen(out, "other")
    write_space(path.parent, {"search.trials": 99})
    assert reopen(out, "space").space.base.search.trials == 16
    assert reopen(out, path).space.base.search.trials == (16 if is_format_1 else 99)


def test_a_users_loss_is_compared_by_its_code(tmp_path):
    code, loss = (ROOT / "docs/examples/own_loss.py").read_text(), tmp_path / "loss.py"
    space = write_space(tmp_path, {"imports": [str(loss)], "train.loss": "half_clean"})
    loss.write_text(code)
    begin(reopen(tmp_path / "out", space))
    loss.write_text(code + "# A comment.\n")
    assert reopen(tmp_path / "out").journal.trials
    loss.write_text(code.replace("loss / 2", "loss / 3"))
    with pytest.raises(InputError, match="hash of their code"):
        reopen(tmp_path / "out")


def test_arms_go_on_with_their_own_settings(tmp_path):
    arms = {"arms": {"base": {}, "b": {"train": {"sigma": {"low": 0.01, "high": 0.1}}}}}
    space = write_space(tmp_path, arms)
    first = reopen(tmp_path / "out", space)
    first.journal.begin({}, {}, 0, "base")
    first.journal.add_epochs(0, curve([0.5]))
    for again in (reopen(tmp_path / "out"), reopen(tmp_path / "out", space)):
        assert again.id == first.id and again.space.resolved() == first.space.resolved()


def test_a_mistyped_setting_does_not_cost_the_first_epochs_checkpoint(tmp_path):
    space = write_space(tmp_path)
    folder = begin(reopen(tmp_path / "out", space), epochs=0)
    with pytest.raises(InputError, match="batch_size"):
        reopen(tmp_path / "out", space, "train.batch_size=3")
    assert folder.checkpoints.trials() == {0}


def test_checkpoints_are_not_adopted_after_the_journal_is_lost(finished):
    (finished / "trials.journal").write_bytes(b"")
    with pytest.raises(InputError, match="has lost trials: it lacks 0, 1"):
        reopen(finished)
    assert read_study(finished).checkpoints.trials() == {0, 1}


def test_a_checkpoint_of_other_settings_is_refused(tmp_path):
    folder = begin(reopen(tmp_path / "out", write_space(tmp_path)))
    assert folder.checkpoints.load(0, folder.space.at({"train.micro_batch": 2})) == {}
    with pytest.raises(StudyError, match=r"train\.sigma: was 0\.0, is now 0\.1"):
        folder.checkpoints.load(0, folder.space.at({"train.sigma": 0.1}))


def test_copies_of_a_study_do_not_share_checkpoints_but_a_moved_one_keeps_its_own(tmp_path):
    space = write_space(tmp_path, {"search.storage": str(tmp_path / "storage")})
    original = begin(reopen(tmp_path / "one", space))
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    begin(original)
    copy = reopen(tmp_path / "two")
    assert copy.checkpoints.trials() == {0}
    copy.checkpoints.keep_only(())
    moved = reopen((tmp_path / "one").rename(tmp_path / "three"))
    assert (moved.checkpoints, moved.checkpoints.trials()) == (original.checkpoints, {0, 1})


def test_the_exported_winner_stays_a_finalist_without_its_checkpoint(finished):
    next(finished.glob("checkpoints/*/trial-0.pt")).unlink()
    assert [trial.number for trial in read_study(finished).finalists()] == [0, 1]


@pytest.mark.parametrize("name", ["trials.csv", "summary.json", "best/model.safetensors"])
def test_a_new_study_replaces_none_of_the_users_files(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=name.partition("/")[0]):
        reopen(tmp_path, write_space(tmp_path))
    assert (tmp_path / name).read_text() == "mine" and not (tmp_path / "study.json").exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda m: m.pop("space"),
        lambda m: m.update(space={"train": 3}),
        lambda m: m["space"].pop("model"),
        lambda m: m.update(provenance={}),
        lambda m: m.update(format=99),
    ],
)
def test_a_damaged_manifest_is_named(finished, damage):
    edit(finished / "study.json", damage)
    for opening in (read_study, reopen):
        with pytest.raises(InputError, match=r"study\.json|format 99"):
            opening(finished)


def test_a_journal_that_is_not_the_studys_whole_one_is_named(finished):
    lines = (journal := finished / "trials.journal").read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join(line for line in lines if b'{"epoch ' not in line))
    with pytest.raises(InputError, match="no epochs"):
        read_study(finished)
    shutil.copy(FORMAT_1 / "stopped/trials.journal", journal)
    with pytest.raises(InputError, match="another study's"):
        read_study(finished)
