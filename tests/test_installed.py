"""The package as users get it: built, and installed away from the checkout."""

import filecmp
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT, command, read_csv, write_images


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps"], check=True)


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {str(path.relative_to(folder)) for path in found}


@pytest.mark.integration
def test_a_wheel_and_a_git_url_have_every_file_and_run_a_study(tmp_path):
    clone, site, cwd = tmp_path / "clone", tmp_path / "site", tmp_path / "work"
    for name in ("study", "search_spaces"):
        shutil.copytree(ROOT / name, clone / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    for line in ("init -q", "add .", "-c user.name=test -c user.email=test commit -qm test"):
        subprocess.run(["git", *line.split()], cwd=clone, check=True)
    pip("wheel", clone, "--wheel-dir", tmp_path)
    pip("install", *tmp_path.glob("*.whl"), "--target", site, "--no-compile")
    pip("install", f"git+{clone.as_uri()}", "--target", tmp_path / "git", "--no-compile")
    shutil.rmtree(clone)

    spaces = {f"search_spaces/{name}" for name in files_in(ROOT / "search_spaces")}
    names = files_in(ROOT / "study") | spaces
    assert files_in(site / "study") == files_in(tmp_path / "git/study") == names
    assert set(filecmp.cmpfiles(site / "study", tmp_path / "git/study", names, False)[0]) == names

    write_images(cwd / "photos", {"dark": 40, "pale": 40})
    settings = {
        "model.name": "test_vit",
        "model.pretrained": "false",
        "model.depth": 1,
        "train.learning_rate": 5e-3,
        "train.batch_size": 8,
        "search.trials": 1,
        "evaluate.preset": "fast",
        "evaluate.ordinary": "false",
    }
    overrides = [f"--set={key}={value}" for key, value in settings.items()]
    env = {"PYTHONPATH": str(site)}
    command("run", "--space", "small_photos", "--data", "photos", *overrides, cwd=cwd, env=env)
    command("predict", "studies/small_photos", "photos", "--output", "out.csv", cwd=cwd, env=env)
    assert (cwd / "studies/small_photos/report.html").exists()
    assert len(read_csv(cwd / "out.csv")) == 80
    where = [sys.executable, "-c", "import study; print(study.__file__)"]
    assert subprocess.check_output(where, cwd=cwd, env=env, text=True).startswith(str(site))
