"""Real studies on a local Ray, with Optuna and MLflow."""

import ipaddress
import re
import shutil
import signal
from contextlib import suppress
from types import SimpleNamespace

import optuna
import psutil
import pytest
import torch
from optuna.storages.journal import JournalFileBackend, JournalStorage
from PIL import Image

import study
from study.models.folder import weights_hash
from study.settings.reader import read_space
from tests.faults import assert_undisturbed
from tests.helpers import command, read_json, small_trainer, write_images, write_space
from tests.processes import (
    Launch,
    assert_mirrored,
    descendants,
    epochs_recorded,
    free_port,
    rows,
    train_workers,
)

pytestmark = pytest.mark.integration
SEARCHED = {
    "train.gamma": {"low": 1e-6, "high": 1e-3, "log": True},
    "train.sigma": {"low": 0.005, "high": 0.1, "log": True},
    "train.epsilon": {"low": 0.02, "high": 0.1},
    "search.gpus_per_worker": 0,
}


def listening_addresses(process):
    addresses = set()
    for member in [process, *descendants(process)]:
        with suppress(psutil.NoSuchProcess):
            sockets = member.net_connections("tcp")
            addresses |= {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}
    return {ipaddress.ip_address(address.removeprefix("::ffff:")) for address in addresses}


class TestWholeStudy:
    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, tmp_path_factory):
        cwd = tmp_path_factory.mktemp("whole")
        rates = [
            {"learning_rate": rate, "gamma": 10.0**-n}
            for n, rate in ((3, 1e30), (4, 5e-3), (5, 5e-3))
        ]
        changes = {"train.learning_rate": {"choices": [5e-3, 1e30]}, "search.start": rates}
        changes |= {"search.trials": 5, "search.prune": False, "evaluate.preset": "standard"}
        write_space(cwd, SEARCHED | changes | {"evaluate.ordinary": True})
        folder = cwd / "studies" / "small"
        with Launch("--space", "space.yaml", cwd=cwd) as first:
            first.until(lambda: rows(folder))
            addresses = listening_addresses(first.process)
            first.until(lambda: "Report:" in first.output)
            first.process.send_signal(signal.SIGINT)
            first.ends(130)
        early = shutil.copytree(folder, cwd / "early")
        with Launch("--space", "space.yaml", cwd=cwd) as second:
            second.ends(0)
        output = first.output + second.output
        return SimpleNamespace(
            cwd=cwd, folder=folder, addresses=addresses, early=early, output=output
        )

    def test_a_result_is_there_before_autoattack_confirms_it(self, run):
        early, final = (read_json(each / "summary.json") for each in (run.early, run.folder))
        before, after = early["best"]["evaluation"], final["best"]["evaluation"]
        assert early["unconfirmed"] and "unconfirmed" not in final
        assert before["autoattack"] is None and after["autoattack"] >= after["robust"]
        assert before["robust"] >= after["robust"] and final["ordinary"]
        assert weights_hash(study.load_model(run.early / "best")) == after["weights_sha256"]
        pages = [(each / "report.html").read_text("utf-8") for each in (run.early, run.folder)]
        assert ["not yet confirmed" in page.lower() for page in pages] == [True, False]
        assert run.output.count("Fast attack on trial") == 1
        assert "were busy for" in (run.folder / "study.log").read_text("utf-8")

    def test_the_table_and_the_record_agree(self, run):
        storage = JournalStorage(JournalFileBackend(str(run.folder / "trials.journal")))
        recorded, table = (
            optuna.load_study(study_name="study", storage=storage).trials,
            rows(run.folder),
        )
        assert [row["trial"] for row in table] == list("01234")
        assert [t.params["train.sigma"] for t in recorded] == [float(row["sigma"]) for row in table]
        assert (table[0]["state"], recorded[0].state.name) == ("failed", "FAIL")
        assert "diverged" in table[0]["error"]
        assert table[1]["state"] == table[2]["state"] == "complete"

    def test_the_winner_is_the_best_finalist_with_its_best_epochs_weights(self, run):
        best = read_json(run.folder / "summary.json")["best"]
        finalists = [row for row in rows(run.folder) if row["val_apgd"]]
        row = rows(run.folder)[best["trial"]]
        assert len(finalists) > 1
        assert float(row["val_apgd"]) == max(float(other["val_apgd"]) for other in finalists)
        model, data = study.load_model(run.folder / "best"), small_trainer().data
        for split, accuracy in (
            (data.val, row["val_clean_plain"]),
            (data.test, best["evaluation"]["clean"]),
        ):
            answers = model(torch.tensor(split.pixels) / 255).argmax(1).numpy()
            assert (answers == split.labels).mean() == float(accuracy)
        assert (best["evaluation"]["epsilon"], len(best["evaluation"]["attacks"])) == (0.05, 5)

    def test_mlflow_mirrors_it(self, run):
        assert_mirrored(run.folder, f"sqlite:///{run.cwd}/mlflow.db")

    def test_ray_stays_on_loopback_and_out_of_the_output(self, run):
        assert run.addresses and all(address.is_loopback for address in run.addresses)
        assert not re.search(r"INFO|WARNING|pid=|\.cc:|\wWarning:", run.output)
        assert all(text in run.output for text in ("12.8/255", "AutoAttack accuracy", "mlflow ui"))

    def test_running_it_again_changes_nothing(self, run):
        files = [run.folder / name for name in ("trials.csv", "summary.json", "trials.journal")]
        before = [file.read_bytes() for file in files]
        assert "Device" not in command("run", "--output", run.folder, cwd=run.cwd).stdout
        assert [file.read_bytes() for file in files] == before

    def test_a_change_that_makes_trials_incomparable_is_refused(self, run):
        change = ("--set", "evaluate.epsilon=0.06")
        done = command("run", "--space", "space.yaml", *change, cwd=run.cwd, status=2)
        assert "evaluate.epsilon: was 0.05, is now 0.06" in done.stderr

    def test_it_can_be_moved_and_extended_with_other_workers(self, run, tmp_path):
        folder, before = shutil.copytree(run.folder, tmp_path / "moved"), rows(run.folder)
        more = "search={trials: 7, workers_per_trial: 2, final_epochs: 6}"
        changes = ("--set", more, "--set", "evaluate.preset=apgd")
        done = command(
            "run", "--space", run.cwd / "space.yaml", "--output", folder, *changes, cwd=tmp_path
        )
        assert "1 × 2 workers" in done.stdout and "AutoAttack accuracy" not in done.stdout
        after = rows(folder)
        assert [row | {"val_apgd": ""} for row in after[:5]] == [
            row | {"val_apgd": ""} for row in before
        ]
        assert len({row["sigma"] for row in after}) == 7
        (final,) = after[7:]
        assert (final["epochs"], final["sigma"]) == ("6", after[int(final["repeats"])]["sigma"])
        summary = read_json(folder / "summary.json")
        assert summary["best"]["trial"] == 7
        assert summary["earlier_winners"] == [
            read_json(run.folder / "summary.json")["best"]["trial"]
        ]
        assert_mirrored(folder, f"sqlite:///{tmp_path}/mlflow.db")


@pytest.mark.parametrize(
    ("stop", "status"),
    [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)],
)
def test_a_study_survives_being_stopped(tmp_path, stop, status):
    changes = {"search.trials": 3, "train.epochs": 20, "search.prune": False, "search.finalists": 1}
    space = write_space(
        tmp_path, SEARCHED | changes | {"search.concurrent_trials": psutil.cpu_count()}
    )
    folder, arguments = tmp_path / "study", ("--space", space, "--output", "study")
    dead_server = {"MLFLOW_TRACKING_URI": f"http://me:hunter2@127.0.0.1:{free_port()}"}

    def advance(run, epochs=3):
        start = epochs_recorded(folder)
        run.until(lambda: epochs_recorded(folder) >= start + epochs)

    with Launch(*arguments, cwd=tmp_path, env=dead_server) as run:
        run.until(lambda: "Folder" in run.output)
        assert "in use by process" in command("run", *arguments, cwd=tmp_path, status=2).stderr
        advance(run)
        for worker in train_workers(run.process):
            worker.kill()
        advance(run)
        run.process.send_signal(stop)
        run.ends(status)
    assert "unavailable" in run.output
    command("run", *arguments, cwd=tmp_path)

    assert [(row["state"], row["epochs"]) for row in rows(folder)] == [("complete", "20")] * 3
    assert epochs_recorded(folder) == 60
    assert_mirrored(folder, f"sqlite:///{tmp_path}/mlflow.db")
    threads = int(re.search(r"CPU, (\d+) thread", run.output)[1])  # They set the order of sums.
    assert_undisturbed(folder, read_space(str(space)), threads)
    assert not any(
        b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()
    )


def test_a_collapsed_model_is_not_exported(tmp_path):
    write_images(tmp_path / "images", {"common": 95, "rare": 12})
    for number, path in enumerate((tmp_path / "images").rglob("*.png")):
        image = Image.new("RGB", (8, 8))  # Nothing that can be learnt tells the classes apart.
        image.putpixel(divmod(number % 64, 8), (1, number // 64, 0))
        image.save(path)
    space = write_space(tmp_path)
    done = command(
        "run", "--space", space, "--data", "images", "--output", "out", cwd=tmp_path, status=1
    )
    assert "collapsed" in done.stderr
    assert [row["collapsed"] for row in rows(tmp_path / "out")] == ["True"]
    assert not (tmp_path / "out" / "best").exists()
    assert "cannot win" in (tmp_path / "out" / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("setting", "env", "words"),
    [
        ("search.workers_per_trial=999", {}, "needs 999"),
        ("search.trials=1", {"RAY_ADDRESS": "127.0.0.1:{port}"}, "nothing answers"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(tmp_path, setting, env, words):
    space = write_space(tmp_path, {"data.train_limit": None, "train.batch_size": 1000})
    env = {name: value.format(port=free_port()) for name, value in env.items()}
    assert (
        words
        in command(
            "run", "--space", space, "--set", setting, cwd=tmp_path, env=env, status=2
        ).stderr
    )


def test_an_estimate_writes_nothing(tmp_path):
    space = write_space(tmp_path, SEARCHED | {"search.concurrent_trials": 1})
    done = command("run", "--space", space, "--estimate", cwd=tmp_path)
    assert all(words in done.stdout for words in ("16 trials", "APGD-T", " hours", " GiB"))
    assert list(tmp_path.iterdir()) == [space]
