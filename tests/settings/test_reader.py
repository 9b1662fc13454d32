import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from study.errors import InputError
from study.settings.ranges import Choices, Interval
from study.settings.reader import bundled_spaces, read_space
from study.settings.reference import markdown_table
from study.settings.schema import FIELDS
from tests.helpers import ROOT

MINIMAL = "data: {source: digits}\nmodel: {name: test_vit}\nevaluate: {epsilon: 0.1}\n"


def laughs(form):
    """A few lines that stand for ten billion values."""
    levels = (f"&a{n + 1} " + form.format(", ".join([f"*a{n}"] * 10)) for n in range(10))
    return f"[&a0 {{x: 1}}, {', '.join(levels)}]"


@pytest.fixture
def read(tmp_path):
    def read(text=MINIMAL, *overrides, encoding="utf-8"):
        path = tmp_path / "mine.yaml"
        path.write_bytes(text.encode(encoding))
        return read_space(str(path), overrides)

    return read


def test_three_settings_are_enough(read):
    settings = read().single()
    assert (settings.name, settings.train_epsilon, settings.model.pretrained) == ("mine", 0.1, True)


@pytest.mark.parametrize(
    ("typed", "value"),
    [("1e-4", 1e-4), ("1E-4", 1e-4), ("8/255", 8 / 255), ("4 / 255", 4 / 255), ("'.5'", 0.5)],
)
def test_numbers_are_read_as_people_type_them(read, typed, value):
    assert read(MINIMAL + f"train:\n  epsilon: {typed}\n").base.train.epsilon == value
    assert read(MINIMAL, f"train.epsilon={typed}").base.train.epsilon == value


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_marks_and_windows_line_ends(read, encoding):
    assert read(MINIMAL.replace("\n", "\r\n"), encoding=encoding) == read()


def test_names_are_read_in_any_case(read):
    settings = read(MINIMAL, "train.loss=TRADES", "evaluate.norm=Linf", "data.source=Digits").base
    assert (settings.train.loss, settings.evaluate.norm) == ("trades", "linf")
    assert settings.data.source == "digits"


def test_ranges_are_typed_by_their_setting(read):
    space = read(
        MINIMAL,
        "train.epsilon={low: 0, high: 8/255}",
        "train.epochs={low: 1, high: 4}",
        "train.loss={choices: [AT, trades]}",
        "train.epochs.high=6",
    )
    assert space.ranges == {
        "train.epsilon": Interval(0.0, 8 / 255),
        "train.epochs": Interval(1, 6),
        "train.loss": Choices(("at", "trades")),
    }
    assert not space.ranges["train.epsilon"].whole
    assert space.ranges["train.epochs"].grid(3) == [1, 4, 6]


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("evaluate={norm: l2, curve: [1e30]}", ["evaluate.curve", "too large"]),
        ("evaluate.epsilon=8", ["evaluate.epsilon", "8/255"]),
        ("train.epsilon={low: 0.1, high: 4}", ["train.epsilon", "4/255"]),
        ("train.gama=1", ["train.gama", "train.gamma"]),
        ("gamma=1", ["train.gamma"]),
        ("trian.epochs=1", ["train.epochs"]),
        ("train.gamma={low: 2, high: 1}", ["train.gamma", "low (2)"]),
        ("train.gamma={low: 0, high: 1, log: true}", ["train.gamma", "log"]),
        ("train.gamma={low: 0, hihg: 1}", ["hihg", "high"]),
        ("train.gamma={choices: []}", ["train.gamma", "not a range"]),
        ("train.gamma=.nan", ["train.gamma", "finite"]),
        ("train.gamma=0,5", ["train.gamma", "0,5"]),
        ("train.epochs=true", ["train.epochs", "True"]),
        ("train.epochs=2.5", ["train.epochs", "2.5"]),
        ("train.optimizer=lion", ["train.optimizer", "lion", "adam"]),
        ("train.loss={low: at, high: trades}", ["choices"]),
        ("evaluate.epsilon={low: 0.1, high: 0.2}", ["evaluate.epsilon", "one value"]),
        (
            "model={image_size: 30, patch_size: {choices: [5, 4]}}",
            ["30", "patch_size: 4."],
        ),
        ("data.source=/no/such/folder", ["/no/such/folder"]),
        ("search.start=[{gamma: 1}]", ["gamma is not searched"]),
        ("search={workers_per_trial: 2, gpus_per_worker: 0.5}", ["share a GPU"]),
        ("train.epochs", ["KEY=VALUE"]),
        ("arms=[base, TrH]", ["arms", "must give each name"]),
        ("arms={a: {train: {sigam: 1}}}", ["arms: 'a'", "train.sigma"]),
        ("arms={a: {evaluate: {epsilon: 0.01}}}", ["arms: 'a'", "only train and model"]),
        ("arms={a: {train.swa: {low: 0.9, high: 2}}}", ["arms: 'a'", "train.swa", "2"]),
        ("seeds=[1]", ["seeds", "two or more"]),
        ("seeds=[0, 1, 2]", ["seeds", "own seed: 0"]),
    ],
)
def test_bad_settings_name_the_key_and_the_value(read, override, words):
    with pytest.raises(InputError) as error:
        read(MINIMAL, override)
    assert all(word in str(error.value) for word in words), error.value


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (MINIMAL + "train:\n  gamma: 1\n  gamma: 2\n", "line 6: gamma is given twice"),
        (MINIMAL + "data.source: digits\n", "data.source is given twice"),
        (MINIMAL + "train:\n\tgamma: 1\n", "line 5"),
        (MINIMAL + "seed: !!python/object/apply:os.getpid []\n", "not valid YAML"),
        (MINIMAL + "seed: " + "[" * 5000, "depth"),
        (MINIMAL + "#" * 100_000, "at most 100,000 bytes"),
        ("model: {name: test_vit}\n", "data.source: missing"),
        (MINIMAL + "seeds: " + laughs("[{}]"), "aliases written out"),
        (MINIMAL + "seeds: " + laughs("{{<<: [{}]}}"), "aliases written out"),
        (MINIMAL + "seeds: &cycle [*cycle]", "aliases written out"),
        ("", "expected settings"),
    ],
    ids=lambda value: value[-25:],
)
def test_bad_files_name_the_cause(read, text, words):
    with pytest.raises(InputError, match=words):
        read(text)


def test_a_few_aliases_are_fine(read):
    arms = "arms:\n  a: {train: &t {epochs: 2}}\n  b: {train: {<<: *t, sigma: 0.1}}\n"
    assert read(MINIMAL + arms).arms["b"].base.train.epochs == 2


@pytest.mark.parametrize("name", ["gen #2", "007", "1.10", "a: b", "*new", "[old] set", "yes"])
@pytest.mark.parametrize("key", ["data.extra", "model.weights", "search.storage"])
def test_a_path_is_taken_as_typed(read, key, name):
    for typed in (name, f"'{name}'"):
        assert read(MINIMAL, f"{key}={typed}").base.flat()[key].endswith(f"/{name}")
    assert read(MINIMAL, f"{key}=null").base.flat()[key] is None


def test_a_large_radius_is_fine_for_l2(read):
    assert read(MINIMAL, "evaluate.norm=l2", "evaluate.epsilon=3").base.train_epsilon == 3


def test_credentials_in_a_storage_url_are_refused_unquoted(read):
    with pytest.raises(InputError, match="AWS_") as error:
        read(MINIMAL, "search.storage=s3://key:hunter2@bucket/x")
    assert "hunter2" not in str(error.value)


def test_a_range_is_an_error_for_one_training_run():
    with pytest.raises(InputError, match=r"--set train\.gamma=1e-07"):
        read_space("trh_gamma").single()


@pytest.mark.parametrize("name", bundled_spaces())
def test_resolved_spaces_read_back_the_same(read, name):
    space = read_space(name, ["model.name=test_vit"], data="digits")
    assert read(json.dumps(space.resolved())).resolved() == space.resolved()


_SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("ab1/.-e~ ", max_size=6)
)
_KEYS = st.sampled_from(["low", "high", "log", "choices", "gamma"])


@given(
    st.sampled_from(sorted(FIELDS)),
    st.recursive(
        _SCALARS, lambda inner: st.lists(inner) | st.dictionaries(_KEYS, inner), max_leaves=4
    ),
)
def test_any_value_is_accepted_or_refused_by_name(key, value):
    try:
        space = read_space("trh_gamma", [f"{key}={json.dumps(value)}"])
    except InputError as error:
        assert key.partition(".")[0] in str(error)
    else:
        assert json.dumps(space.resolved(), allow_nan=False)


def test_the_settings_page_is_current():
    assert markdown_table() in (ROOT / "docs" / "settings.md").read_text("utf-8")


def test_epochs_that_are_set_are_the_winners_too():
    def final_epochs(*overrides):
        return read_space("trh_gamma", overrides).base.search.final_epochs

    assert final_epochs("train.batch_size=8") > 3
    assert final_epochs("train.epochs=3") is final_epochs("train={epochs: 3}") is None
    assert final_epochs("search.final_epochs=9", "train.epochs=3") == 9
