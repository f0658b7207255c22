"""The embedded log, leases, positions and current resources."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def key(name, kind=sa.Text):
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def required(kind, *names):
    return [sa.Column(name, kind, nullable=False) for name in names]


def upgrade():
    op.create_table(
        "log_partitions",
        key("part", sa.Integer),
        *required(sa.Text, "identity"),
        *required(sa.BigInteger, "first_offset", "next_offset"),
    )
    op.create_table(
        "log_records", key("part", sa.Integer), key("record_offset", sa.BigInteger), *required(sa.LargeBinary, "data")
    )
    op.create_table(
        "log_checkpoints",
        key("id", sa.BigInteger),
        *required(sa.BigInteger, "time"),
        *required(sa.Text, "offsets"),
        *required(sa.LargeBinary, "data"),
    )
    op.create_table("leases", key("role"), *required(sa.Text, "holder"), *required(sa.BigInteger, "epoch", "expires"))
    op.create_table(
        "positions",
        key("consumer"),
        key("part", sa.Integer),
        *required(sa.Text, "log_identity"),
        *required(sa.BigInteger, "next_offset"),
        *required(sa.Text, "epochs"),
    )
    op.create_table("processes", key("name"), *required(sa.BigInteger, "seen"), *required(sa.Text, "report"))
    op.create_table(
        "set_aside",
        key("part", sa.Integer),
        key("record_offset", sa.BigInteger),
        *required(sa.BigInteger, "time"),
        *required(sa.Text, "error"),
        *required(sa.LargeBinary, "data"),
    )
    op.create_table(
        "current_nodes",
        key("key"),
        *required(sa.Integer, "part"),
        *required(sa.Text, "uid", "pool", "instance_type", "zone", "capacity_type", "provider_id"),
        *required(sa.Boolean, "ready", "deleting"),
        *required(sa.BigInteger, "created", "cpu", "memory", "max_pods"),
        *required(sa.Text, "labels", "taints"),
    )
    op.create_table(
        "current_pods",
        key("key"),
        *required(sa.Integer, "part"),
        *required(sa.Text, "uid", "namespace", "name", "owner", "node", "phase"),
        *required(sa.Boolean, "ready", "terminating", "unschedulable"),
        *required(sa.BigInteger, "created", "cpu", "memory", "priority"),
    )
    op.create_table(
        "current_objects", key("kind"), key("key"), *required(sa.Integer, "part"), *required(sa.Text, "body")
    )
