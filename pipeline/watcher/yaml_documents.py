"""YAML documents as JSON, in bounded time and memory."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import ryaml

MOST_DEPTH = 200
MOST_ALIAS_GROWTH = 20  # times the text's own size
FREE_ALIAS_GROWTH = 1 << 20
_BATCH = 1 << 19  # parsed YAML takes some twenty times the room of its text

_TOP_LINE = re.compile(r"\n(---(?=\s)|apiVersion:|kind:)")
_ITEMS = re.compile(r"\nitems:[ \r]*\n(?=- )")
_AFTER_ITEMS = re.compile(r"\n(?=[A-Za-z])")
_ANCHOR, _ALIAS = re.compile(r"&([\w-]+)"), re.compile(r"\*([\w-]+)")
_BARE_EQUALS = re.compile(r"=(?<=[:-] =)(?=\r?\n)")  # kubectl prints it, and YAML 1.1 gives it a type that nobody has
_MARKDOWN_FENCE = re.compile(r"\n```\w*")
_LINE_NUMBER = re.compile(r"(?<=line )[0-9]+")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


class UnreadableTextError(ValueError):
    pass


class OverLimitError(UnreadableTextError):
    pass


def yaml_documents(text: str) -> Iterator[bytes]:
    text = "\n" + _BARE_EQUALS.sub('"="', text)
    text = _MARKDOWN_FENCE.sub(r"\n---", text)
    for start, end in _documents(text):
        items = _ITEMS.search(text, start, end) if end - start > _BATCH else None
        if items is None or _has_aliases(text[start:end]):
            yield from map(_as_json, map(_whole, _parse(text, start, end)))
            continue
        after = _AFTER_ITEMS.search(text, items.end(), end)
        position, items_end = items.end(), after.start() if after else end
        around: dict[str, Any] = {}
        for part in _parse(text, start, items.start()) + _parse(text, items_end, end):
            around |= part if isinstance(part, dict) else {}
        while position < items_end:
            cut = text.find("\n- ", position + _BATCH, items_end) + 1 or items_end
            yield from (_as_json(_whole(around | {"items": batch})) for batch in _parse(text, position, cut))
            position = cut


def _documents(text: str) -> Iterator[tuple[int, int]]:
    """Files joined with cat have no --- between them, and a parser would keep only the last."""
    start, seen = 0, set[str]()
    for line in _TOP_LINE.finditer(text):
        if line[1] in seen or (line[1] == "---" and seen):
            yield start, line.start() + 1
            start, seen = line.start() + 1, set()
        if line[1] != "---":
            seen.add(line[1])
    yield start, len(text)


def _whole(document: Any) -> Any:
    # kubectl prints a list's kind after its items, so this is the one sign of a file that lost its end.
    if isinstance(document, dict) and document.keys() == {"apiVersion", "items"}:
        raise UnreadableTextError("the list has no kind, so it seems to be cut short")
    return document


def _parse(text: str, start: int, end: int) -> list[Any]:
    part = text[start:end]
    try:
        if _has_aliases(part) or _bracket_depth(part) > MOST_DEPTH:
            _check_limits(part)
        return list(ryaml.loads_all(part))
    except OverLimitError:
        raise
    except (ValueError, OverflowError) as error:
        above = text.count("\n", 0, start) - 1
        raise UnreadableTextError(_LINE_NUMBER.sub(lambda line: str(int(line[0]) + above), str(error)[:300])) from None


def _as_json(document: Any) -> bytes:
    try:
        return msgspec.json.encode(document)
    except TypeError:  # a key such as `on`, which YAML reads as true
        return json.dumps(document, skipkeys=True, default=str).encode()


def _has_aliases(text: str) -> bool:
    anchors = set(_ANCHOR.findall(text))
    return bool(anchors) and not anchors.isdisjoint(_ALIAS.findall(text))


def _bracket_depth(text: str) -> int:
    steps = memoryview(text.encode().translate(_STEPS, _NOT_BRACKETS)).cast("b")
    return max(itertools.accumulate(steps), default=0)


def _check_limits(text: str) -> None:
    """Measure the text from its events, which is slow, but builds nothing and can stop at any point."""
    import yaml

    most = FREE_ALIAS_GROWTH + MOST_ALIAS_GROWTH * len(text)
    size, sizes, opened = 0, dict[str | None, int](), list[tuple[str | None, int]]()
    try:
        for event in yaml.parse(text, yaml.CSafeLoader):
            if isinstance(event, yaml.AliasEvent):
                size += sizes.get(event.anchor, 0)
            elif isinstance(event, yaml.ScalarEvent):
                sizes[event.anchor] = len(event.value) + 1
                size += len(event.value) + 1
            elif isinstance(event, yaml.CollectionStartEvent):
                sizes[event.anchor] = most + 1  # until it closes, an alias to it would never end
                opened.append((event.anchor, size))
                size += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, began = opened.pop()
                sizes[anchor] = size - began
            if size > most:
                raise OverLimitError(f"its aliases expand past the limit of {MOST_ALIAS_GROWTH} times its size")
            if len(opened) > MOST_DEPTH:
                raise RecursionError
    except yaml.YAMLError as error:
        if "depth" in str(error):  # libyaml has a limit of its own, and may look ahead as far as that
            raise RecursionError from None
        raise ValueError(" ".join(str(error).replace('in "<unicode string>",', "at").split())) from None
