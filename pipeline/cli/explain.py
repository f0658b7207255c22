"""`stowage explain`."""

from typing import Any

import click

from pipeline.cli.inputs import input_options
from pipeline.cli.now import now_option
from pipeline.cli.options import settings_options
from pipeline.cli.plan import load_for_planning
from pipeline.model.base import Millis
from pipeline.report.hugepages import hugepages_advice
from pipeline.report.text import printable


def _subject(_ctx: click.Context, _param: click.Parameter, written: str) -> tuple[str, str]:
    match written.split("/"):
        case ["node" | "nodes" | "no", name] if name:
            return "node", name
        case ["pod" | "pods" | "po", namespace, name] if namespace and name:
            return "pod", f"{namespace}/{name}"
    raise click.BadParameter(f"{written!r} is neither node/NAME nor pod/NAMESPACE/NAME")


@click.command()
@click.argument("subject", metavar="node/NAME|pod/NAMESPACE/NAME", callback=_subject)
@input_options
@now_option
@settings_options
def explain(
    subject: tuple[str, str],
    paths: tuple[str, ...],
    catalog: str | None,
    kubeconfig: str | None,
    context: str | None,
    now: Millis,
    tuning: dict[str, Any],
) -> None:
    """Say what holds one node or pod back.

    Reads the same input as `stowage plan`.
    """
    objects = load_for_planning(paths, catalog, kubeconfig, context, tuning)
    from pipeline.planning.explain import explain_node, explain_pod

    kind, key = subject
    explanation = (explain_node if kind == "node" else explain_pod)(objects, now, key)
    click.echo(f"{click.style(printable(explanation.subject), bold=True)}: {printable(explanation.summary)}")
    for detail in explanation.details:
        click.echo(f"  - {printable(detail)}")
    if explanation.missing_hugepages:
        click.echo(f"\nTo give it hugepages under Karpenter:\n\n{hugepages_advice(explanation)}", nl=False)
