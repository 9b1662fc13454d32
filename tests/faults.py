"""Kills the driver, workers, a node and MLflow at random moments, then audits the study.

The long form: python -m tests.faults --kills 20
"""

import argparse
import random
import signal
import time
from contextlib import suppress

import psutil
import torch

from study.settings.reader import read_space
from study.store.journal import Journal
from study.training.distributed import WorkerGroup
from study.training.inputs import Inputs
from tests.helpers import CPU, write_space
from tests.namespaces import ENVIRONMENT, Cluster
from tests.processes import (
    Launch,
    answers,
    assert_mirrored,
    kill_tree,
    rows,
    train_workers,
    wait_until,
)

VICTIMS = ("driver", "worker", "node", "mlflow")
SPACE = {
    "name": "faults",
    "train.epochs": 12,
    "train.gamma": {"low": 1e-6, "high": 1e-3, "log": True},
    "train.sigma": {"low": 0.005, "high": 0.1, "log": True},
    "search.storage": "s3://studies/faults",
    "search.finalists": 2,
}


def assert_undisturbed(folder, space, threads=1):
    """Every trial has, bit for bit, the curve that it gets when it is trained alone."""
    before, inputs = torch.get_num_threads(), Inputs.gather(space)
    torch.set_num_threads(threads)
    try:
        for trial in Journal(folder / "trials.journal").trials:
            if not trial.history:
                continue
            trainer = inputs.new_trainer(trial.settings(space), WorkerGroup(CPU))
            for epoch in trial.history:
                trainer.advance()
                for name in ("robust_loss", "weight_term", "trh", "val_robust"):
                    assert getattr(epoch, name) == getattr(trainer.history[-1], name), trial
    finally:
        torch.set_num_threads(before)


def inject(cluster, kills, seed=0, longest_pause=30):
    chance, work = random.Random(seed), cluster.private / "faults"
    work.mkdir()
    folder, space = work / "study", write_space(work, SPACE)

    def launch(trials):
        arguments = ("--space", space, "--output", folder, "--set", f"search.trials={trials}")
        return cluster.enter_context(Launch(*arguments, cwd=work, env=ENVIRONMENT))

    victims = [VICTIMS[turn % len(VICTIMS)] for turn in range(kills)]
    chance.shuffle(victims)
    driver, seen = launch(10_000), []
    driver.until(lambda: rows(folder))
    for turn, victim in enumerate(victims, 1):
        time.sleep(chance.uniform(0, longest_pause))
        assert driver.process.poll() is None, driver.output
        seen += rows(folder)
        print(f"Kill {turn}: {victim}, with {len(rows(folder))} trials ended", flush=True)
        if victim == "driver":
            driver.process.kill()
            driver.ends(-signal.SIGKILL)
            driver = launch(10_000)
        elif victim == "worker":
            workers = driver.until(lambda: train_workers(cluster.head, cluster.node))
            with suppress(psutil.NoSuchProcess):
                chance.choice(workers).kill()
        elif victim == "node":
            kill_tree(cluster.node)
            cluster.start_node()
        else:
            kill_tree(cluster.mlflow)
            time.sleep(chance.uniform(0, longest_pause / 4))
            cluster.start_mlflow()

    # The last driver must still be making progress. Then the budget is cut to what has begun.
    ended = len(rows(folder))
    driver.until(lambda: len(rows(folder)) > ended)
    driver.process.terminate()
    driver.ends(128 + signal.SIGTERM)
    begun = len(Journal(folder / "trials.journal").trials)
    wait_until(lambda: answers("127.0.0.1", 5000))
    launch(begun).ends(0)

    final = rows(folder)
    assert [int(row["trial"]) for row in final] == list(range(begun)), "lost, doubled or running"
    assert len({(row["gamma"], row["sigma"]) for row in final}) == begun, "a point was tried twice"
    assert {row["state"] for row in final} <= {"complete", "pruned"}, "a kill failed a trial"
    assert all(final[int(row["trial"])] | {"val_apgd": ""} == row for row in seen), "a row changed"
    assert_mirrored(folder, ENVIRONMENT["MLFLOW_TRACKING_URI"])
    assert_undisturbed(folder, read_space(str(space)))
    cluster.assert_nothing_is_left()
    return begun


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with Cluster() as cluster:
        cluster.start_all()
        trials = inject(cluster, arguments.kills, arguments.seed)
    print(f"{arguments.kills} kills, {trials} trials: none lost, doubled, changed or left running.")
