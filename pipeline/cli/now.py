"""Times on the command line."""

from datetime import UTC, datetime
from typing import Any

import click

from pipeline.cli.options import option
from pipeline.model.base import SECOND, Millis


class Time(click.ParamType):
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Millis:
        try:
            moment = value if isinstance(value, datetime) else datetime.fromisoformat(value.strip().upper())
        except ValueError:
            self.fail(f"{value!r} is not a time such as 2026-03-01T09:30:00Z", param, ctx)
        if not 1970 <= moment.year < 9000:
            self.fail(f"{value!r} is not between the years 1970 and 9000", param, ctx)
        return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * SECOND)


now_option = option(
    "--now",
    type=Time(),
    default=lambda: datetime.now(UTC),
    show_default="the clock",
    help="The time for budget schedules and timers; UTC unless it has an offset.",
)
