"""The command group. Each command is imported only when it is run, so that starting stays quick."""

import gc
import importlib

import click

from pipeline.model.base import StowageError

# Each command's module in this package, and its line in the help.
COMMANDS = {
    "demo": ("demo", "Repack a built-in cluster against a simulated cloud."),
    "plan": ("plan", "Show what could be saved, and what blocks it."),
    "explain": ("explain", "Say what holds one node or pod back."),
    "snapshot": ("snapshot", "Save what Stowage reads of a cluster, for planning elsewhere."),
    "catalog": ("catalog", "Fetch instance types and prices."),
    "run": ("run", "Follow a cluster, and with --act change it."),
    "status": ("status", "Show how a running Stowage is doing."),
    "pause": ("pause", "Stop disrupting nodes now."),
    "resume": ("pause", "Lift a pause."),
    "release": ("pause", "Clear every mark that Stowage left on the cluster."),
    "migrate": ("migrate", "Bring the database up to this release."),
    "history": ("history", "List past decisions, evictions and node removals."),
    "sql": ("sql", "Run a read-only query on the history."),
    "report": ("report", "Write the history as one HTML page."),
    "log": ("log", "Export the event log."),
    "replay": ("replay", "Fold a log again, to verify it or to try other settings."),
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"pipeline.cli.{COMMANDS[cmd_name][0]}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except StowageError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="kube-stowage")
def main() -> None:
    """A Kubernetes node autoscaler that judges every node on every round, and can say why."""
    # A round makes a great many small lists and hardly a cycle. At the default of 700, collecting takes a third of it.
    gc.set_threshold(100_000)
