# One machine. Run `make .env` first, which generates the passwords. See docs/operations.md.
# Local users can reach a container's own address too, so every listener that is not on its loopback has a password.
name: needstream

x-agent: &agent
  image: needstream:0.1.0
  pull_policy: build
  build: { context: ., dockerfile: deploy/Dockerfile }
  environment:
    NEEDSTREAM_KAFKA: kafka:19092
    NEEDSTREAM_KAFKA_USER: needstream
    NEEDSTREAM_KAFKA_PASSWORD: ${NEEDSTREAM_KAFKA_PASSWORD:?run make .env}
    NEEDSTREAM_KAFKA_MECHANISM: PLAIN
    NEEDSTREAM_KAFKA_TLS: "false"
    NEEDSTREAM_WORKSPACE: redis://redis:6379
    NEEDSTREAM_REDIS_PASSWORD: ${NEEDSTREAM_REDIS_PASSWORD:?run make .env}
    # With no value here, it comes from your shell, as in "soap=soap,-soap opera;tents=tent".
    NEEDSTREAM_CATEGORY:
  depends_on:
    kafka: { condition: service_healthy }
    redis: { condition: service_healthy }
  restart: unless-stopped
  stop_grace_period: 60s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: [/tmp] # compaction spills there, so it is on disk

services:
  kafka:
    image: apache/kafka:4.1.1
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,LOCAL://127.0.0.1:9094,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092,LOCAL://127.0.0.1:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:SASL_PLAINTEXT,HOST:SASL_PLAINTEXT,LOCAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_SASL_ENABLED_MECHANISMS: PLAIN
      KAFKA_LISTENER_NAME_INSIDE_PLAIN_SASL_JAAS_CONFIG: &login >-
        org.apache.kafka.common.security.plain.PlainLoginModule required
        user_needstream="${NEEDSTREAM_KAFKA_PASSWORD:?run make .env}";
      KAFKA_LISTENER_NAME_HOST_PLAIN_SASL_JAAS_CONFIG: *login
      KAFKA_INTER_BROKER_LISTENER_NAME: LOCAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "127.0.0.1:9094"]
      interval: 30s
      timeout: 20s
      start_period: 90s
    restart: unless-stopped

  redis:
    image: redis:7.4
    command: [redis-server, /etc/redis.conf]
    configs: [{ source: redis, target: /etc/redis.conf }]
    environment:
      REDISCLI_AUTH: ${NEEDSTREAM_REDIS_PASSWORD:?run make .env}
      REDIS_MAXMEMORY: ${REDIS_MAXMEMORY:-4gb} # only so that a new value recreates the container
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      start_period: 300s
    restart: unless-stopped

  worker:
    <<: *agent
    command: [worker, --metrics-port, "9464"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
      start_period: 120s

  scorer:
    <<: *agent
    image: needstream-scorer:0.1.0 # two builds under one name would race
    command: [scorer, --metrics-port, "9465"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9465/readyz')"]
      start_period: 120s

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    restart: unless-stopped

configs:
  redis: # a file, since `ps` shows a container's command line to every local user
    content: |
      requirepass "${NEEDSTREAM_REDIS_PASSWORD:?run make .env}"
      appendonly yes
      maxmemory ${REDIS_MAXMEMORY:-4gb}
      maxmemory-policy noeviction

volumes:
  kafka:
  redis:
  prometheus:
