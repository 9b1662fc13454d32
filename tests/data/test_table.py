import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from study.data.sampling import stratified_groups
from study.errors import InputError
from tests.helpers import load_splits, write_images

CLASSES = {"cat": 12, "pâle dog": 12}
HEADER = "path,label,group\n"
ROWS = "".join(
    f"images/{name}/{n}.png,{name},{100 * index + n // 2}\n"
    for index, name in enumerate(CLASSES)
    for n in range(12)
)
CLEAN = HEADER + ROWS


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    write_images(folder / "images", CLASSES)

    def read(content, **settings):
        path = folder / "labels.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_splits(path, **settings)

    read.folder = folder
    return read


def outcome(data):
    return data.classes, data.facts()


def test_without_groups_it_is_the_same_as_its_folder(read):
    table = read("".join(line.rpartition(",")[0] + "\n" for line in CLEAN.splitlines()))
    assert outcome(table) == outcome(load_splits(read.folder / "images"))


VARIANTS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": '"' + CLEAN.strip().replace(",", '", "').replace("\n", '"\n"') + '"',
    "letter case": " File Name ,CLASS,Group\n" + ROWS,
    "a title and empty rows": "My images\n\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "an index and a spare column": "".join(f"0,{line},\n" for line in CLEAN.splitlines()),
    "backslashes": CLEAN.replace("images/", ".\\images\\"),
    "another order": HEADER + "".join(reversed(ROWS.splitlines(True))),
    "pasted twice": CLEAN * 2,
    "number spellings": CLEAN.replace("1.png,cat,0\n", "1.png,cat,0.0\n").replace(
        ",3\n", ",003\n", 1
    ),
    "other names": "image_id,labels,group\n" + ROWS,
    "an unknown name for the only other column": "filepaths,kind,group\n" + ROWS,
    "no suffixes": CLEAN.replace(".png", ""),
    "no folder": CLEAN.replace("images/", ""),
    "a column for each class": "filename, cat, pâle dog, group\n"
    + ROWS.replace(",cat,", ", 1, 0, ").replace(",pâle dog,", ", 0, 1, "),
    "decomposed accents": CLEAN.replace(",pâle", ",pa\u0302le", 3),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it_gives_the_same_splits(read, name):
    assert outcome(read(VARIANTS[name])) == outcome(read(CLEAN))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.encode("cp1252"), "Save it as CSV UTF-8"),
        (CLEAN.encode("utf-16"), "Save it as CSV UTF-8"),
        (ROWS, "no header"),
        (HEADER, "no images"),
        (CLEAN.replace(",cat,", ",cat.,", 1), "may be one class"),
        ("path,a,b\nx,0,1\ny,1,0\nz,1,\n", "line 4: the class column 'b' must hold 0 or 1"),
        ("path,a,b\nx.png,cat,big\n", "which column is the label, of: a, b.*data.label_column"),
        ("path,file,label\nx.png,y.png,cat\n", "data.path_column"),
        ("path,a,b\nx.png,0,1\ny.png,1,1\n", "line 3: 2 of the class columns"),
        ("path,label\nx.png,cat\n", "such as x.png, are not in.*data.root"),
        (CLEAN.replace(",cat,", ",Cat,", 1), "'Cat' and 'cat' may be one class"),
        (CLEAN.replace(",cat,", ",,", 1), "line 2: the label is missing"),
        (CLEAN.replace(",cat,", ",cat,big,", 1), "line 2: more cells"),
        (CLEAN.replace("group", "Patient Group"), "exactly group"),
        (CLEAN.replace(",cat,3", ',cat,"3', 1), "double quote above is not closed"),
        (CLEAN.replace(",cat,", ",cat\u200b,", 1), "may be one class"),
        (CLEAN.replace(",cat,", ",cat\0,", 1), "control character"),
        (CLEAN.replace(",cat,", ",NA,", 1), "the label is missing"),
        (CLEAN + "images/cat/0.png,pâle dog,0\n", "lines 2 and 26"),
        (CLEAN + "images/none.png,cat,7\n", "none.png"),
        ("path,label,split\na.png,cat,dev\n", "'dev' must be train, val or test"),
        ("path,label,group,split\na,cat,P1,train\nb,cat,p1,Test\n", "one group is in both"),
        ("path,label,split\nimages/cat/0.png,cat,test\nb,dog,test\n", "train split .* is empty"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_what_is_ambiguous_or_wrong_is_named(read, content, words):
    with pytest.raises(InputError, match=words):
        read(content)


def test_settings_name_the_columns(read):
    content = "photo,kind,patient,label\n" + ROWS.replace("\n", ",x\n")
    named = {"path_column": "photo", "label_column": "Kind", "group_column": "patient"}
    assert outcome(read(content, **named)) == outcome(read(CLEAN))
    with pytest.raises(InputError, match=r"data\.split_column: .* has no column 'fold'"):
        read(content, **named, split_column="fold")


def test_a_split_column_is_known_by_its_values_and_names_beat_numbers(read):
    rows = [row.split(",") for row in ROWS.splitlines()]
    lines = [f"{len(c)},{p},{c},{('train', 'valid', 'test')[int(g) % 3]}\n" for p, c, g in rows]
    content = "class id,filepaths,labels,data set\n" + "".join(lines)
    assert (read(content).classes, read(content).carving) == (list(CLASSES), None)
    assert read(content, layout="literal").carving


def test_a_folder_or_a_suffix_is_not_guessed_among_several(tmp_path):
    for folder in ("scans", "outlines"):
        write_images(tmp_path / folder, {".": 8})
    (table := tmp_path / "labels.csv").write_text(
        "id,label\n" + "".join(f"{number},{number % 2}\n" for number in range(8))
    )
    with pytest.raises(InputError, match=r"outlines, scans\. Name their folder in data\.root"):
        load_splits(table)
    assert len(load_splits(table, root=str(tmp_path / "scans")).train) == 4
    (tmp_path / "scans/3.jpg").touch()
    with pytest.raises(InputError, match=r"3\.jpg or 3\.png"):
        load_splits(table, root=str(tmp_path / "scans"))


def test_given_splits_are_kept_and_a_missing_one_is_carved_by_group(read):
    lines = [f"{row},{'Test' if row[-1] == '0' else 'train'}\n" for row in ROWS.splitlines()]
    data = read("path,label,group,split\n" + "".join(lines))
    assert [name[-5] for name in data.test.names] == list("0101")
    pairs = [
        {(name.split("/")[1], int(name.split("/")[2][:-4]) // 2) for name in split.names}
        for split in (data.train, data.val, data.test)
    ]
    assert sum(map(len, pairs)) == len(set.union(*pairs)) == 12 and all(pairs)


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 15)), min_size=1), st.integers(0, 9)
)
def test_no_group_is_divided(images, seed):
    classes, groups = [name for name, _ in images], np.array([str(group) for _, group in images])
    taken = stratified_groups(classes, list(groups), len(images) // 4, seed, spare=1).astype(int)
    assert not set(groups[taken]) & set(np.delete(groups, taken))
    assert len(taken) < len(images)
