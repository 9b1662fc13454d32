"""The report's plots. Each is an SVG image in a data URL, so no text in it can run."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import wraps
from itertools import cycle
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import (
    LogLocator,
    MaxNLocator,
    NullFormatter,
    PercentFormatter,
    StrMethodFormatter,
)

from study.results.wording import brief
from study.settings.ranges import Interval
from study.settings.space import Space, label
from study.store.trials import Trial, front
from study.training.epochs import Epoch

BLUE, ORANGE, GREY, GREEN, PURPLE = "#2563a8", "#d9730d", "#a3abb5", "#2f8a5b", "#8e44ad"
_COLOURS = (BLUE, ORANGE, GREEN, PURPLE, "#b3261e", "#1c2430")
MOST_CURVES = 40
_STYLE: Any = {
    "svg.fonttype": "none",  # The browser has fonts for every script.
    "svg.hashsalt": "study",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Svg:
    content: bytes

    def __str__(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.content).decode()}"


def _plot(draw: Callable[..., None]) -> Callable[..., Svg]:
    """Turns a function that draws on axes into one that returns the image."""

    @wraps(draw)
    def image(*arguments: Any) -> Svg:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
            figure, content = Figure((4.1, 3.0), layout="constrained"), io.BytesIO()
            draw(figure.subplots(), *arguments)
            figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
        return Svg(content.getvalue())

    return image


def _as_percent(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1))


def _legend(axes: Axes, *entries: Any, columns: int = 3) -> None:
    axes.legend(
        *entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns, columnspacing=1
    )


def _scatter(axes: Axes, trials: list[Trial], best: Trial, x: Callable[[Trial], Any]) -> None:
    size = 26 if len(trials) < 100 else 9
    colours = {"pruned": GREY, "running": GREEN, "complete": BLUE, "final": PURPLE}
    for state, colour in colours.items():
        if chosen := [t for t in trials if state == (t.state if t.repeats is None else "final")]:
            robust = [trial.best.val_robust for trial in chosen]
            axes.scatter(list(map(x, chosen)), robust, size, colour, label=state, linewidths=0)
    if best in trials:
        axes.scatter([x(best)], [best.best.val_robust], 150, ORANGE, marker="*", label="best")
    axes.set_ylabel("robust accuracy on validation")
    _as_percent(axes.yaxis)


@_plot
def against_setting(axes: Axes, key: str, space: Space, trials: list[Trial], best: Trial) -> None:
    trials = [trial for trial in trials if key in trial.point]
    ranges = [variant.ranges[key] for variant in space.variants.values() if key in variant.ranges]
    if all(isinstance(options, Interval) for options in ranges):
        if all(getattr(options, "log", False) for options in ranges):
            axes.set_xscale("log")
            ends = [end for options in ranges for end in options.extremes]
            if max(ends) < 100 * min(ends):  # There may be no power of ten between them.
                axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axes.xaxis.set_minor_formatter(NullFormatter())
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5))
        for end in {end for options in ranges for end in options.extremes}:
            axes.axvline(end, color=GREY, linestyle=":")
        _scatter(axes, trials, best, lambda trial: trial.point[key])
    else:
        values = [value for options in ranges for value in options.extremes]
        names = list(dict.fromkeys(map(brief, values + [t.point[key] for t in trials])))
        _scatter(axes, trials, best, lambda trial: names.index(brief(trial.point[key])))
        slant: Any = {"rotation": 20, "ha": "right"} if sum(map(len, names)) > 40 else {}
        axes.set_xticks(range(len(names)), [name[:28] for name in names], **slant)
        axes.set_xlim(-0.5, len(names) - 0.5)
    axes.set_xlabel(label(key))
    _legend(axes)


@_plot
def importance(axes: Axes, shares: dict[str, float]) -> None:
    axes.barh(list(shares), list(shares.values()), 0.6, color=BLUE)
    axes.invert_yaxis()
    axes.set_xlabel("importance for robust accuracy")
    _as_percent(axes.xaxis)


@_plot
def clean_against_robust(axes: Axes, trials: list[Trial], best: Trial) -> None:
    unbeaten = [(trial.best.val_clean, trial.best.val_robust) for trial in front(trials)]
    if len(unbeaten) > 1:
        axes.plot(*zip(*unbeaten, strict=True), color=ORANGE, linewidth=1, label="Pareto front")
    _scatter(axes, trials, best, lambda trial: trial.best.val_clean)
    axes.set_xlabel("clean accuracy on validation")
    _as_percent(axes.xaxis)
    _legend(axes)


def _curve(axes: Axes, history: Iterable[Epoch], metric: str, **style: Any) -> None:
    points = [(epoch.epoch, epoch.metrics().get(metric)) for epoch in history]
    if known := [point for point in points if point[1] is not None]:
        style = {"marker": "o" if len(known) < 30 else None, "markersize": 3} | style
        axes.plot(*zip(*known, strict=True), **style)
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))


@_plot
def all_curves(axes: Axes, ranked: list[Trial], best: Trial) -> None:
    others = [trial for trial in ranked if trial is not best]
    shown = others[:: max(1, math.ceil(len(others) / MOST_CURVES))]
    name = "other trials" if len(shown) == len(others) else f"{len(shown)} of the other trials"
    for trial in shown:
        style = {"label": name if trial is shown[0] else None, "markersize": 2}
        _curve(axes, trial.history, "val_robust", color=GREY, linewidth=0.8, **style)
    _curve(axes, best.history, "val_robust", color=ORANGE, label=f"trial {best.number}")
    axes.set_ylabel("robust accuracy on validation")
    _as_percent(axes.yaxis)
    _legend(axes)


@_plot
def accuracies(axes: Axes, trial: Trial, name: str) -> None:
    _curve(axes, trial.history, "val_clean", color=BLUE, label="clean")
    _curve(axes, trial.history, "val_robust", color=ORANGE, label="robust")
    _curve(axes, trial.history, "train_robust", color=GREEN, label="robust, in training")
    axes.set_ylabel(f"accuracy of {name}")
    _as_percent(axes.yaxis)
    _legend(axes)


@_plot
def bound_terms(axes: Axes, trial: Trial, name: str) -> None:
    _curve(axes, trial.history, "robust_loss", color=BLUE, label="robust loss")
    _curve(axes, trial.history, "weight_term", color=GREEN, label="γ‖θ‖²")
    _curve(axes, trial.history, "trh_term", color=ORANGE, label="(σ²/2)·TrH")
    axes.set_ylabel(f"terms of {name}")
    _legend(axes)


@_plot
def robustness_curves(axes: Axes, evaluations: Mapping[str, dict[str, Any]]) -> None:
    """A line for each model, by name. They were scored on the same images."""
    lines = []
    for result, colour, marker in zip(evaluations.values(), cycle(_COLOURS), cycle("os^Dv")):
        points = [(0, result["clean"]), *((p["epsilon"], p["robust"]) for p in result["curve"])]
        lines += axes.plot(*zip(*sorted(points), strict=True), ":", color=colour, marker=marker)
    lines.append(axes.axhline(result["constant"], color=GREY))
    axes.set(xlabel="ε", ylabel="robust accuracy on test", ylim=(-0.03, 1.03))
    _as_percent(axes.yaxis)
    # Paths differ at their ends.
    names = [name if len(name) <= 40 else f"…{name[-39:]}" for name in evaluations]
    columns = 2 if max(map(len, names)) <= 16 else 1
    axes.figure.set_figheight(2.8 + 0.2 * math.ceil(len(lines) / columns))  # type: ignore[union-attr]
    _legend(axes, lines, [*names, "constant answer"], columns=columns)
