"""Installs the servers and tools that the tests run into a cache: Kafka by Maven, the rest from conda-forge."""

import asyncio
import fcntl
import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SERVERS = ("postgresql 17.*", "etcd", "kubernetes-server 1.34.*", "kubernetes-helm", "docker-compose", "prometheus")
JAVA = ("openjdk 17.*", "maven")
KAFKA_VERSION = "4.4.0"
KAFKA_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>stowage</groupId><artifactId>test-broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>
"""


class Unavailable(Exception):
    """A server or tool cannot be had on this machine."""


@functools.cache
def cache_folder() -> Path:
    # Not under the home folder: as root, Postgres runs as another user, who must be able to reach its binaries.
    folder = Path(os.environ.get("STOWAGE_TEST_CACHE") or f"/var/tmp/stowage-stack-{os.getuid()}").absolute()
    folder.mkdir(parents=True, exist_ok=True)
    if folder.stat().st_uid != os.getuid():
        raise Unavailable(f"{folder} belongs to another user; set STOWAGE_TEST_CACHE to a folder of your own")
    folder.chmod(0o755)
    return folder


def binary(name: str) -> Path:
    return _conda("conda", SERVERS) / name


@functools.cache
def java() -> Path:
    """The machine's Java if it is 17 or later and has Maven beside it, else conda-forge's."""
    found = shutil.which("java")
    if found and shutil.which("mvn"):
        probe = subprocess.run([found, "--version"], capture_output=True, text=True)
        if probe.returncode == 0 and int(probe.stdout.split()[1].split(".")[0].split("-")[0]) >= 17:
            return Path(found)
    return _conda("java", JAVA) / "java"


def kafka_classpath() -> str:
    def fetch(folder: Path) -> None:
        environment = dict(os.environ)
        if java().is_relative_to(cache_folder()):
            environment["PATH"] = f"{java().parent}{os.pathsep}{environment['PATH']}"
            environment["JAVA_HOME"] = str(java().resolve().parent.parent)
        (folder / "pom.xml").write_text(KAFKA_POM)
        command = ["mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=libs"]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900)
        if done.returncode:
            raise RuntimeError((done.stdout + done.stderr)[:1000])

    java()
    return str(_install_once("kafka", f"Kafka {KAFKA_VERSION}", fetch) / "libs" / "*")


def _conda(name: str, specs: tuple[str, ...]) -> Path:
    async def solve_and_install(folder: Path) -> None:
        import rattler

        packages = cache_folder() / "packages"
        gateway = rattler.Gateway(cache_dir=cache_folder() / "repodata")
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, gateway=gateway, virtual_packages=virtual)
        await rattler.install(records, target_prefix=folder, cache_dir=packages, show_progress=False)

    def fetch(folder: Path) -> None:
        with ThreadPoolExecutor(1) as pool:  # the caller's thread may be running an event loop
            pool.submit(asyncio.run, solve_and_install(folder)).result()

    return _install_once(name, ", ".join(specs), fetch) / "bin"


def _install_once(name: str, contents: str, fetch: Callable[[Path], None]) -> Path:
    """Fills the named folder unless its stamp says that it has these contents. Other processes wait on the lock."""
    folder = cache_folder() / name
    stamp = folder / "installed"
    with (cache_folder() / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stamp.exists() and stamp.read_text() == contents:
            return folder
        print(f"Installing {contents} into {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        umask = os.umask(0o022)
        try:
            folder.mkdir()
            fetch(folder)
        except Exception as error:
            raise Unavailable(f"Could not install {contents}: {error}") from error
        finally:
            os.umask(umask)
        stamp.write_text(contents)
    return folder
