"""What has been published of the cluster, so that only differences are."""

from collections.abc import Callable, Iterable

from pipeline.model.base import Object
from pipeline.model.control import Unreadable
from pipeline.model.events import WATCHED_KINDS, AnyObject, Gone
from pipeline.watcher.convert import Read


def identity(each: Object) -> tuple[str, str]:
    """The kind and key that an object has, or would have if it could be read."""
    if isinstance(each, Unreadable):
        model, _, key = each.key.partition("/")
        return model, key
    return type(each).__name__, each.key


class Mirror:
    """An object that turns unreadable keeps its last good version too, so that its node never looks emptier."""

    def __init__(self, known: Iterable[AnyObject] = ()) -> None:
        self._good: dict[str, dict[str, AnyObject]] = {model: {} for model in WATCHED_KINDS}
        self._unreadable: dict[str, dict[str, AnyObject]] = {model: {} for model in WATCHED_KINDS}
        for each in known:
            model, key = identity(each)
            if model in self._good:
                (self._unreadable if isinstance(each, Unreadable) else self._good)[model][key] = each

    def objects(self) -> list[AnyObject]:
        return [
            each for tables in (self._good, self._unreadable) for table in tables.values() for each in table.values()
        ]

    def put(self, read: Read) -> list[AnyObject | Gone]:
        model, key = identity(read)
        is_good = not isinstance(read, Unreadable)
        table = (self._good if is_good else self._unreadable)[model]
        events: list[AnyObject | Gone] = []
        if table.get(key) != read:
            table[key] = read
            events.append(read)
        if is_good and self._unreadable[model].pop(key, None) is not None:
            events.append(Gone("Unreadable", f"{model}/{key}"))
        return events

    def remove(self, model: str, key: str) -> list[Gone]:
        held = (self._good[model].pop(key, None), self._unreadable[model].pop(key, None))
        return [Gone(type(each).__name__, each.key) for each in held if each is not None]

    def remove_where(self, model: str, has_gone: Callable[[str], bool]) -> list[Gone]:
        keys = sorted(filter(has_gone, self._good[model].keys() | self._unreadable[model].keys()))
        return [gone for key in keys for gone in self.remove(model, key)]
