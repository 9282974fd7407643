import json
import random

import polars as pl
import pytest

from needstream.posts.messages import decode_messages, encode_posts
from needstream.posts.schema import POST_SCHEMA

VALID_MESSAGE = b'{"text": "Great!", "date": "2020-01-31"}'


def decode_values(values, now, first_offset=0):
    return decode_messages(values, [f"offset {first_offset + offset}" for offset in range(len(values))], now)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (None, "tombstone"),
        (b"", "empty"),
        (b'{"text": "secret', "stops in the middle"),
        (b"secret", "not valid JSON"),
        (b'"secret"', "not a JSON object"),
        (b"[1, 2, 3]", "not a JSON object"),
        (b'{"text": "secret \xff", "date": "2020-01-31"}', "not UTF-8"),
        (b'{"secret": 1}', "no text field"),
        (b'{"text": {"a": "secret"}, "date": "2020-01-31"}', "list or an object"),
        (b'{"text": "secret", "date": null}', "no date"),
        (b'{"text": "secret", "date": "secret"}', "cannot be read"),
        (b'{"text": "secret", "date": -1000}', "cannot be read"),
        (b'{"text": "secret", "date": "03/04/2020"}', "unknown order"),
        (b'{"text": "secret", "date": "1989-12-31"}', "before 1990"),
        (b'{"text": "secret", "date": "2025-06-16T00:00:01Z"}', "future"),
        (VALID_MESSAGE.replace(b"Great!", b"secret " * 15_000), "longer than 100,000"),
        (VALID_MESSAGE[:-1] + b', "id": "' + b"x" * 4001 + b'"}', "longer than 4,000"),
        (VALID_MESSAGE[:-1] + b', "a": ' + b"[" * 100 + b"]" * 100 + b"}", "nested"),
        (b"[" * 100_000, "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_message_is_rejected_without_quoting_it(value, cause, now):
    batch = decode_values([VALID_MESSAGE, value, VALID_MESSAGE], now)
    (rejected,) = batch.rejected
    assert (batch.posts.height, rejected.place, rejected.raw) == (2, "offset 1", value)
    assert cause in rejected.cause
    assert "secret" not in rejected.cause


def test_invalid_page_item_is_rejected_alone(now):
    batch = decode_values([b'{"data": [' + VALID_MESSAGE + b', 7, {"text": "x"}]}'], now)
    assert (batch.posts.height, [row.raw for row in batch.rejected]) == (1, [b"7", b'{"text":"x"}'])


def test_lenient_json_is_accepted(now):
    batch = decode_values([b'\xef\xbb\xbf{"text": "Hi \\ud83d", "date": "2020-01-31", "rating": NaN}'], now)
    assert batch.posts.select("text", "rating").rows() == [("Hi", None)]


def test_no_messages_give_empty_batch(now):
    assert decode_values([], now).posts.schema == POST_SCHEMA


def test_derived_id_is_stable(now):
    assert decode_values([VALID_MESSAGE], now).posts["id"].to_list() == ["e15dad67567fbea00590426c"]


def test_identical_rows_are_distinct_posts_only_without_author(read_batch, write_file, now):
    path = write_file("text,date,author\n" + "Great!,2020-01-31,\nGreat!,2020-01-31,ann\n" * 2)
    first, ann, second, ann_again = ids = read_batch(path).posts["id"].to_list()
    assert (first, second, ann) == (decode_values([VALID_MESSAGE], now).posts["id"][0], f"{first}-2", ann_again)
    assert read_batch([path, path]).posts["id"].to_list() == ids * 2


@pytest.mark.parametrize("rounded_id", ["1.2E+18", "1,23457E+18", "1200000000000000000", 1.2e18, "null"])
def test_rounded_id_does_not_merge_posts(rounded_id, read_batch):
    frame = pl.DataFrame({"id": rounded_id, "text": ["One", "Two"], "date": "2020-01-31"})
    assert read_batch(frame).posts["id"].n_unique() == 2


@pytest.mark.parametrize("seed", range(3))
def test_random_records_are_batch_independent_and_round_trip(seed, now, read_batch, write_file):
    rng = random.Random(seed)
    keys = [
        *POST_SCHEMA,
        *[
            "created_utc",
            "body",
            "id_str",
            "created_at",
            "data",
            "payload",
            "meta",
            "lang",
            "did",
            "time_us",
            "commit",
            "_id",
        ],
        "",
    ]
    unusual_values = [
        None,
        True,
        -0.0,
        4.125,
        1e300,
        2**70,
        1580462100,
        [],
        ["en"],
        {},
        {"did": 1},
        "",
        " A  b ",
        "\0",
        "a\r\r\nb",
    ]
    unusual_values += [
        "1,234",
        "nan",
        "/r/x",
        "İ",
        "12:30",
        "99:99 1/2/3",
        "2020-02-30",
        "31 Jan 2020 9:15 pm -0500",
        "٣/٤/٢٠",
    ]
    base = {"text": "Great!", "date": "2020-01-31T09:15:00.123456+02:00"}
    records = [
        base | {key: rng.choice(unusual_values) for key in rng.sample(keys, rng.randint(0, 3))} for _ in range(200)
    ]
    values = [json.dumps(record).encode() for record in records]
    batch = decode_values(values, now)
    assert batch.read == len(values)
    assert batch.posts.height > 100
    assert pl.concat(
        decode_values(values[offset : offset + 9], now, offset).posts for offset in range(0, 200, 9)
    ).equals(batch.posts)
    assert (
        read_batch(write_file(records, "a.jsonl"))
        .posts.drop("id", "version_of")
        .equals(batch.posts.drop("id", "version_of"))
    )
    assert decode_values(encode_posts(batch.posts), now).posts.equals(batch.posts)
