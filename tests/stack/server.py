"""A server process that can be stopped, killed and started again on the same data and port."""

import atexit
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

LOOPBACK = "127.0.0.1"
_ports_given = set()


def wait_until(check, what="", timeout=60.0, interval=0.05):
    """The first truthy value that `check` returns."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout:g} s for {what or check}")
        time.sleep(interval)
    return value


class Repeating:
    """As a context manager, it calls `step` on a thread of its own every `interval` seconds."""

    interval = 0.2

    def step(self):
        raise NotImplementedError

    def __enter__(self):
        def run():
            while not self._stopped.wait(self.interval):
                self.step()

        self._stopped, self._thread = threading.Event(), threading.Thread(target=run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()


def free_port():
    """A port below the ephemeral range, so that no outgoing connection takes it while its server is down."""
    while True:
        port = 12000 + secrets.randbelow(20000)
        if port in _ports_given:
            continue
        with socket.socket() as probe:
            try:
                probe.bind((LOOPBACK, port))
            except OSError:
                continue
        _ports_given.add(port)
        return port


def scratch_folder(name):
    folder = Path(tempfile.mkdtemp(prefix=f"stowage-{name}-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


class Server:
    """As a context manager it starts on entry; on exit it is killed and its data removed."""

    stop_signal = signal.SIGTERM

    def __init__(self, name, command=(), ready=None):
        self.name = name
        self.folder = scratch_folder(name)
        self.command = command
        self.spawn_options = {}
        self.process = None
        self._ready = ready
        atexit.register(self.close)

    def ready(self):
        return self._ready is None or self._ready()

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def start(self):
        if self.running:
            return self
        with (self.folder / "log").open("ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                [str(word) for word in self.command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                process_group=0,
                **self.spawn_options,
            )
        wait_until(lambda: self.ready() or self._require_alive(), f"{self.name} to start", timeout=240)
        return self

    def stop(self, timeout=60):
        """Asks it to stop, and returns its exit status."""
        if self.running:
            self.process.send_signal(self.stop_signal)
            self.thaw()
            self.process.wait(timeout)
        return self.process and self.process.returncode

    def kill(self):
        if self.running:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def restart(self):
        self.stop()
        return self.start()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def log_text(self, since_start=False):
        """Its stdout and stderr, over every start or only the last."""
        return (self.folder / "log").read_bytes()[self._log_start if since_start else 0 :].decode(errors="replace")

    def _require_alive(self):
        if not self.running:
            raise RuntimeError(f"{self.name} exited with {self.process.returncode}:\n{self.log_text()[-3000:]}")

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()
