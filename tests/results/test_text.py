import io

import pytest
from rich.console import Console

from study.errors import redact
from study.results import console
from study.results.console import say
from study.results.plan import show_plan
from study.results.spreadsheet import write_csv
from study.training.inputs import Inputs
from tests.helpers import read_csv, small_space


def test_a_name_is_never_a_formula(tmp_path):
    write_csv(tmp_path / "t.csv", ["name", "value"], [{"name": '=SUM(1,"2")', "value": -1.5}])
    assert read_csv(tmp_path / "t.csv") == [{"name": '\'=SUM(1,"2")', "value": "-1.5"}]


def test_a_name_never_starts_a_row(tmp_path):
    write_csv(tmp_path / "t.csv", ["name"], [{"name": "a\r=1+1"}])
    assert (tmp_path / "t.csv").read_bytes() == b"name\na\\r=1+1\n"


def test_a_name_is_never_markup(capsys):
    say("[/bold] :cat:")
    assert capsys.readouterr().out == "[/bold] :cat:\n"


def test_what_is_said_is_logged(caplog):
    with caplog.at_level("INFO", "study"):
        say("100% of %s")
    assert caplog.messages == ["100% of %s"]


def test_the_time_left_follows_the_pace_since_the_first_advance(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(console.console, "get_time", lambda: now[0])
    monkeypatch.setattr(console, "SECONDS_BETWEEN_LOG_LINES", -1)
    with console.progress_bar("Resumed") as update:
        for now[0], share in ((50, 0.5), (650, 0.625), (1250, 0.75)):
            update(share, "at work")
    assert capsys.readouterr().out.endswith("75%, at work, 20.0 min left\n")


def test_bars_may_close_in_any_order(monkeypatch):
    terminal = Console(file=io.StringIO(), force_terminal=True)
    monkeypatch.setattr(console, "console", terminal)
    first, second = console.progress_bar("First"), console.progress_bar("Second")
    first.__enter__()
    with second as update:
        first.__exit__(None, None, None)
        update(0.5, "still at work")
        console._BARS._shown.refresh()
    assert "still at work" in terminal.file.getvalue()
    assert terminal.file.getvalue().count("\x1b[?25h") == 1  # The cursor is back.


def test_the_plan_counts_each_class_and_what_a_limit_leaves_out(capsys):
    show_plan(space := small_space(), Inputs.gather(space))
    text = capsys.readouterr().out
    assert "20 of 270 test" in text and "0 (63 / 5 / 2)" in text


@pytest.mark.parametrize(
    "uri",
    ["https://me:hunter2@host/a", "https://me:h@nter2/@host/a", "https://host/a?token=hunter2"],
)
def test_credentials_are_dropped_from_urls(uri):
    assert redact(f"at {uri} now") == "at https://host/a now"
