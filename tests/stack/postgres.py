"""A real PostgreSQL server."""

import contextlib
import os
import pwd
import secrets
import signal
import subprocess
from urllib.parse import quote

from tests.stack.certificates import write_certificates
from tests.stack.install import binary
from tests.stack.server import LOOPBACK, Server, free_port


class Postgres(Server):
    """With `tls` it refuses plaintext; with a `password` it asks for it."""

    stop_signal = signal.SIGINT

    def __init__(self, tls=False, password="", fsync=False):
        initdb = binary("initdb")
        super().__init__("postgres")
        self.port, self.password = free_port(), password
        data = self.folder / "data"
        settings = {"listen_addresses": LOOPBACK, "unix_socket_directories": "", "fsync": fsync}
        if tls:
            self.ca_file, certificate, key = write_certificates(self.folder)
            settings |= {"ssl": "on", "ssl_cert_file": certificate, "ssl_key_file": key}
        (self.folder / "password").write_text(password or "unused")
        if os.geteuid() == 0:  # Postgres refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self.spawn_options = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self.folder, *self.folder.iterdir()):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        options = ["-U", "postgres", "--pwfile=password", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(
            [initdb, "-D", data, *options], check=True, stdout=subprocess.DEVNULL, cwd=self.folder, **self.spawn_options
        )
        method = "scram-sha-256" if password else "trust"
        (data / "pg_hba.conf").write_text(f"{'hostssl' if tls else 'host'} all all {LOOPBACK}/32 {method}\n")
        self.command = [binary("postgres"), "-D", data, "-p", self.port]
        self.command += [f"--{name}={value}" for name, value in settings.items()]

    def ready(self):
        return "ready to accept connections" in self.log_text(since_start=True)

    def kill(self):
        """Every process of the server: each makes a process group of its own."""
        import psutil

        if self.running:
            self.freeze()
            children = psutil.Process(self.process.pid).children()
            for child in children:
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            super().kill()
            psutil.wait_procs(children, timeout=1)

    def close(self):
        if self.running:
            self.process.send_signal(signal.SIGQUIT)  # unlike a kill, this frees the shared memory
            self.thaw()
            self.process.wait()
        super().close()

    def url(self, database="postgres"):
        password = f":{quote(self.password, safe='')}" if self.password else ""
        return f"postgresql+psycopg://postgres{password}@{LOOPBACK}:{self.port}/{database}"

    def create_database(self, name=""):
        name = name or f"t_{secrets.token_hex(6)}"
        self._execute(f'CREATE DATABASE "{name}"')
        return self.url(name)

    def drop_database(self, url):
        self._execute(f'DROP DATABASE IF EXISTS "{url.rpartition("/")[2]}" WITH (FORCE)')

    def _execute(self, statement):
        import psycopg

        with psycopg.connect(self.url().replace("+psycopg", ""), autocommit=True) as connection:
            connection.execute(statement)
