"""`stowage sql`."""

import click

from pipeline.cli.options import database_option, kafka_options
from pipeline.cli.past import reading, rows_output_option
from pipeline.cli.rows import print_rows


@click.command()
@click.argument("query")
@rows_output_option
@database_option
@kafka_options
def sql(query: str, output: str, database: str, kafka: object) -> None:
    """Run one read-only query on the history. A QUERY of "-" is read from stdin.

    The views are decision_history, decision_nodes, advice, pod_moves, node_removals, node_verdicts,
    unschedulable_pods, rounds, cost_over_time, nodes and pods. Times are in UTC, and money in dollars an hour.
    """
    from pipeline.store.history.readonly import run_query

    if query == "-":
        query = click.get_text_stream("stdin", "utf-8-sig", "surrogateescape").read()
    with reading(database) as connection:
        result = run_query(connection, query)
    print_rows(result.columns, result.rows, output)
