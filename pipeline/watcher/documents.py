"""Cutting a text into JSON documents: one after another, between logs and notes, or written as YAML."""

import re
from collections.abc import Iterator

import msgspec

from pipeline.watcher.yaml_documents import UnreadableTextError, yaml_documents

_LOGS_START = re.compile(rb"==== START (logs for [^\r\n]{1,1000}? ====)")
_OPENS_AS_JSON = re.compile(rb"\s*[\[{]")
_YAML_LINE = re.compile(rb"^(?:apiVersion|kind|metadata|items):", re.MULTILINE)
_PRINTED_OPENING = re.compile(rb'^[ \t]*\{(?=[ \t\r]*\n[ \t]+")', re.MULTILINE)
_JSON_MEMBER = re.compile(rb'"\w{1,60}" ?: ?[\[{"]')
_AT_BYTE = re.compile(r" \(byte ([0-9]+)\)")

_decode_series = msgspec.json.Decoder(msgspec.Raw).decode_lines


def documents(text: bytes) -> Iterator[bytes | msgspec.Raw]:
    """Raises UnreadableTextError rather than pass over anything that might be an object."""
    text = _without_logs(text)
    fault = None
    if _OPENS_AS_JSON.match(text):
        try:
            return iter(_decode_series(text))
        except msgspec.DecodeError as error:
            fault = _json_fault(text, 0, error)
    if not _YAML_LINE.search(text) and (printed := list(_printed_json(text))):
        return iter(printed)
    if fault and not (b"\n---" in text or _YAML_LINE.search(text)):
        raise fault
    return yaml_documents(text.decode(errors="replace"))


def _without_logs(text: bytes) -> bytes:
    """`kubectl cluster-info dump` prints each container's log between the lists. Line numbers are kept."""
    kept, position = [], 0
    for start in _LOGS_START.finditer(text):
        if start.start() >= position and text[start.start() - 1 : start.start()] in (b"", b"\n"):
            closing = b"==== END " + start[1]
            end = text.find(closing, start.end())
            if end < 0:
                raise UnreadableTextError(f"line {_line(text, start.start())}: the dump is cut short inside this log")
            kept += [text[position : start.start()], b"\n" * text.count(b"\n", start.start(), end)]
            position = end + len(closing)
    return b"".join([*kept, text[position:]]) if kept else text


def _printed_json(text: bytes) -> Iterator[msgspec.Raw]:
    """Indented documents as kubectl prints them, with prompts, warnings or Markdown around them."""
    position = 0
    while opening := _PRINTED_OPENING.search(text, position):
        _check_is_prose(text, position, opening.start())
        closing = text.find(b"\n}", opening.start())
        position = len(text) if closing < 0 else closing + 2
        try:
            yield from _decode_series(text[opening.start() : position])
        except msgspec.DecodeError as error:
            raise _json_fault(text, opening.start(), error) from None
    if position:
        _check_is_prose(text, position, len(text))


def _check_is_prose(text: bytes, start: int, end: int) -> None:
    if member := _JSON_MEMBER.search(text, start, end):
        raise UnreadableTextError(f"line {_line(text, member.start())}: this JSON belongs to no whole document")


def _json_fault(text: bytes, start: int, error: msgspec.DecodeError) -> UnreadableTextError:
    if place := _AT_BYTE.search(str(error)):
        return UnreadableTextError(f"line {_line(text, start + int(place[1]))}: {_AT_BYTE.sub('', str(error))}")
    return UnreadableTextError("the JSON is cut short")


def _line(text: bytes, position: int) -> int:
    return text.count(b"\n", 0, position) + 1
