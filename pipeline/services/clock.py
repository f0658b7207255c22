"""The wall clock, in the model's unit."""

import time

from pipeline.model.base import Millis


def now() -> Millis:
    return time.time_ns() // 1_000_000
