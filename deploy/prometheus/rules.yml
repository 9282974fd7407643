# Each alert has a section of its name in docs/runbook.md, and a case in a *_test.yml.
groups:
  - name: needstream
    rules:
      - record: topic:needstream_lag_messages:sum
        expr: sum by (job, topic) (needstream_lag_messages)

      - alert: NeedstreamWorkerDown
        expr: absent(up{job="needstream-worker"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No worker answers, so no post is being read."
          runbook: docs/runbook.md#needstreamworkerdown

      - alert: NeedstreamScorerDown
        expr: absent(up{job="needstream-scorer"} == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No scorer answers, so no forecast is being made."
          runbook: docs/runbook.md#needstreamscorerdown

      - alert: NeedstreamRestarting
        expr: changes(process_start_time_seconds{job=~"needstream-.+"}[30m]) > 3
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} keeps restarting."
          runbook: docs/runbook.md#needstreamrestarting

      - alert: NeedstreamDependencyDown
        expr: min by (job, dependency) (needstream_dependency_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} is waiting for {{ $labels.dependency }}."
          runbook: docs/runbook.md#needstreamdependencydown

      - alert: NeedstreamStalled
        expr: |
          time() - needstream_last_progress_timestamp_seconds > 300
          unless on (job, instance) needstream_dependency_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has work waiting and makes no progress."
          runbook: docs/runbook.md#needstreamstalled

      - alert: NeedstreamLagGrowing
        expr: |
          topic:needstream_lag_messages:sum{topic="posts"} > 10000
          and deriv(topic:needstream_lag_messages:sum[10m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Posts arrive faster than {{ $labels.job }} reads them."
          runbook: docs/runbook.md#needstreamlaggrowing

      - alert: NeedstreamDeadLetters
        expr: |
          sum(rate(needstream_posts_total{outcome="dead_lettered"}[15m])) / sum(rate(needstream_posts_total[15m])) > 0.01
          and sum(increase(needstream_posts_total{outcome="dead_lettered"}[15m])) >= 10
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of posts are dead-lettered."
          runbook: docs/runbook.md#needstreamdeadletters

      - alert: NeedstreamWatermarkStuck
        expr: |
          max(needstream_watermark_timestamp_seconds) <= max(needstream_watermark_timestamp_seconds offset 1h)
          and (sum(increase(needstream_posts_total[1h])) > 0 or sum(needstream_lag_messages{topic="posts"}) > 0)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Posts arrive, but event time has not moved on for an hour."
          runbook: docs/runbook.md#needstreamwatermarkstuck

      - alert: NeedstreamMonthNotClosed
        expr: time() - (max(needstream_closed_through_timestamp_seconds) > 0) > 36 * 86400
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: "A month that ended five days ago or more is still open."
          runbook: docs/runbook.md#needstreammonthnotclosed

      - alert: NeedstreamCompactionStuck
        expr: |
          max(needstream_pending_segments) > 0
          unless sum(increase(needstream_stage_duration_seconds_count{stage="compact"}[30m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Stored batches wait, and no compaction finishes."
          runbook: docs/runbook.md#needstreamcompactionstuck

      - alert: NeedstreamForecastOverdue
        expr: |
          max(needstream_due_windows) > 0
          unless sum(increase(needstream_stage_duration_seconds_count{stage="score"}[15m])) > 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "A closed month lacks its forecast, and nothing is being scored."
          runbook: docs/runbook.md#needstreamforecastoverdue

      - alert: NeedstreamRedisNearlyFull
        expr: max(needstream_redis_memory_usage_ratio) > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Redis uses over 80% of its maxmemory."
          runbook: docs/runbook.md#needstreamredisnearlyfull
