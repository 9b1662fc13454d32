import pytest

from study.errors import redact
from study.results import console
from study.results.console import say
from study.results.spreadsheet import write_csv
from tests.helpers import read_csv


def test_a_name_is_never_a_formula(tmp_path):
    write_csv(tmp_path / "t.csv", ["name", "value"], [{"name": '=SUM(1,"2")', "value": -1.5}])
    assert read_csv(tmp_path / "t.csv") == [{"name": '\'=SUM(1,"2")', "value": "-1.5"}]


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


@pytest.mark.parametrize(
    "uri",
    ["https://me:hunter2@host/a", "https://me:h@nter2/@host/a", "https://host/a?token=hunter2"],
)
def test_credentials_are_dropped_from_urls(uri):
    assert redact(f"at {uri} now") == "at https://host/a now"
