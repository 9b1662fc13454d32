"""The settings under `search`."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from study.settings.declaration import Section, changes_result, may_change
from study.settings.sections.evaluate import Preset
from study.settings.values import (
    AnyCase,
    Count,
    NonNegative,
    Positive,
    Share,
    Text,
    absolute,
)


class SearchSettings(Section):
    trials: Count = may_change(16)
    """The trial budget, for each arm. Raise it to extend a finished study."""
    hours: Positive | None = may_change(None)
    """The search's time over launches; the whole study's with `plan` or `final_epochs: auto`."""
    final_epochs: Annotated[Count | Literal["auto"] | None, AnyCase] = may_change(None, older=None)
    """Train the best settings again for this many epochs. `auto`: as many as fit in `hours`."""
    sampler: Annotated[Literal["tpe", "random", "grid"], AnyCase] = may_change("tpe")
    """`tpe`, `random` or `grid`."""
    grid_points: Annotated[Count, Field(ge=2, le=1000)] = may_change(4)
    """Values that the grid takes from each range, both ends included."""
    start: list[dict[str, Any]] = may_change([])
    """Points to try first, such as `[{gamma: 1e-4, sigma: 0.02}]`. What they omit is sampled."""
    prune: bool = may_change(True)
    """Stop a trial that, once ε has warmed up, is below the median of those with as large an ε."""
    finalists: Count = may_change(3)
    """The most final trials, and the trials that a stronger attack scores to name the winner."""
    finalist_preset: Annotated[Preset, AnyCase] = changes_result("fast", older="apgd")
    """That attack, as in `evaluate.preset`."""
    retraining_preset: Annotated[Preset | None, AnyCase] = may_change("fast", older=None)
    """The attack on the ordinary model, and on each arm's seeds. `null`: `evaluate.preset`."""
    # The ordinary model's best epoch is then its most accurate one, as anyone would pick it.
    min_clean: Share = may_change(0.0, ordinary=1)
    """The clean validation accuracy that the winner must have."""
    workers_per_trial: Count = may_change(1)
    """Data-parallel workers in each trial."""
    threads_per_worker: Count | None = may_change(None)
    """CPU threads for each worker. `null`: 1, or more where no further trial can use the cores."""
    gpus_per_worker: Share | None = may_change(None)
    """1, 0, or a fraction to share a GPU between trials. `null`: 1 if there is a GPU."""
    concurrent_trials: Count | None = may_change(None)
    """The most trials at once, and what an autoscaler is asked for. `null`: as many as fit."""
    storage: Text | None = changes_result(None)
    """A shared folder or `s3://bucket/prefix` for checkpoints. `null`: the study folder."""
    checkpoint_seconds: Positive = may_change(300.0)
    """An epoch that is longer than this is also saved part-way."""
    node_wait_seconds: NonNegative = may_change(30.0)
    """How long to wait on a cluster too small for one trial, while no node is starting."""

    @field_validator("storage")
    @classmethod
    def _resolve(cls, storage: str | None) -> str | None:
        if storage is None or "://" not in storage:
            return storage and absolute(storage)
        if not re.fullmatch(r"s3://[\w.-]+(/[\w./=-]*)?", storage, re.ASCII):
            raise ValueError(
                "must be a folder or s3://bucket/prefix, in letters, digits and . / = _ -. "
                "Credentials and the endpoint belong in the AWS_* environment variables"
            )
        return storage.rstrip("/")

    @field_validator("final_epochs", mode="wrap")
    @classmethod
    def _one_rule(cls, value: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(value)
        except ValidationError:  # It has a finding for each member of the union.
            raise ValueError("must be a whole number from 1 up, auto or null") from None

    @model_validator(mode="after")
    def _auto_has_a_budget(self) -> Self:
        if self.final_epochs == "auto" and not self.hours:
            raise ValueError(
                "search.final_epochs: auto needs search.hours. Set that, or a number of epochs."
            )
        return self

    @model_validator(mode="after")
    def _only_trials_share_a_gpu(self) -> Self:
        if self.workers_per_trial > 1 and 0 < (self.gpus_per_worker or 0) < 1:
            raise ValueError(
                f"search.gpus_per_worker: {self.gpus_per_worker:g} needs "
                "search.workers_per_trial: 1, since one trial's workers cannot share a GPU."
            )
        return self
