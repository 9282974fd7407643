"""Real Kafka and Redis servers on loopback, for the tests and for running without Docker."""

from deploy.services.kafka_cluster import KafkaCluster
from deploy.services.kafka_server import KafkaServer
from deploy.services.programs import require_program
from deploy.services.redis_cluster import RedisCluster
from deploy.services.redis_server import RedisServer
from deploy.services.replicated_redis import ReplicatedRedis
from deploy.services.server import find_free_port, wait_until
from deploy.services.tcp_proxy import TcpProxy

__all__ = [
    "KafkaCluster",
    "KafkaServer",
    "RedisCluster",
    "RedisServer",
    "ReplicatedRedis",
    "TcpProxy",
    "find_free_port",
    "require_program",
    "wait_until",
]
