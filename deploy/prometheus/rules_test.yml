# promtool test rules deploy/prometheus/rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: one of two workers dies, then the other vanishes
    interval: 1m
    input_series:
      - series: 'up{job="needstream-worker",instance="a"}'
        values: 1x5 0x30
      - series: 'up{job="needstream-worker",instance="b"}'
        values: 1x15 stale
    alert_rule_test:
      - { eval_time: 15m, alertname: NeedstreamWorkerDown, exp_alerts: [] }
      - eval_time: 20m
        alertname: NeedstreamWorkerDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "No worker answers, so no post is being read."
              runbook: docs/runbook.md#needstreamworkerdown

  - name: the scorer dies
    interval: 1m
    input_series:
      - series: 'up{job="needstream-scorer",instance="s"}'
        values: 1x10 0x30
    alert_rule_test:
      - { eval_time: 13m, alertname: NeedstreamScorerDown, exp_alerts: [] }
      - eval_time: 20m
        alertname: NeedstreamScorerDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "No scorer answers, so no forecast is being made."
              runbook: docs/runbook.md#needstreamscorerdown

  - name: one restart is no alarm, and a loop is
    interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="needstream-worker",instance="a"}'
        values: 1x5 2x10 3+1x10
    alert_rule_test:
      - { eval_time: 15m, alertname: NeedstreamRestarting, exp_alerts: [] }
      - eval_time: 25m
        alertname: NeedstreamRestarting
        exp_alerts:
          - exp_labels: { severity: critical, job: needstream-worker, instance: a }
            exp_annotations:
              summary: "a keeps restarting."
              runbook: docs/runbook.md#needstreamrestarting

  - name: Redis blinks, then stays away
    interval: 1m
    input_series:
      - series: 'needstream_dependency_up{job="needstream-worker",instance="a",dependency="redis"}'
        values: 1 0 1x8 0x10
      - series: 'needstream_dependency_up{job="needstream-worker",instance="a",dependency="kafka"}'
        values: 1x21
    alert_rule_test:
      - { eval_time: 1m, alertname: NeedstreamDependencyDown, exp_alerts: [] }
      - { eval_time: 5m, alertname: NeedstreamDependencyDown, exp_alerts: [] }
      - eval_time: 15m
        alertname: NeedstreamDependencyDown
        exp_alerts:
          - exp_labels: { severity: critical, job: needstream-worker, dependency: redis }
            exp_annotations:
              summary: "needstream-worker is waiting for redis."
              runbook: docs/runbook.md#needstreamdependencydown

  - name: one worker stalls, and the other only waits for Kafka
    interval: 1m
    input_series:
      - series: 'needstream_last_progress_timestamp_seconds{job="needstream-worker",instance="a"}'
        values: 0+60x10 600x20
      - series: 'needstream_last_progress_timestamp_seconds{job="needstream-worker",instance="b"}'
        values: 0x30
      - series: 'needstream_dependency_up{job="needstream-worker",instance="b",dependency="kafka"}'
        values: 0x30
    alert_rule_test:
      - { eval_time: 14m, alertname: NeedstreamStalled, exp_alerts: [] }
      - eval_time: 20m
        alertname: NeedstreamStalled
        exp_alerts:
          - exp_labels: { severity: critical, job: needstream-worker, instance: a }
            exp_annotations:
              summary: "a has work waiting and makes no progress."
              runbook: docs/runbook.md#needstreamstalled

  - name: a backlog shrinks, then grows
    interval: 1m
    input_series:
      - series: 'needstream_lag_messages{job="needstream-worker",instance="a",topic="posts",partition="0"}'
        values: 900000-20000x30 300000+5000x40
    alert_rule_test:
      - { eval_time: 30m, alertname: NeedstreamLagGrowing, exp_alerts: [] }
      - eval_time: 60m
        alertname: NeedstreamLagGrowing
        exp_alerts:
          - exp_labels: { severity: warning, job: needstream-worker, topic: posts }
            exp_annotations:
              summary: "Posts arrive faster than needstream-worker reads them."
              runbook: docs/runbook.md#needstreamlaggrowing

  - name: a few bad posts, then a broken producer
    interval: 1m
    input_series:
      - series: 'needstream_posts_total{outcome="accepted"}'
        values: 0+1000x60
      - series: 'needstream_posts_total{outcome="dead_lettered"}'
        values: 0+2x30 60+100x30
    alert_rule_test:
      - { eval_time: 30m, alertname: NeedstreamDeadLetters, exp_alerts: [] }
      - eval_time: 50m
        alertname: NeedstreamDeadLetters
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Over 1% of posts are dead-lettered."
              runbook: docs/runbook.md#needstreamdeadletters

  - name: event time moves, stands while nothing arrives, and stands while posts arrive
    interval: 1m
    input_series:
      - series: 'needstream_watermark_timestamp_seconds{job="needstream-worker",instance="a"}'
        values: 1000+60x90 6400x150
      - series: 'needstream_watermark_timestamp_seconds{job="needstream-worker",instance="b"}'
        values: 0x240
      - series: 'needstream_posts_total{outcome="accepted"}'
        values: 0+10x90 900x100 900+10x50
    alert_rule_test:
      - { eval_time: 90m, alertname: NeedstreamWatermarkStuck, exp_alerts: [] }
      - { eval_time: 185m, alertname: NeedstreamWatermarkStuck, exp_alerts: [] }
      - eval_time: 220m
        alertname: NeedstreamWatermarkStuck
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Posts arrive, but event time has not moved on for an hour."
              runbook: docs/runbook.md#needstreamwatermarkstuck

  - name: compaction keeps up, then stops
    interval: 1m
    input_series:
      - series: 'needstream_pending_segments'
        values: 40x100
      - series: 'needstream_stage_duration_seconds_count{stage="compact"}'
        values: 0+1x40 40x60
    alert_rule_test:
      - { eval_time: 40m, alertname: NeedstreamCompactionStuck, exp_alerts: [] }
      - eval_time: 95m
        alertname: NeedstreamCompactionStuck
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Stored batches wait, and no compaction finishes."
              runbook: docs/runbook.md#needstreamcompactionstuck

  - name: a scorer works through a backlog, then stops
    interval: 1m
    input_series:
      - series: 'needstream_due_windows'
        values: 5x90
      - series: 'needstream_stage_duration_seconds_count{stage="score"}'
        values: 0+1x40 40x50
    alert_rule_test:
      - { eval_time: 40m, alertname: NeedstreamForecastOverdue, exp_alerts: [] }
      - eval_time: 80m
        alertname: NeedstreamForecastOverdue
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "A closed month lacks its forecast, and nothing is being scored."
              runbook: docs/runbook.md#needstreamforecastoverdue

  - name: Redis fills up
    interval: 1m
    input_series:
      - series: 'needstream_redis_memory_usage_ratio{job="needstream-worker",instance="a"}'
        values: 0.5x20 0.9x20
    alert_rule_test:
      - { eval_time: 20m, alertname: NeedstreamRedisNearlyFull, exp_alerts: [] }
      - eval_time: 35m
        alertname: NeedstreamRedisNearlyFull
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Redis uses over 80% of its maxmemory."
              runbook: docs/runbook.md#needstreamredisnearlyfull
