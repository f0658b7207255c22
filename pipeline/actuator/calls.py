"""Blocking calls, made elsewhere and asked about again on each tick."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import structlog

from pipeline.model.base import SECOND, Millis, StowageError
from pipeline.model.ports import PermanentError

Result = TypeVar("Result")
Key: TypeAlias = tuple[str, str, str]  # the decision or the empty string, what is done, and to what

FIRST_RETRY: Millis = 250
LONGEST_RETRY: Millis = 10 * SECOND

_log = structlog.get_logger()


@dataclass
class Call(Generic[Result]):
    future: Future[Result] | None = None
    ended: Millis | None = None  # when it returned, or failed for good
    value: Result | None = None
    refusal: PermanentError | None = None
    trouble: str = ""  # the last error that is worth another try
    tries: int = 0
    retry_at: Millis = 0


class Calls:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._calls: dict[Key, Call[Any]] = {}
        self._now: Millis = 0

    def advance(self, now: Millis, is_wanted: Callable[[Key], bool]) -> None:
        """Collect what has finished, and forget the calls that nobody will ask about again."""
        self._now = now
        for key, call in list(self._calls.items()):
            self._collect(key, call)
            if not is_wanted(key) and (call.future is None or call.future.cancel()):
                del self._calls[key]

    def run(self, key: Key, action: Callable[..., Result], *arguments: object) -> Call[Result]:
        """Make a call once, or again after a passing error. Its end is remembered until it is forgotten."""
        call = self._calls.setdefault(key, Call())
        if call.future is None and call.ended is None and call.retry_at <= self._now:
            call.future = self._executor.submit(action, *arguments)
            self._collect(key, call)
        return call

    def has_news(self) -> bool:
        return any(call.future and call.future.done() for call in self._calls.values())

    def find(self, key: Key) -> Call[Any] | None:
        return self._calls.get(key)

    def is_running(self, key: Key) -> bool:
        return key in self._calls and self._calls[key].future is not None

    def forget(self, key: Key, after: Millis = 0) -> None:
        """Let a call that ended this long ago be made anew."""
        call = self._calls.get(key)
        if call and call.ended is not None and call.ended + after <= self._now:
            del self._calls[key]

    def drop(self, key: Key) -> None:
        self._calls.pop(key, None)

    def _collect(self, key: Key, call: Call[Any]) -> None:
        if call.future is None or not call.future.done():
            return
        future, call.future = call.future, None
        try:
            call.value, call.ended, call.trouble = future.result(), self._now, ""
        except PermanentError as error:
            call.refusal, call.ended, call.trouble = error, self._now, ""
        except Exception as error:  # one bad call stops only itself
            if call.trouble != (trouble := str(error) or type(error).__name__):
                unforeseen = None if isinstance(error, StowageError) else error
                _log.warning("a call failed", call=key[1], on=key[2], error=trouble, exc_info=unforeseen)
            call.trouble, call.tries = trouble, call.tries + 1
            call.retry_at = self._now + min(LONGEST_RETRY, FIRST_RETRY << min(call.tries - 1, 16))
