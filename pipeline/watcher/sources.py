"""From paths to the bytes of each file, through folders, gzip and archives."""

import contextlib
import gzip
import io
import json
import os
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import IO, NamedTuple

from pipeline.model.base import StowageError

MIB = 1 << 20
MOST_BYTES = 4096 * MIB
MOST_EXPANSION = 250  # dumps shrink 10 to 60 times, and a bomb 1,000 times
FREE_EXPANSION = 64 * MIB
MOST_LAYERS = 4  # a .tar.gz is two

_DATA_SUFFIXES = (".json", ".yaml", ".yml", ".jsonl", ".ndjson")
_PACKED_SUFFIXES = (".gz", ".tgz", ".tar", ".zip")
_TEXT_SUFFIXES = (".txt", ".md", ".out", ".dump", "")


class Source(NamedTuple):
    name: str
    text: bytes  # UTF-8
    named: bool  # by the user, rather than found in a folder or an archive

    @property
    def is_data(self) -> bool:
        return self.name.lower().removesuffix(".gz").endswith(_DATA_SUFFIXES)


def sources(path: str | Path, most_bytes: int = MOST_BYTES) -> Iterator[Source]:
    """A folder's files come in the order of their names. "-" is standard input."""
    if str(path) == "-":
        yield from _Unpacker("standard input", sys.stdin.buffer, most_bytes).sources(named=True)
        return
    try:
        is_folder = Path(path).is_dir()
        for file in _files_under(Path(path)) if is_folder else [Path(path)]:
            if file.stat().st_size > most_bytes:
                raise _too_large(str(file), most_bytes)
            with file.open("rb") as stream:
                yield from _Unpacker(str(file), stream, most_bytes).sources(named=not is_folder)
    except OSError as error:
        raise StowageError(f"{error.filename or path}: {error.strerror or error}") from None


def _files_under(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error  # passing over a folder could hide pods

    visited = set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (file for name in sorted(files) if _is_wanted(name) and (file := Path(parent, name)).is_file())


def _is_wanted(name: str) -> bool:
    path = PurePath(name.lower())
    is_log = path.name.removesuffix(".gz").endswith((".log", "logs.txt"))
    known = path.suffix in _DATA_SUFFIXES + _PACKED_SUFFIXES + _TEXT_SUFFIXES
    return known and not is_log and not path.name.startswith(".")


def _too_large(name: str, most_bytes: int) -> StowageError:
    return StowageError(f"{name}: it is larger than the limit of {most_bytes // MIB:,} MiB")


class _Unpacker:
    """One file, and an allowance of bytes that everything packed inside it shares."""

    def __init__(self, name: str, stream: IO[bytes], most_bytes: int) -> None:
        self._name, self._most_bytes = name, most_bytes
        self._data = _read_at_most(stream, most_bytes)
        if len(self._data) > most_bytes:
            raise _too_large(name, most_bytes)
        self._allowance = min(most_bytes, max(FREE_EXPANSION, MOST_EXPANSION * len(self._data)))

    def sources(self, named: bool) -> Iterator[Source]:
        try:
            yield from self._unpack(self._name, self._data, named, 0)
        except (OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile, RuntimeError, ValueError) as error:
            raise StowageError(f"{self._name}: it cannot be unpacked: {error}") from None

    def _unpack(self, name: str, data: bytes, named: bool, layers: int) -> Iterator[Source]:
        if layers > MOST_LAYERS:
            raise StowageError(f"{name}: it is packed more than {MOST_LAYERS} layers deep")
        if data.startswith(b"\x1f\x8b"):
            yield from self._unpack(name, self._take(gzip.GzipFile(fileobj=io.BytesIO(data))), named, layers + 1)
        elif data.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
                    if not entry.filename.endswith("/") and _is_wanted(entry.filename):
                        content = self._take(archive.open(entry))
                        yield from self._unpack(f"{name}/{entry.filename}", content, False, layers + 1)
        elif data[257:262] == b"ustar":
            with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as tar:
                members = tar.getmembers()
                if data[tar.offset : tar.offset + 512] != bytes(512):
                    raise EOFError("the archive is cut short")  # tarfile takes that for its end
                self._allowance += len(data) if layers else 0  # its members were counted when it was unpacked
                for member in sorted(members, key=lambda member: member.name):
                    if member.isfile() and _is_wanted(member.name) and (stream := tar.extractfile(member)):
                        yield from self._unpack(f"{name}/{member.name}", self._take(stream), False, layers + 1)
        else:
            encoding = json.detect_encoding(data)
            yield Source(name, data if encoding == "utf-8" else data.decode(encoding, "replace").encode(), named)

    def _take(self, stream: IO[bytes] | gzip.GzipFile) -> bytes:
        with contextlib.closing(stream):
            data = _read_at_most(stream, self._allowance)
        self._allowance -= len(data)
        if self._allowance < 0:
            limit = f"{MOST_EXPANSION} times its size, or {self._most_bytes // MIB:,} MiB"
            raise StowageError(f"{self._name}: it unpacks to more than the limit of {limit}")
        return data


def _read_at_most(stream: IO[bytes] | gzip.GzipFile, most: int) -> bytes:
    """More than `most` bytes, if there are. Asking for that many at once would reserve them all."""
    data = io.BytesIO()
    while data.tell() <= most and (piece := stream.read(4 * MIB)):
        data.write(piece)
    return data.getvalue()
