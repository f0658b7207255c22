"""Every metric that /metrics serves."""

from prometheus_client import Counter, Gauge

LAG = Gauge("stowage_log_lag_records", "Records written and not yet consumed.", ["consumer"])
VIEW_AGE = Gauge("stowage_view_age_seconds", "Age of the oldest sync mark; NaN while the cluster is being listed.")
VIEW_COMPLETE = Gauge("stowage_view_complete", "1 while the view can be trusted.")
LEADER = Gauge("stowage_leader", "1 while this process holds the role's lease.", ["role"])
NODES = Gauge("stowage_nodes", "Nodes in the view.")
PODS = Gauge("stowage_pods", "Pods in the view.")
UNSCHEDULABLE = Gauge("stowage_unschedulable_pods", "Pods that the scheduler has found no node for.")
IN_FLIGHT = Gauge("stowage_decisions_in_flight", "Decisions that have not ended.")
PAUSED = Gauge("stowage_paused", "1 while disruption is paused.")
POOL_ACTED_ON = Gauge("stowage_pool_acted_on", "1 if Stowage may change the pool.", ["pool"])
COST = Gauge("stowage_cost_dollars_per_hour", "What the pool's nodes cost.", ["pool"])
FLOOR = Gauge("stowage_floor_dollars_per_hour", "The pool's part of the lower bound on cost.", ["pool"])
LAST_ROUND = Gauge("stowage_last_round_timestamp_seconds", "When the last round that closed was opened.")
JUDGED = Gauge("stowage_nodes_judged_ratio", "The share of nodes judged in the last full round.")
ROUND_DEADLINE = Gauge("stowage_round_deadline_seconds", "How long a round waits for its shards.")

# These move only in the process that does the work.
ROUND_SECONDS = Gauge("stowage_round_seconds", "How long the last full round took.")
SHARD_SECONDS = Gauge("stowage_shard_seconds", "How long each shard took in the last full round.", ["shard"])
ROUNDS = Counter("stowage_rounds", "Rounds closed.", ["kind"])
MISSED_SHARDS = Counter("stowage_missed_shards", "Shards that had not answered by a round's deadline.")
DECISIONS = Counter("stowage_decisions", "Decisions made, not counting advice.", ["reason"])
DECISIONS_ENDED = Counter("stowage_decisions_ended", "Decisions that the actuator ended.", ["outcome"])
EVICTIONS = Counter("stowage_evictions", "Pods evicted.")
RECORDS_LOST = Counter("stowage_records_lost", "Records of the log that were gone or could not be decoded.")
FAILURES = Counter("stowage_role_failures", "Times that a role failed and was started again.", ["role"])
