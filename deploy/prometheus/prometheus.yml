global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

# The rules and the dashboard rely on these two job names. A name gives the address of every replica.
scrape_configs:
  - job_name: needstream-worker
    dns_sd_configs: [{ names: [worker], type: A, port: 9464 }]
  - job_name: needstream-scorer
    dns_sd_configs: [{ names: [scorer], type: A, port: 9465 }]
