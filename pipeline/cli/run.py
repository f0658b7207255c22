"""`stowage run`."""

import sys
from pathlib import Path
from typing import Any, Literal

import click

from pipeline.cli.ec2_options import ec2_options
from pipeline.cli.inputs import catalog_option, cluster_options
from pipeline.cli.options import Duration, database_option, kafka_options, option, settings_options
from pipeline.log.settings import KafkaSettings
from pipeline.model.base import Millis
from pipeline.model.control import Settings
from pipeline.providers.ec2.options import Ec2Options

ROLES = ("watcher", "processor", "arbiter", "actuator")


def _roles(_: click.Context, __: click.Parameter, written: str) -> frozenset[str]:
    roles = frozenset(role.strip() for role in written.split(","))
    if not roles.issubset(ROLES):
        raise click.BadParameter(f"{min(roles.difference(ROLES))!r} is not one of {', '.join(ROLES)}")
    return roles


@click.command()
@option("--act", is_flag=True, help="Carry decisions out. Without it, advice is recorded and nothing is changed.")
@option(
    "--provider",
    type=click.Choice(["karpenter", "ec2", "simulated"]),
    default="karpenter",
    help="What launches and terminates machines.",
)
@catalog_option
@cluster_options
@database_option
@kafka_options
@option("--roles", default=",".join(ROLES), callback=_roles, help="What this process does. Fewer than all need Kafka.")
@option("--metrics-port", type=click.IntRange(1, 65535), help="Serve /metrics, /healthz and /readyz on this port.")
@option("--metrics-host", default="127.0.0.1", help="The address to serve them on.")
@settings_options
@option("--stale-after", type=Duration("2s"), default="30s", help="Nothing is disrupted from a view older than this.")
@option("--lease", type=Duration("2s"), default="10s", help="How long a silent leader keeps its role.")
@option("--round-deadline", type=Duration("1s"), default="15s", help="How long a round waits for its shards.")
@option("--checkpoint-interval", type=Duration("1s"), default="15m", help="The longest time between checkpoints.")
@option("--log-retention", type=Duration("1s"), default="72h", help="How far back the log can be replayed.")
@option("--history-retention", type=Duration("1s"), default="2160h", help="How long history is kept.")
@option("--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info", help="What is logged.")
@option("--log-format", type=click.Choice(["json", "text"]), show_default="text on a terminal", help="Of the logs.")
@ec2_options
def run(
    act: bool,
    provider: Literal["karpenter", "ec2", "simulated"],
    catalog: str | None,
    kubeconfig: str | None,
    context: str | None,
    database: str,
    kafka: KafkaSettings | None,
    roles: frozenset[str],
    metrics_port: int | None,
    metrics_host: str,
    tuning: dict[str, Any],
    stale_after: Millis,
    log_level: str,
    log_format: str | None,
    ec2: Ec2Options,
    **timing: Millis,
) -> None:
    """Follow a cluster and record what Stowage would do. With --act, do it.

    By default this is one process, with everything in one SQLite file. With --kafka and a PostgreSQL --database, each
    role may run in as many processes as needed; give them all the same flags but for --roles.
    """
    from pipeline.services import logs
    from pipeline.store.database import Database
    from pipeline.watcher.catalog import read_catalog
    from pipeline.watcher.client import connect

    if not kafka and len(roles) < len(ROLES):
        raise click.UsageError("--roles needs --kafka: with the embedded log, one process has every role")
    if kafka and database.startswith("sqlite"):
        raise click.UsageError("--kafka needs a PostgreSQL --database, which all the processes share")
    if act and provider == "ec2" and "actuator" in roles and not ec2.cluster_name:
        raise click.UsageError("--provider ec2 needs --cluster-name in order to act")
    if catalog and "arbiter" in roles:
        if not Path(catalog).is_file():
            raise click.BadParameter(f"{catalog} is not a file", param_hint="--catalog")
        read_catalog(catalog)  # a bad one is refused now, where later it would only be logged
    client = connect(kubeconfig, context) if roles & {"watcher", "actuator"} else None

    with Database(database, create=True) as opened:
        from pipeline.services import running
        from pipeline.services.runtime import Config

        as_json = log_format == "json" if log_format else not sys.stderr.isatty()
        logs.configure(log_level, as_json, secrets=[opened.url.password, kafka.password if kafka else None])
        settings = Settings(mode="act" if act else "observe", provider=provider, stale_after=stale_after, **tuning)
        config = Config(settings, roles, Path(catalog) if catalog else None, kafka, **timing)
        running.run(config, opened, client, ec2, (metrics_host, metrics_port) if metrics_port else None)
