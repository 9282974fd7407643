import json
from collections import Counter
from datetime import UTC, datetime

import msgspec

from deploy.services import wait_until
from needstream.core.months import get_month_start, to_month_number
from needstream.store.connection import open_store
from needstream.streaming.messages import MESSAGES
from tests.chaos import verifier
from tests.chaos.faults import agents, producer, redis_nodes
from tests.chaos.posts import generate_post_messages
from tests.chaos.run import RunSettings, inject_faults
from tests.chaos.scenarios import SCENARIOS, Scenario
from tests.chaos.verifier import create_topic_reader, find_topic_differences, store_differences


def test_two_workers_and_scorer_equal_file_run(stream, tmp_path, run_cli):
    messages, posts = generate_post_messages(1500, months=13), tmp_path / "posts.jsonl"
    posts.write_bytes(b"\n".join(value for _, value in messages))
    stream.start_worker(), stream.start_worker(), stream.start_scorer()
    run_cli("run", posts, "--workspace", tmp_path / "clean")
    clean, read = open_store(tmp_path / "clean"), create_topic_reader(stream.kafka.servers, stream.kafka.prefix)
    stream.wait_for_status(lambda status: status.workers == 2)

    def read_revisions():
        return {
            (forecast["category"], forecast["month"]): forecast["revision"]
            for forecast in stream.read_messages("forecasts")
        }

    stream.send_messages(messages[100:])
    stream.wait_until_settled()
    first = wait_until(lambda: len(revisions := read_revisions()) == 4 and revisions)
    assert any("differ" in difference for difference in store_differences(clean, stream.store))

    assert "Sent 1,500 posts" in run_cli("send", posts, *stream.flags).out
    stream.wait_until_settled()
    assert [*store_differences(clean, stream.store), *find_topic_differences(clean, stream.store, read)] == []
    late = read_revisions()
    assert all(late[key] > first[key] for key in first)

    stale = stream.read_messages("forecasts")[0]
    stream.send_messages(
        [(f"{stale['category']}/{stale['month']}".encode(), json.dumps(stale, separators=(",", ":")).encode())],
        "forecasts",
    )
    wait_until(lambda: read_revisions() == late, "a paused scorer's late message to be followed by the current one")

    stream.flush_redis()
    stream.wait_until_settled()
    assert [*store_differences(clean, stream.store), *find_topic_differences(clean, stream.store, read)] == []
    assert all(read_revisions()[key] >= late[key] for key in late)

    status = json.loads(run_cli("status", *stream.flags, "--workspace", stream.workspace, "--format", "json").out)
    assert (status["workers"], status["scorers"], status["accounts"]["read"]) == (2, 1, 2900)
    for topic in ("intents", "windows", "forecasts"):
        line, *_ = run_cli("tail", topic, *stream.flags, "--until-end").out.splitlines()
        assert msgspec.json.decode(line, type=MESSAGES[topic]).schema_version == 1


def test_burst_in_open_month_is_alerted_once(stream):
    def build_posts(months_ago, text, count):
        date = get_month_start(to_month_number(datetime.now(UTC)) - months_ago).isoformat()
        names = [f"{months_ago} {text} {number}" for number in range(count)]
        return [(None, json.dumps({"id": name, "author": name, "date": date, "text": text}).encode()) for name in names]

    baseline = [message for age in range(7) for message in build_posts(age, "I like the wide handle and the lid.", 60)]
    stream.send_messages([*baseline, *build_posts(0, "It needs wireless charging.", 40)])
    stream.start_worker(), stream.start_scorer()
    (alert,) = wait_until(lambda: stream.read_messages("alerts"))
    assert (alert["phrase"], alert["posts"]) == ("wireless charging", 40)
    stream.send_messages(
        [
            *build_posts(0, "It really needs wireless charging.", 10),
            *build_posts(0, "I wish it had a touch screen.", 40),
        ]
    )
    wait_until(lambda: any("touch screen" in alert["phrase"] for alert in stream.read_messages("alerts")))
    assert len(stream.read_messages("alerts")) == 2


def test_short_chaos_run_equals_file_run(tmp_path, kafka_server, prefix):
    faults = [
        agents.kill_worker_during_compaction,
        redis_nodes.exhaust_redis_memory,
        agents.pause_worker,
        producer.send_bad_messages,
        redis_nodes.roll_back_redis,
        producer.abort_transaction,
    ]
    scenario = Scenario("short", len(faults), faults, post_count=1800)
    settings = RunSettings(tmp_path, month_count=13, seed=1, topic_prefix=prefix)
    with inject_faults(scenario, settings, kafka_server, Counter()) as verifier_arguments:
        assert verifier.main(*verifier_arguments) == 0
    logs = [line for log in tmp_path.glob("short/worker-*/log") for line in log.read_text().splitlines()]
    assert {"time", "level", "message"} <= set.intersection(*(set(json.loads(line)) for line in logs))
    assert not any("I like the" in line or "cut off" in line for line in logs)


def test_default_chaos_plans_include_every_fault_and_total_200():
    plans = [(scenario, scenario.plan_faults(seed=0)) for scenario in SCENARIOS.values()]
    assert sum(len(plan) for _, plan in plans) >= 200
    assert all(set(plan) == {*scenario.one_time_faults, *scenario.repeated_faults} for scenario, plan in plans)
