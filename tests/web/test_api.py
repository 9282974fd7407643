import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import httpx
import jsonschema
import pytest
from fastapi.testclient import TestClient

from needstream.core.errors import NeedstreamError
from needstream.explore.explorer import Explorer
from needstream.posts.limits import MAX_ROW_BYTES
from needstream.store.corrections import Correction, add_corrections
from needstream.streaming.settings import KafkaSettings
from needstream.streaming.tailing import tail_topic
from needstream.web.app import build_app
from needstream.web.auth import check_exposure
from needstream.workspace import Workspace

pytest_plugins = ["tests.explore.fixtures"]

TOKEN = "a-token-for-the-tests"
HIDE_REQUEST = {"hide": ["battery life"]}
JSON_HEADERS = {"Content-Type": "application/json"}


def test_responses_match_openapi_schemas(client):
    document = client.get("/openapi.json").json()
    operations = [(path, *item) for path, methods in document["paths"].items() for item in methods.items()]
    for path, method, operation in operations:
        body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
        query = {"text": "wireless charging", "format": "csv"}
        response = client.request(method, path, params=query, json=body["examples"][0] if body else None)
        assert response.status_code == 200, response.text
        if path != "/api/export":
            schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
            assert schema
            jsonschema.validate(response.json(), {**schema, "components": document["components"]})
    assert len(operations) == 14


@pytest.mark.parametrize(
    ("url", "expected_text"),
    [
        ("forecast?category=cars", "The categories are"),
        ("forecast?month=June", "YYYY-MM"),
        ("forecast?month=2021-12", "Its forecasts run from 2022-10"),
        ("phrase", "text: Field required"),
        ("posts?text=bass&count=100000", "count:"),
        ("export?format=pdf", "format:"),
    ],
)
def test_invalid_query_returns_400_with_cause(client, url, expected_text):
    response = client.get(f"/api/{url}")
    assert response.status_code == 400 and expected_text in response.json()["detail"]


@pytest.mark.parametrize("path", ["edits", "intent", "posts"])
@pytest.mark.parametrize("body", [b"", b"{", b'{"hyde": []}', b"\xff", b"[" * 100_000, b'{"hide": ["\\ud800"]}'])
def test_invalid_body_returns_400(client, path, body):
    assert client.post(f"/api/{path}", content=body, headers=JSON_HEADERS).status_code == 400


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example:8000"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:9999"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Host": "[::1]:8000", "Origin": "http://[::1]:8000"}, 200),
        ({"Host": "localhost", "Sec-Fetch-Site": "same-origin"}, 200),
    ],
)
def test_writes_require_same_origin_or_non_browser_client(client, explorer, headers, status):
    assert client.post("/api/edits", json=HIDE_REQUEST, headers=headers).status_code == status
    assert bool(explorer.overview().edits.hidden) == (status == 200)


def test_non_loopback_host_header_gets_no_data(client):
    assert client.get("/api/overview", headers={"Host": "rebound.example"}).status_code == 403
    assert "headphones" not in client.get("/").text


def test_oversized_body_returns_413_with_or_without_content_length(client):
    for body in (b" " * (MAX_ROW_BYTES + 1), iter([b" " * MAX_ROW_BYTES, b"[]"])):
        assert client.post("/api/posts", content=body, headers=JSON_HEADERS).status_code == 413


def test_every_api_route_requires_configured_token(explorer):
    client = TestClient(build_app(explorer, TOKEN), "http://needs.example")
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for headers in ({}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": b"Bearer \xe9"}):
            assert {client.request(method, path, headers=headers).status_code for method in methods} == {401}
    assert client.get("/api/overview", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
    assert client.get("/healthz").status_code == 200


@pytest.mark.parametrize(
    ("host", "token"), [("0.0.0.0", None), ("", None), ("::", None), ("::", "short"), ("localhost", "")]
)
def test_check_exposure_rejects_missing_or_invalid_token(host, token):
    with pytest.raises(NeedstreamError, match="token"):
        check_exposure(host, token)


def test_intent_route_preserves_order_and_applies_corrections(client, explorer):
    texts = ["I will definitely buy this again.", "", "The box is blue.", "I will never buy this brand again."]

    def fetch_labels():
        intents = client.post("/api/intent", json={"texts": texts}).json()["intents"]
        return [[name for name in ("positive", "negative", "unknown") if intent[name]] for intent in intents]

    assert fetch_labels() == [["positive"], ["unknown"], ["unknown"], ["negative"]]
    add_corrections(explorer.workspace.store, [Correction("The box is blue.", positive=True)])
    assert fetch_labels()[2] == ["positive"]
    add_corrections(explorer.workspace.store, [Correction(reset=True), Correction(texts[0], positive=False)])
    assert fetch_labels() == [["unknown"], ["unknown"], ["unknown"], ["negative"]]
    assert client.post("/api/intent", json={"texts": []}).json()["intents"] == []
    assert client.post("/api/intent", json={"texts": ["a"] * 1001}).status_code == 400


def test_added_posts_are_counted_and_appear_in_open_month(client):
    now = datetime.now(UTC)
    texts = [f"I need the battery life for {use}." for use in ("work", "trips", "school")]
    posts = [{"id": text, "category": "headphones", "date": now.isoformat(), "text": text} for text in texts]
    counts = client.post(
        "/api/posts", json=[*posts, {"text": "No date."}, posts[0] | {"id": "gone", "text": "[deleted]"}]
    ).json()
    assert (counts["read"], counts["accepted"], counts["rejected"], sum(counts["skipped"].values())) == (5, 3, 1, 1)
    assert "date" in counts["causes"][0]
    assert client.post("/api/posts", json=posts).json()["duplicate"] == 3
    month = client.get("/api/newest-month").json()
    assert (month["month"], month["open"], month["by_day"][now.day - 1 :]) == (f"{now:%Y-%m}", True, [3])


def test_request_numbers_identical_posts_and_applies_deletions(client):
    anonymous = {"category": "headphones", "date": "2025-06-01", "text": "Great!"}
    post = anonymous | {"id": "7", "source": "shop"}
    client.post("/api/posts", json={"id": "7", "source": "shop", "date": None, "text": "[deleted]"})
    counts = client.post("/api/posts", json=[anonymous, anonymous, post]).json()
    assert (counts["accepted"], counts["skipped"]) == (2, {"deleted": 1})
    assert client.post("/api/posts", json=[anonymous, anonymous]).json()["duplicate"] == 2


def test_late_post_revises_forecast(client):
    before = client.get("/api/forecast").json()["forecast"]
    client.post("/api/posts", json={"category": "headphones", "date": "2025-06-01", "text": "I love the deep bass."})
    after = client.get("/api/forecast").json()["forecast"]
    assert (after["posts"], after["revision"]) == (before["posts"] + 1, before["revision"] + 1)


def test_concurrent_queries_match_sequential_queries(client):
    def fetch_phrase(month):
        return client.get("/api/phrase", params={"text": "deep bass", "month": month}).json()

    months = ["2023-01", "2025-01", "2024-01"] * 2
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(fetch_phrase, months)) == list(map(fetch_phrase, months))


def test_redis_workspace_is_read_and_posts_are_sent_to_kafka(explorer, redis_url, kafka_server, prefix):
    kafka, source = KafkaSettings(kafka_server.address, prefix), explorer.workspace.store
    with Workspace(redis_url) as live:
        client = TestClient(build_app(Explorer(live), kafka=kafka), "http://localhost")
        assert client.get("/api/overview").json()["categories"] == []
        for name in source.list_keys(""):
            live.store.put(name, source.get(name))
        client.post("/api/edits", json=HIDE_REQUEST)
        assert client.get("/api/phrase?text=battery life").json()["standing"]["status"] == "hidden"
        assert (
            client.post("/api/posts", json={"id": "7", "date": "2025-06-01", "text": "Fine."}).json()["accepted"] == 1
        )
    assert [json.loads(record.value)["id"] for record in tail_topic(kafka, "posts")] == ["7"]


def test_serve_listens_on_loopback_and_stops_cleanly(sample_directory, run_cli):
    arguments = [sys.executable, "-m", "needstream", "serve", "--workspace", sample_directory, "--port", "0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[1]
            assert address.startswith("http://127.0.0.1:")
            assert httpx.get(f"{address}healthz", timeout=60, trust_env=False).text == "ok\n"
            assert "Set another port (--port)" in run_cli("serve", "--port", httpx.URL(address).port, exit_code=1).err
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0
