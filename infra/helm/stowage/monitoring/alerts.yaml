# Prometheus rules, for a scrape job named stowage.
groups:
  - name: stowage
    rules:
      - alert: StowageDown
        expr: absent(up{job="stowage"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Stowage process answers. With the ec2 provider, pending pods get no nodes.
      - alert: StowageRoleVacant
        expr: max by (role) (stowage_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No process holds the {{ $labels.role }} lease. Check the database and that role's log."
      - alert: StowageViewStale
        expr: min(stowage_view_age_seconds) > 60 or max(stowage_view_complete) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The view of the cluster is stale or incomplete, so nothing is disrupted. `stowage status` says why.
      - alert: StowageNoRounds
        expr: time() - max(stowage_last_round_timestamp_seconds) > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No round has closed for ten minutes. Check the arbiter.
      - alert: StowageLagging
        expr: max by (consumer) (stowage_log_lag_records) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.consumer }} is {{ $value }} records behind the log."
      - alert: StowageRoundsNearDeadline
        expr: max(stowage_shard_seconds) > 0.8 * max(stowage_round_deadline_seconds)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A shard takes over 80% of the round's deadline. Add processors or CPU.
      - alert: StowageShardsMissed
        expr: sum(increase(stowage_missed_shards_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Rounds keep closing without some shards, so some nodes are not judged. Check the processors.
      - alert: StowagePaused
        expr: max(stowage_paused) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Disruption is paused, by a person or by the circuit breaker. `stowage status` gives the reason.
      - alert: StowagePodsUnschedulable
        expr: max(stowage_unschedulable_pods) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pods have no place. `stowage explain pod/NAMESPACE/NAME` says why."
      - alert: StowageRecordsLost
        expr: sum(increase(stowage_records_lost_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Records of the log were unreadable or gone. The view is rebuilt by a relist; history may have a gap.
      - alert: StowageRoleFailing
        expr: sum by (role) (increase(stowage_role_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} keeps failing and starting again. Its log has the error."
