"""`stowage`, but it is killed with SIGKILL the first time that it reaches each step."""

import os
import signal
import sys
from pathlib import Path

from pipeline.cli.main import main
from pipeline.watcher.client import KubeClient

STEPS = "after-taint", "before-launch", "after-launch", "before-evict", "after-evict", "before-delete", "after-delete"


def action_of(method, path, body):
    if path.startswith("/api/v1/nodes"):
        is_taint = "stowage.sh/disrupted" in str(body)
        return {"POST": "launch", "DELETE": "delete", "PATCH": "taint" if is_taint else ""}.get(method, "")
    return "evict" if path.endswith("/eviction") else ""


def die_once_at(step):
    if step in STEPS and not (note := Path(os.environ["DEATHS"], step)).exists():
        note.touch()
        os.kill(os.getpid(), signal.SIGKILL)


def mortal(call):
    def call_and_die(client, method, path, body=None, query=None):
        die_once_at(f"before-{action_of(method, path, body)}")
        answer = call(client, method, path, body, query)
        die_once_at(f"after-{action_of(method, path, body)}")
        return answer

    return call_and_die


if __name__ == "__main__":
    KubeClient.call = mortal(KubeClient.call)
    main(sys.argv[1:])
