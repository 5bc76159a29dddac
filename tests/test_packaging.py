"""The demo runs outside the checkout, from a wheel and from a git URL. Building needs a package index."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import ROOT

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy, so that a build leaves nothing in the checkout."""
    copy = tmp_path / "source"
    shutil.copytree(ROOT / "streamfold", copy / "streamfold", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    return copy


def assert_the_demo_runs(requirement, tmp_path):
    target = tmp_path / "installed"
    run(*PIP, "install", "--no-compile", "--target", target, requirement)
    installed = {path.name.partition("-")[0] for path in target.glob("*.dist-info")}
    brought_by_requests = {"certifi", "charset_normalizer", "idna"}
    assert installed - brought_by_requests == {"streamfold", "requests", "urllib3", "tenacity", "attrs"}
    # With -S the test environment's own packages are out of sight.
    environment = {**os.environ, "PYTHONPATH": str(target)}
    out = run(sys.executable, "-S", target / "bin" / "streamfold", "demo", cwd=tmp_path, env=environment)
    assert "after 3 requests" in out


def test_from_a_git_url_and_from_its_wheel(source, tmp_path, soak):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run(*git, *command)
    url = f"git+{source.as_uri()}"
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, url)
    (wheel,) = tmp_path.glob("*.whl")
    assert "streamfold/py.typed" in zipfile.ZipFile(wheel).namelist()
    assert_the_demo_runs(wheel, tmp_path / "from-wheel")
    if soak:  # pip then takes the same two steps by itself
        assert_the_demo_runs(url, tmp_path / "from-url")
