"""Stowage installed outside the checkout. Its dependencies are borrowed from this environment, to save downloads."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.ship.running import ROOT

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]
HEAVY = {"alembic", "boto3", "faust", "kafka", "kubernetes", "numba", "numpy", "psycopg", "rich", "sqlalchemy"}


def run(*command, cwd, **variables):
    done = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Only what .dockerignore lets into the image's build."""
    folder = tmp_path_factory.mktemp("source")
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("!") and (path := ROOT / line[1:]).is_dir():
            shutil.copytree(path, folder / line[1:], ignore=shutil.ignore_patterns("__pycache__"))
        elif line.startswith("!"):
            shutil.copy(path, folder)
    return folder


@pytest.fixture(scope="module")
def installed(source, tmp_path_factory):
    """A virtual environment with the wheel, prepared as the image is."""
    folder = tmp_path_factory.mktemp("installed")
    run(*PIP, "wheel", *OFFLINE, source, cwd=folder)
    venv.create(folder, symlinks=True)
    run(*PIP, "--python", folder / "bin/python", "install", *OFFLINE, *folder.glob("*.whl"), cwd=folder)
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder


def test_the_image_runs_the_demo_and_a_plan_without_compiling(installed, source, tmp_path):
    assert "NUMBA_CPU_NAME=generic" in (source / "infra/image/Dockerfile").read_text()
    image = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    run("sh", source / "infra/image/prepare.sh", installed, cwd=tmp_path, **image)
    entrypoint, example = installed / "bin/entrypoint", ROOT / "examples"

    demo = run(entrypoint, "demo", cwd=tmp_path, NUMBA_DEBUG_CACHE="1", **image)
    assert f"data loaded from '{tmp_path}" in demo.stdout
    assert "data saved" not in demo.stdout
    files = (example / "cluster.yaml", "--catalog", example / "catalog.csv")
    cost = json.loads(run(entrypoint, "plan", *files, "-o", "json", cwd=tmp_path, **image).stdout)["costPerHour"]
    assert cost["after"] < cost["before"]


def test_the_wheel_has_the_migrations(installed, tmp_path):
    run(installed / "bin/kubectl-stowage", "migrate", cwd=tmp_path)
    query = ("sql", "SELECT count(*) AS decisions FROM decision_history", "-o", "json")
    assert json.loads(run(installed / "bin/stowage", *query, cwd=tmp_path).stdout) == [{"decisions": 0}]


def test_a_git_url_installs_the_same_files_as_the_wheel(installed, source, tmp_path):
    def files(package):
        return {path.relative_to(package) for path in package.rglob("*") if "__pycache__" not in path.parts}

    repository = shutil.copytree(source, tmp_path / "repository")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-verify", "--message=Source"]):
        run("git", *command, cwd=repository)
    run(*PIP, "install", *OFFLINE, "--target", tmp_path / "target", f"git+file://{repository}", cwd=tmp_path)
    assert files(tmp_path / "target/pipeline") == files(next(installed.glob("lib/*/site-packages/pipeline")))


@pytest.mark.parametrize("command", [[], ["plan"], ["run"]])
def test_help_imports_nothing_heavy(installed, tmp_path, command):
    imports = run(installed / "bin/stowage", *command, "--help", cwd=tmp_path, PYTHONPROFILEIMPORTTIME="1").stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "click" in modules
    assert not modules & HEAVY
