"""Options that several commands share. Nothing heavy is imported here."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import click

from pipeline.log.settings import KafkaSettings
from pipeline.model.base import DOLLAR, HOURS_PER_MONTH, Millis, Price, StowageError
from pipeline.model.control import Settings
from pipeline.model.quantity import parse_duration, show_duration

Command = Callable[..., Any]
Option = Callable[[Command], Command]


class Duration(click.ParamType):
    name = "duration"

    def __init__(self, least: str = "0s") -> None:
        self.least = least

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Millis:
        try:
            duration = value if isinstance(value, int) else parse_duration(value)
        except (ValueError, StowageError):
            self.fail(f"{value!r} is not a duration such as 90s, 30m or 72h", param, ctx)
        if duration < parse_duration(self.least):
            self.fail(f"it must be at least {self.least}", param, ctx)
        return duration


class MonthlyPrice(click.FloatRange):
    name = "dollars"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Price:
        dollars: float = super().convert(value, param, ctx)
        if math.isnan(dollars):
            self.fail(f"{value!r} is not a number", param, ctx)
        return round(dollars * DOLLAR / HOURS_PER_MONTH)


def option(flag: str, *names: str, **details: Any) -> Option:
    """A click option that is also read from its STOWAGE_* variable."""
    variable = "STOWAGE_" + flag.partition("/")[0].lstrip("-").replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, show_envvar=True, **{"show_default": True, **details})


def _gathered(name: str, build: Command, options: Sequence[Option]) -> Option:
    """Hands the command one argument, built from all the options whose names begin with `name` and an underscore."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(*args: Any, **given: Any) -> Any:
            ours = {key.removeprefix(f"{name}_"): given.pop(key) for key in list(given) if key.startswith(f"{name}_")}
            return command(*args, **given, **{name: build(**{k: v for k, v in ours.items() if v is not None})})

        decorated: Command = gather
        for add in reversed(options):
            decorated = add(decorated)
        return decorated

    return decorate


def _kafka(**given: Any) -> KafkaSettings | None:
    if not given.get("servers"):
        return None
    for server in given["servers"].split(","):
        host, _, port = server.rpartition(":")
        if not host or not port.isdecimal() or set(host) & set("@/ "):
            raise click.UsageError("--kafka takes HOST:PORT, with commas between several brokers")
    if ("username" in given) != ("password" in given):
        raise click.UsageError("--kafka-username and --kafka-password go together")
    return KafkaSettings(**given)


_FILE = click.Path(exists=True, dir_okay=False)
_DEFAULTS = Settings()

# Adds `database: str`.
database_option = option(
    "--database", metavar="URL", default="sqlite:///stowage.db", help="A SQLAlchemy URL, for SQLite or PostgreSQL."
)

# Adds `kafka: KafkaSettings | None`.
kafka_options = _gathered(
    "kafka",
    _kafka,
    [
        option("--kafka", "kafka_servers", metavar="HOST:PORT", help="Keep the log in Kafka, not in the database."),
        option("--kafka-prefix", default="stowage", help="Names the topics and the group: one for each cluster."),
        option("--kafka-partitions", type=click.IntRange(1, 256), default=8, help="For a new events topic."),
        option("--kafka-tls", is_flag=True, help="Use TLS, trusting the system's authorities."),
        option("--kafka-ca-file", type=_FILE, help="Use TLS, trusting this authority."),
        option("--kafka-cert-file", type=_FILE, help="Use TLS, with this client certificate."),
        option("--kafka-key-file", type=_FILE, help="The client certificate's key."),
        option(
            "--kafka-mechanism",
            type=click.Choice(["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]),
            default="SCRAM-SHA-512",
            help="The SASL mechanism, when there is a user name.",
        ),
        option("--kafka-username", help="The SASL user."),
        option("--kafka-password", help="Prefer the variable: a flag shows in the list of processes."),
    ],
)

# Adds `tuning: dict[str, Any]`, which holds only the fields of Settings that the user gave.
settings_options = _gathered(
    "tuning",
    dict,
    [
        option(
            "--shards",
            "tuning_shards",
            type=click.IntRange(1, 256),
            show_default=str(_DEFAULTS.shards),
            help="How many parts a round's packing is split into.",
        ),
        option(
            "--eviction-price",
            "tuning_eviction_price",
            type=MonthlyPrice(0, 1_000_000),
            show_default=f"{_DEFAULTS.eviction_price * HOURS_PER_MONTH / DOLLAR:.2f}",
            help="Dollars a month that a move must save for each eviction.",
        ),
        option(
            "--rest",
            "tuning_rest",
            type=Duration(),
            show_default=show_duration(_DEFAULTS.rest).replace(" ", "").replace("min", "m"),
            help="How long a workload that a repack moved is left alone.",
        ),
        option(
            "--launches-per-hour",
            "tuning_launches_per_hour",
            type=click.IntRange(1, 1_000_000),
            show_default="twice the number of nodes, and at least 20",
            help="The most nodes that consolidation may launch in an hour.",
        ),
        option(
            "--respect-preferences/--ignore-preferences",
            "tuning_respect_preferences",
            default=None,
            show_default="respect",
            help="Whether preferred affinities and soft spreads count.",
        ),
        option(
            "--strict-min-values/--best-effort-min-values",
            "tuning_strict_min_values",
            default=None,
            show_default="strict",
            help="Whether a launch that cannot meet a pool's minValues is refused.",
        ),
        option(
            "--spot-choices",
            "tuning_spot_choices",
            type=click.IntRange(1, 1000),
            show_default=str(_DEFAULTS.spot_choices),
            help="Cheaper instance types that a spot-to-spot replacement must have.",
        ),
    ],
)
