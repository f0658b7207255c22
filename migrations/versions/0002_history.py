"""History, and the views that are its stable interface."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TEXT, INT, BIG, BYTES = sa.Text, sa.Integer, sa.BigInteger, sa.LargeBinary
TIME = sa.DateTime().with_variant(sa.Text(), "sqlite")

# Money is stored in millionths of a dollar an hour. Dividing by a decimal gives PostgreSQL a type that round() takes.
VIEWS = {
    "decision_history": """
        SELECT id, decided_at, reason, message, nodes_removed, nodes_launched, instance_types, moves, evictions,
            CASE WHEN outcome <> 'withdrawn' THEN expected_saving / 1000000.0 END AS expected_saving,
            realised_saving / 1000000.0 AS realised_saving, outcome, outcome_message, ended_at, round, offsets
        FROM history_decisions""",
    "advice": """
        SELECT id, decided_at AS since, ended_at AS until, reason, message, nodes_removed, instance_types, moves,
            expected_saving / 1000000.0 AS saving, round
        FROM history_decisions WHERE outcome IN ('advised', 'withdrawn')""",
    "decision_nodes": "SELECT decision, change, node, pool FROM history_decision_nodes",
    "pod_moves": """
        SELECT evicted_at, namespace, pod, uid, workload_kind, workload, node, pool, actor, cause, decision,
            planned_node, actual_node, successor, landed_at
        FROM history_moves""",
    "node_removals": """
        SELECT removed_at, node, pool, instance_type, zone, capacity_type, price / 1000000.0 AS price,
            estimated AS price_estimated, created_at, actor, cause, decision
        FROM history_nodes WHERE removed_at IS NOT NULL""",
    "node_verdicts": """
        SELECT node, pool, since, until, action, reason, message, blocker, saving / 1000000.0 AS saving, round
        FROM history_verdicts""",
    "unschedulable_pods": "SELECT namespace, pod, workload_kind, workload, since, until, message FROM history_unplaced",
    "rounds": """
        SELECT round, opened_at, offsets, digest, shards, nodes, judged, decisions, advice, verdicts,
            clashes, held
        FROM history_rounds""",
    "cost_over_time": """
        SELECT since, until, pool, nodes, cost / 1000000.0 AS cost, floor / 1000000.0 AS floor,
            target / 1000000.0 AS target, evictions AS evictions_needed
        FROM history_costs""",
    "nodes": """
        SELECT n.key AS node, n.pool, n.instance_type, n.zone, n.capacity_type, life.price / 1000000.0 AS price,
            life.estimated AS price_estimated,
            CASE WHEN n.deleting THEN 'Deleting' WHEN n.ready THEN 'Ready' ELSE 'NotReady' END AS status,
            {created} AS created_at, n.cpu / 1000.0 AS cpu, n.memory, coalesce(used.pods, 0) AS pods,
            coalesce(used.millicores, 0) / 1000.0 AS cpu_requested, coalesce(used.bytes, 0) AS memory_requested
        FROM current_nodes n
        LEFT JOIN history_nodes life ON life.node = n.key AND life.uid = n.uid
        LEFT JOIN (
            SELECT node, count(*) AS pods, sum(cpu) AS millicores, sum(memory) AS bytes
            FROM current_pods WHERE phase <> 'Finished' GROUP BY node
        ) used ON used.node = n.key""",
    "pods": """
        SELECT namespace, name AS pod, uid, owner, nullif(node, '') AS node,
            CASE WHEN terminating THEN 'Terminating' WHEN unschedulable THEN 'Unschedulable' ELSE phase END AS status,
            {created} AS created_at, cpu / 1000.0 AS cpu, memory, priority
        FROM current_pods""",
}
CREATED = {
    "sqlite": "strftime('%Y-%m-%d %H:%M:%f', nullif(created, 0) / 1000.0, 'unixepoch')",
    "postgresql": "TIMESTAMP 'epoch' + nullif(created, 0) * INTERVAL '1 millisecond'",
}


def create(name, key, indexes, /, **columns):
    table = f"history_{name}"
    op.create_table(
        table,
        *(sa.Column(n, kind, primary_key=n in key.split(), autoincrement=False) for n, kind in columns.items()),
    )
    for index in indexes:
        op.create_index(f"{table}_by_{index.split()[0]}", table, index.split())


def upgrade():
    # fmt: off
    create("cursor", "id", (), id=INT, mark=BIG, time=TIME, memory=BYTES)
    create(
        "rounds", "round", ["opened_at"],
        round=BIG, opened_at=TIME, offsets=TEXT, digest=TEXT, shards=INT, nodes=INT, judged=INT,
        decisions=INT, advice=INT, verdicts=INT, clashes=INT, held=TEXT,
    )
    create(
        "decisions", "id", ["decided_at", "ended_at"],
        id=TEXT, round=BIG, decided_at=TIME, reason=TEXT, message=TEXT, nodes_removed=TEXT, nodes_launched=TEXT,
        instance_types=TEXT, moves=INT, evictions=INT, expected_saving=BIG, realised_saving=BIG, outcome=TEXT,
        outcome_message=TEXT, ended_at=TIME, offsets=TEXT,
    )
    create("decision_nodes", "decision name", ["node"], decision=TEXT, name=TEXT, change=TEXT, node=TEXT, pool=TEXT)
    create(
        "nodes", "node uid", ["removed_at"],
        node=TEXT, uid=TEXT, pool=TEXT, instance_type=TEXT, zone=TEXT, capacity_type=TEXT, price=BIG, estimated=INT,
        created_at=TIME, removed_at=TIME, actor=TEXT, cause=TEXT, decision=TEXT,
    )
    create(
        "moves", "pod uid",
        ["evicted_at", "workload evicted_at", "namespace evicted_at", "node", "decision", "successor"],
        pod=TEXT, uid=TEXT, namespace=TEXT, workload_kind=TEXT, workload=TEXT, node=TEXT, pool=TEXT, evicted_at=TIME,
        actor=TEXT, cause=TEXT, decision=TEXT, planned_node=TEXT, actual_node=TEXT, successor=TEXT, landed_at=TIME,
    )
    create(
        "verdicts", "node since round", ["until node"],
        node=TEXT, since=TIME, round=BIG, until=TIME, pool=TEXT, action=TEXT, reason=TEXT, message=TEXT, blocker=TEXT,
        saving=BIG,
    )
    create(
        "unplaced", "key since", ["until key"],
        key=TEXT, since=TIME, until=TIME, namespace=TEXT, pod=TEXT, workload_kind=TEXT, workload=TEXT, message=TEXT,
    )
    create(
        "costs", "since pool", ["until pool"],
        since=TIME, pool=TEXT, until=TIME, nodes=INT, cost=BIG, floor=BIG, target=BIG, evictions=INT,
    )
    create("pictures", "taken_at", (), taken_at=TIME, loads=BYTES)
    # fmt: on
    created = CREATED[op.get_bind().dialect.name]
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query.format(created=created)}")
