apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: needstream
spec:
  jobLabel: app # gives the job names that the rules and the dashboard use
  selector:
    matchExpressions:
      - { key: app, operator: In, values: [needstream-worker, needstream-scorer] }
  podMetricsEndpoints:
    - port: metrics
