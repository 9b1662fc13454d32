import pytest

from study.errors import redact
from study.results.console import say
from study.results.spreadsheet import write_csv
from tests.helpers import read_csv


def test_a_name_is_never_a_formula(tmp_path):
    write_csv(tmp_path / "t.csv", ["name", "value"], [{"name": '=SUM(1,"2")', "value": -1.5}])
    assert read_csv(tmp_path / "t.csv") == [{"name": '\'=SUM(1,"2")', "value": "-1.5"}]


def test_a_name_is_never_markup(capsys):
    say("[/bold] :cat:")
    assert capsys.readouterr().out == "[/bold] :cat:\n"


@pytest.mark.parametrize(
    "uri",
    ["https://me:hunter2@host/a", "https://me:h@nter2/@host/a", "https://host/a?token=hunter2"],
)
def test_credentials_are_dropped_from_urls(uri):
    assert redact(f"at {uri} now") == "at https://host/a now"
