"""The commands that stop Stowage with nothing but a kubeconfig."""

import click

from pipeline.actuator import switch
from pipeline.cli.inputs import cluster_options
from pipeline.cli.options import option
from pipeline.model.ports import Api
from pipeline.report.text import printable


@click.command()
@option("--reason", default="", help="Why, for whoever finds it paused.")
@cluster_options
def pause(reason: str, kubeconfig: str | None, context: str | None) -> None:
    """Stop disrupting nodes now, and untaint them.

    Pending pods still get nodes, and a node that is reclaimed or deleted is still drained. It lasts until
    `stowage resume`.
    """
    api = _connect(kubeconfig, context)
    if switch.pause(api, reason):
        click.echo("Paused. `stowage resume` lifts it.")
    else:
        click.echo(_with_reason("Already paused", switch.reason_for_pause(api)))
    # A running Stowage would do this too, but one that is stuck or dead would not.
    click.echo(f"Nodes untainted: {switch.untaint(api)}")


@click.command()
@cluster_options
def resume(kubeconfig: str | None, context: str | None) -> None:
    """Lift a pause, also one that the circuit breaker made."""
    api = _connect(kubeconfig, context)
    reason = switch.reason_for_pause(api)
    click.echo(_with_reason("Resumed. It was paused", reason) if switch.resume(api) else "It was not paused.")


@click.command()
@cluster_options
def release(kubeconfig: str | None, context: str | None) -> None:
    """Clear every mark that Stowage left on the cluster: taints, annotations and finalizers.

    Stop or pause Stowage first, or it will carry on. No database is needed.
    """
    api = _connect(kubeconfig, context)
    nodes, claims = switch.release(api)
    click.echo(f"Nodes released: {nodes}\nNodeClaims released: {claims}")
    # Lifting it here would set a Stowage that is still running back to work.
    if switch.reason_for_pause(api) is not None:
        click.echo("The pause stays until `stowage resume`.")


def _connect(kubeconfig: str | None, context: str | None) -> Api:
    from pipeline.watcher.client import connect  # slow to import, and not needed for --help

    return connect(kubeconfig, context)


def _with_reason(text: str, reason: str | None) -> str:
    return f"{text}: {printable(reason)}" if reason else f"{text}."
