# A rule that takes weeks to fire, at a step that keeps the test quick.
rule_files: [rules.yml]
evaluation_interval: 6h

tests:
  - name: a month stays open past its grace
    interval: 6h
    input_series:
      - series: 'needstream_closed_through_timestamp_seconds{job="needstream-worker",instance="a"}'
        values: 86400x160
    alert_rule_test:
      - { eval_time: 34d, alertname: NeedstreamMonthNotClosed, exp_alerts: [] }
      - eval_time: 38d
        alertname: NeedstreamMonthNotClosed
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "A month that ended five days ago or more is still open."
              runbook: docs/runbook.md#needstreammonthnotclosed
