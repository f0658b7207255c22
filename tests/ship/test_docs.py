"""The manual and the examples stay in step with the commands."""

import re
import shlex

import pytest

from tests.ship.flags import PAGE, options, updated_page
from tests.ship.running import ROOT
from tests.stack import run_stowage


def test_the_configuration_page_lists_every_flag():
    assert PAGE.read_text() == updated_page(), "run `python -m tests.ship.flags`"


def test_every_flag_has_a_variable():
    assert [
        f"{path} {each.opts[-1]}" for path, each in options() if not (each.envvar or "").startswith("STOWAGE_")
    ] == []


@pytest.mark.parametrize("command", re.findall(r"^stowage (.*)", (ROOT / "examples/README.md").read_text(), re.M))
def test_the_examples_run(command, monkeypatch):
    monkeypatch.chdir(ROOT)
    done = run_stowage(*shlex.split(command), timeout=300)
    assert done.returncode == 0, done.stderr
    assert "general" in done.stdout
