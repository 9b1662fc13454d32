"""What a study's trials say: how the winner was chosen, how sure that is, and what to do next."""

from typing import Any

from study.results.advice import Step, command, training_steps, using
from study.results.judgement import beats_constant, effective_images
from study.results.tables import finalist_attack, ranking
from study.results.widening import widenings
from study.results.wording import brief, joined, plural
from study.robust.scores import wilson_interval
from study.settings.ranges import Choices, Range
from study.settings.space import Space, label
from study.store.folder import StudyFolder
from study.store.trials import Trial, contenders, searched

Summary = dict[str, Any]
"""Judged."""

_SAMPLERS = {"tpe": "Optuna's TPE", "random": "random search", "grid": "a grid"}


def selection(study: StudyFolder, winner: Trial) -> str:
    """How the winner was chosen, as a phrase."""
    text = "chosen on validation"
    if floor := study.space.base.search.min_clean:
        text += f" among the trials with at least {floor:.1%} clean accuracy (search.min_clean)"
    if winner.repeats is not None:
        text += f", with the settings of trial {winner.repeats} for {winner.final_epochs} epochs"
    return text


def tuning_sentences(study: StudyFolder, winner: Trial, summary: Summary) -> str:
    """For the methods paragraph."""
    space, search = study.space, study.space.base.search
    trials = study.journal.trials[: sum(summary["trials"].values())]
    if len(trials) == 1:
        return "No other settings were tried."
    ranges = space.variants[winner.arm].ranges
    finals = len(trials) - len(searched(trials))
    text = f"The settings were the best on validation of {plural(len(trials) - finals, 'trial')}"
    text += f" of {plural(len(space.arms), 'method')}" * (len(space.arms) > 1)
    given = sum(_is_a_start(space.variants[trial.arm], trial) for trial in searched(trials))
    if given == len(trials) - finals:
        text += ", whose settings were fixed beforehand"
    elif ranges:
        over = joined(f"{label(key)} ({_range(options)})" for key, options in ranges.items())
        text += f", {given} fixed beforehand and the rest" if given else ","
        text += f" drawn by {_SAMPLERS[search.sampler]} over {over}"
    pruned, floor = summary["trials"].get("pruned"), search.min_clean
    sentences = [
        f"{text}.",
        f"Of these we stopped {pruned} early." * bool(pruned),
        f"We trained {'the best' if finals == 1 else f'the {finals} best'} again, for longer."
        * bool(finals),
        f"Only trials with at least {floor:.1%} clean accuracy could win." * bool(floor),
        "The leaders were ranked again on validation under a stronger attack "
        f"({finalist_attack(space)})." * (winner.rescored is not None),
    ]
    return " ".join(filter(None, sentences))


def _is_a_start(space: Space, trial: Trial) -> bool:
    return bool(trial.point) and trial.point in space.starts()


def conclusion(study: StudyFolder, best: Trial, summary: Summary | None = None) -> str:
    """How far the best trial stands out from those that trained as long."""
    trials, floor = study.journal.trials, study.space.base.search.min_clean
    rivals = [
        trial
        for trial in contenders(trials, floor)
        if trial.number != best.number and len(trial.history) == len(best.history)
    ]
    if not rivals:
        return ""
    count, score = study.provenance["data"]["images"]["val"], best.best.val_robust
    worth = effective_images(summary["best"]["evaluation"], count) if summary else count
    low, high = wilson_interval(score * worth, worth)
    text = (
        f"Trial {best.number} has {score:.1%} robust accuracy on {count:,} validation images, as "
        f"the mean of the classes (95% interval {low:.1%} to {high:.1%})."
    )
    if close := sum(trial.best.val_robust >= low for trial in rivals):
        return (
            f"{text} That interval was reached by {plural(close, 'other trial')} of the same "
            "length, so the choice among them may be chance."
        )
    return f"{text} No other trial of its length reached that interval."


def next_steps(study: StudyFolder, summary: Summary | None, folder: str) -> list[Step]:
    """`folder` is the study's, as the user would type it."""
    resume, trials = ("run", "--output", folder), study.journal.trials
    if summary and summary.get("unconfirmed"):
        reason = "Wait for AutoAttack. If the study was stopped, this goes on with it."
        return [Step("Confirm the result", reason, (command(*resume),))]
    steps = []
    if failed := sum(trial.state == "failed" for trial in trials):
        reason = f"{failed} of the {len(trials)} trials failed. study.log has their tracebacks."
        steps.append(Step("Look at the failures", reason))
    if not summary:
        return [*steps, *_without_a_winner(study, folder), *_widen(study, None, folder)]
    winner, result = trials[summary["best"]["trial"]], summary["best"]["evaluation"]
    flat, model = winner.settings(study.space).flat(), f"{folder}/best"
    changes: dict[str, object] = {}
    if result["autoattack"] is None:
        changes["evaluate.preset"] = "standard"
    if result["images"] == flat["evaluate.limit"]:
        changes["evaluate.limit"] = "null"
    if changes and beats_constant(result):
        reason = "The figure to publish is AutoAttack's, on all the test images."
        steps.append(Step("Score it in full", reason, (command(*resume, sets=changes),)))
    steps += training_steps(flat, winner.history, summary["data"]["images"], folder, model)
    return [*steps, *_widen(study, winner, folder), *using(model, result)]


def _without_a_winner(study: StudyFolder, folder: str) -> list[Step]:
    resume, trials = ("run", "--output", folder), study.journal.trials
    if all(trial.ended for trial in trials) and (usable := contenders(trials)):
        most = max(trial.best.val_clean for trial in usable)
        if most < (floor := study.space.base.search.min_clean):
            reason = f"No trial reached {floor:.1%} clean accuracy. The best had {most:.1%}."
            lower = command(*resume, sets={"search.min_clean": int(100 * most) / 100})
            return [Step("Lower search.min_clean", reason, (lower,))]
    if trials and all(t.ended for t in trials) and not contenders(trials):
        reason = "No trial can win. Start a new study with more epochs, or a smaller ε, σ or γ."
        return [Step("Change the settings", reason)]
    reason = "It has no scored winner yet. If it was stopped, this goes on with it."
    return [Step("Finish the study", reason, (command(*resume),))]


def _widen(study: StudyFolder, winner: Trial | None, folder: str) -> list[Step]:
    base, trials = study.space.base, study.journal.trials
    if not (best := winner or next(iter(contenders(trials, base.search.min_clean)), None)):
        return []
    own = searched(study.journal.of_arm(best.arm))
    leader = best.number if best.repeats is None else best.repeats
    ranked = ranking([t for t in own if t.history and t.state != "failed"], leader)
    if not (found := widenings(study.space.variants[best.arm], ranked)):
        return []
    reason, of_arm = " ".join(each.reason for each in found), base.arms.get(best.arm, {})
    sets: dict[str, object] = {
        f"{key}.{part}": value
        for key, _, part, value in found
        if key.startswith("train.") and key not in of_arm
    }
    if len(sets) < len(found):
        reason += " Change an arm's range in the space's file. A model's needs a new study too."
    if not sets:
        return [Step("Widen a range", reason)]
    sets["search.trials"] = len(own) + max(4, len(ranked) // 2)
    if hours := base.search.hours:
        sets["search.hours"] = f"{2 * max(hours, study.journal.seconds / 3600):.3g}"
    return [Step("Widen a range", reason, (command("run", "--output", folder, sets=sets),))]


def _range(options: Range) -> str:
    if isinstance(options, Choices):
        return " or ".join(map(brief, options.choices))
    return f"{brief(options.low)} to {brief(options.high)}{', log scale' * options.log}"
