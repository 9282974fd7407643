"""The scenarios: each is a topology of servers and agents, and the faults that apply to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, cycle, islice
from random import Random

from deploy.services import KafkaCluster, KafkaServer, RedisCluster, RedisServer, ReplicatedRedis
from tests.chaos.faults import Fault, agents, kafka_brokers, long_outages, producer, redis_nodes
from tests.chaos.system import Kafka, Redis


@dataclass(frozen=True)
class Scenario:
    """`one_time_faults` are expensive or permanent. `repeated_faults` fill the plan up to `fault_count`."""

    name: str
    fault_count: int
    one_time_faults: Sequence[Fault] = ()
    repeated_faults: Sequence[Fault] = ()
    kafka_type: type[Kafka] = KafkaServer
    redis_type: type[Redis] = RedisServer
    roles: Sequence[str] = ("worker", "worker", "scorer")
    partition_count: int = 3
    post_count: int = 12_000
    short_timers: bool = True

    def plan_faults(self, seed: int) -> list[Fault]:
        """Return the faults in random order, or in their listed order if none is repeated."""
        plan = list(islice(chain(self.one_time_faults, cycle(self.repeated_faults)), self.fault_count))
        if self.repeated_faults:
            Random(seed).shuffle(plan)
        return plan


_PRODUCER_FAULTS = (
    producer.send_duplicates,
    producer.send_bad_messages,
    producer.abort_transaction,
    producer.send_in_reverse,
    producer.leave_partition_idle,
)

# In starting order. The long outages are mostly idle time, so the other scenarios run beside them.
SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        Scenario(
            "redis-outage",
            fault_count=2,
            one_time_faults=(long_outages.pause_redis_over_five_minutes, long_outages.fail_over_to_standbys),
            roles=("worker", "worker", "scorer", "scorer"),
            partition_count=1,
            post_count=3000,
            short_timers=False,
        ),
        Scenario(
            "single-node",
            fault_count=68,
            one_time_faults=(
                producer.replay_all_messages,
                redis_nodes.flush_redis,
                agents.start_more_workers_than_partitions,
                kafka_brokers.add_partition,
            ),
            repeated_faults=(
                agents.kill_worker,
                agents.kill_worker_during_compaction,
                agents.kill_scorer_with_due_windows,
                agents.pause_worker,
                agents.pause_scorer,
                agents.replace_worker_gracefully,
                kafka_brokers.restart_broker,
                redis_nodes.restart_redis,
                redis_nodes.roll_back_redis,
                redis_nodes.pause_redis,
                redis_nodes.exhaust_redis_memory,
                *_PRODUCER_FAULTS,
            ),
            post_count=30_000,
        ),
        Scenario(
            "kafka-cluster",
            fault_count=32,
            one_time_faults=(kafka_brokers.pause_partition_leader, kafka_brokers.stop_partition_leader),
            repeated_faults=(
                kafka_brokers.kill_partition_leader,
                kafka_brokers.kill_group_coordinator,
                agents.pause_worker,
                *_PRODUCER_FAULTS,
            ),
            kafka_type=KafkaCluster,
        ),
        Scenario(
            "kafka-outage",
            fault_count=1,
            one_time_faults=(long_outages.kill_broker_over_five_minutes,),
            roles=("worker", "scorer"),
            post_count=3000,
            short_timers=False,
        ),
        Scenario(
            "redis-cluster",
            fault_count=40,
            one_time_faults=(redis_nodes.flush_cluster_node, agents.kill_worker_during_compaction),
            repeated_faults=(
                redis_nodes.roll_back_catalog_node,
                *[redis_nodes.roll_back_next_cluster_node] * 3,
                agents.pause_worker,
                *_PRODUCER_FAULTS,
            ),
            redis_type=RedisCluster,
            post_count=6000,
        ),
        Scenario(
            "redis-replica",
            fault_count=64,
            one_time_faults=(agents.kill_worker_during_compaction,),
            repeated_faults=(
                *[redis_nodes.fail_over_to_replica, redis_nodes.fail_over_to_lagging_replica] * 2,
                *_PRODUCER_FAULTS,
            ),
            redis_type=ReplicatedRedis,
        ),
    )
}
