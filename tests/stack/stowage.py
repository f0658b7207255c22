"""The `stowage` command, run as a user runs it."""

import os
import subprocess
import sys
from pathlib import Path

from tests.stack.server import Server

EXECUTABLE = Path(sys.executable).with_name("stowage")
# With these, no client library can find a real cluster or a real AWS account.
ISOLATION = {
    "KUBECONFIG": "/nonexistent/kubeconfig",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
}


def isolate():
    """Takes the user's own cluster, cloud and Stowage settings out of this process's environment."""
    for name in list(os.environ):
        if name.startswith(("STOWAGE_", "AWS_", "KUBERNETES_", "HELM_")) and not name.startswith("STOWAGE_TEST_"):
            del os.environ[name]
    os.environ.update(ISOLATION)


def _environment(extra):
    return os.environ | {name: str(value) for name, value in (extra or {}).items()}


class Stowage(Server):
    """A long-running command. It starts at once, in a scratch folder, and `start` runs it again."""

    def __init__(self, *arguments, env=None):
        super().__init__("stowage", [EXECUTABLE, *arguments])
        self.spawn_options = {"env": _environment(env)}
        self.start()


def run_stowage(*arguments, env=None, input=None, timeout=120):
    command = [EXECUTABLE, *map(str, arguments)]
    return subprocess.run(command, env=_environment(env), input=input, timeout=timeout, capture_output=True, text=True)
