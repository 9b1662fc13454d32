"""Shows Tune's trials in TensorBoard, with a run for each that a relaunch goes on with."""

import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray.tune import Callback
from ray.tune.experiment import Trial

from study.environment import environment
from study.errors import cause
from study.files import file_name
from study.settings.schema import flatten

with environment({"CRC32C_SW_MODE": "auto"}):  # Its import would set this for good.
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.summary import hparams, scalar


class TensorBoard(Callback):
    """Tune's own logger writes to Ray's temporary folder, under a new name in every launch."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.writers: dict[str, EventsWriter] = {}

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        if "history" not in result:
            return
        metrics = result["history"][-1].metrics()
        summaries = [scalar(name, value) for name, value in metrics.items()]
        if result["done"]:
            settings = flatten(trial.config["settings"]).items()
            shown = {k: v for k, v in settings if k.startswith("train.") and v is not None}
            summaries += hparams(shown, metrics)
        try:
            writer = self._writer(file_name(trial.config["name"]))
            for summary in summaries:
                event = Event(summary=summary, step=result["epoch"], wall_time=time.time())
                writer.write_event(event)
            writer.flush()
        except OSError as error:  # It is only a view of the journal.
            logging.getLogger(__name__).warning("Not written to TensorBoard: %s", cause(error))

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        if writer := self.writers.pop(file_name(trial.config["name"]), None):
            with suppress(OSError):
                writer.close()

    def _writer(self, run: str) -> EventsWriter:
        if run not in self.writers:
            (self.folder / run).mkdir(parents=True, exist_ok=True)
            self.writers[run] = EventsWriter(str(self.folder / run / "events"))
        return self.writers[run]
