"""The export file: a checkpoint and the records after it.

After the magic line come blocks, each a length, a CRC-32 and that many bytes of zlib. In order they hold a Header, the
checkpoint's pieces, the records and an End. Each block is checked before it is used, so all before a fault is good.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import msgspec

from pipeline.log.base import Stored, slices
from pipeline.model.base import Millis, StowageError, Value
from pipeline.model.events import FORMAT_VERSION, encode

MAGIC = b"stowage log %04d\n"
BLOCK_BYTES = 1 << 20
LARGEST_BLOCK = 64 << 20
LARGEST_CHECKPOINT = 1 << 30
_FRAME = struct.Struct(">II")


class DamagedExportError(StowageError):
    pass


class Header(Value, frozen=True, tag=True):
    time: Millis  # of the checkpoint
    checkpoint_bytes: int


class Piece(Value, frozen=True, tag=True):
    data: bytes


class Records(Value, frozen=True, tag=True):
    before: int  # how many came in earlier blocks, which shows a block that is missing or out of place
    stored: list[Stored]


class End(Value, frozen=True, tag=True):
    records: int


Block = Header | Piece | Records | End
_decoder = msgspec.msgpack.Decoder(Block)


def write_export(file: BinaryIO, time: Millis, checkpoint: bytes, records: Iterable[Stored]) -> int:
    """Returns how many records it wrote."""

    def write(block: Block) -> None:
        data = zlib.compress(encode(block), 3)
        file.write(_FRAME.pack(len(data), zlib.crc32(data)) + data)

    file.write(MAGIC % FORMAT_VERSION)
    write(Header(time, len(checkpoint)))
    for start in range(0, len(checkpoint), BLOCK_BYTES):
        write(Piece(checkpoint[start : start + BLOCK_BYTES]))
    written = 0
    for batch in slices(records, BLOCK_BYTES):  # a cut file loses its last block, so blocks stay small
        write(Records(written, batch))
        written += len(batch)
    write(End(written))
    return written


class Export:
    """Reads the checkpoint at once and the records as they are asked for."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        self._count = 0
        magic = file.read(len(MAGIC % 0))
        self._place = self._next = len(magic)
        version = magic[-5:-1]
        if not version.isdigit() or magic != MAGIC % int(version):
            raise StowageError(f"{name} was not written by `stowage log export`, or has been packed or converted since")
        if int(version) > FORMAT_VERSION:
            raise StowageError(f"{name} has format {int(version)}; this release reads {FORMAT_VERSION}")
        if not isinstance(header := self._read(), Header):
            raise self._damage("its header is missing")
        if header.checkpoint_bytes > LARGEST_CHECKPOINT:
            raise StowageError(f"{name} has a checkpoint of more than {LARGEST_CHECKPOINT >> 20} MiB, the limit")
        checkpoint = bytearray()
        while len(checkpoint) < header.checkpoint_bytes:
            if not isinstance(piece := self._read(), Piece):
                raise self._damage("part of its checkpoint is missing")
            checkpoint += piece.data
        self.time, self.checkpoint = header.time, bytes(checkpoint)

    def records(self, partitions: int) -> Iterator[Stored]:
        while isinstance(block := self._read(), Records) and block.before == self._count:
            if not all(0 <= stored.partition < partitions for stored in block.stored):
                raise self._damage("a record is in a partition that the checkpoint does not have")
            yield from block.stored
            self._count += len(block.stored)
        if block != End(self._count):
            raise self._damage("a block is missing or out of place")
        self._place = self._next
        if self._file.read(1):
            raise self._damage("something follows its end")

    def _read(self) -> Block:
        self._place = self._next
        size, checksum = _FRAME.unpack(self._take(_FRAME.size))
        too_large = f"a block is larger than {LARGEST_BLOCK >> 20} MiB, the limit"
        if size > LARGEST_BLOCK:
            raise self._damage(too_large)
        data = self._take(size)
        if zlib.crc32(data) != checksum:
            raise self._damage("a block does not match its checksum")
        try:
            data = zlib.decompressobj().decompress(data, LARGEST_BLOCK + 1)
            if len(data) > LARGEST_BLOCK:
                raise self._damage(too_large)
            block: Block = _decoder.decode(data)
        except (zlib.error, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self._damage(f"a block cannot be decoded ({error})") from error
        return block

    def _take(self, size: int) -> bytes:
        data = self._file.read(size)
        self._next += len(data)
        if len(data) < size:
            raise self._damage(f"it is cut short, and ends at byte {self._next:,}")
        return data

    def _damage(self, what: str) -> DamagedExportError:
        return DamagedExportError(
            f"{self._name} is damaged at byte {self._place:,}, after {self._count:,} whole records: {what}"
        )
