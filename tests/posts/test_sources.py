import json
from datetime import UTC, datetime

import polars as pl
import pytest

from needstream.posts.messages import build_message_rows, decode_messages, encode_posts
from needstream.posts.reading import read_posts

POST_TIME, UNIX_TIME, ISO_TIME, TEXT = (
    datetime(2020, 1, 31, 9, 15, tzinfo=UTC),
    1580462100,
    "2020-01-31T09:15:00.000Z",
    "I love it",
)
COMMENT = {"id": "a1", "body": TEXT, "created_utc": str(UNIX_TIME), "author": "ann", "subreddit": "soap", "score": 3}
TWEET = {"id": "12", "text": TEXT, "created_at": ISO_TIME, "author_id": "7", "lang": "en", "conversation_id": "10"}
TWEET_V1 = {"id_str": "12", "created_at": "Fri Jan 31 09:15:00 +0000 2020", "text": "I lo", "source": "<a>app</a>"}
COMMIT = {"operation": "create", "collection": "app.bsky.feed.post", "rkey": "k"}
RECORD = {"record": {"text": TEXT, "createdAt": "1970-01-01T00:00:00Z", "langs": ["en"]}}
BLUESKY_EVENT = {"did": "did:plc:a", "time_us": UNIX_TIME * 10**6, "kind": "commit", "commit": COMMIT | RECORD}
EVENT = {"$type": "network.bsky.jetstream.subscribeEvents#commit", "did": "did:plc:a", "time": ISO_TIME}
MASTODON_STATUS = {
    "id": "1",
    "uri": "https://example.com/1",
    "content": TEXT,
    "created_at": ISO_TIME,
    "account": {"acct": "ann"},
}
BLUESKY = {"source": "bluesky", "id": "did:plc:a/k", "url": "https://bsky.app/profile/did:plc:a/post/k", "kind": None}

RECORDS = [
    (
        COMMENT | {"link_id": "t3_s", "permalink": "/r/soap/1"},
        {
            "source": "reddit-comments",
            "id": "a1",
            "thread": "t3_s",
            "url": "https://www.reddit.com/r/soap/1",
            "score": 3,
        },
    ),
    (
        {"kind": "t1", "data": COMMENT | {"author": "[deleted]"}},
        {"author": None, "community": "soap", "kind": "comment"},
    ),
    (
        {"id": "a1", "title": "Help", "created_utc": UNIX_TIME + 0.0, "num_comments": 2, "url": "https://example.com"},
        {"source": "reddit-submissions", "text": "", "title": "Help", "thread": "t3_a1", "replies": 2, "url": None},
    ),
    (
        {
            "reviewerID": "R",
            "asin": "B",
            "reviewText": TEXT,
            "summary": "Hi",
            "unixReviewTime": UNIX_TIME,
            "helpful": [2, 3],
        },
        {"source": "amazon", "author": "R", "product": "B", "title": "Hi", "score": 2},
    ),
    (
        {"reviewerID": "R", "summary": "Hi", "unixReviewTime": UNIX_TIME, "vote": "1,234", "overall": 4.0},
        {"text": "", "score": 1234, "rating": 4},
    ),
    (
        {
            "user_id": "U",
            "asin": "V",
            "parent_asin": "P",
            "text": TEXT,
            "timestamp": UNIX_TIME * 1000,
            "helpful_vote": 1,
        },
        {"source": "amazon", "author": "U", "product": "P", "score": 1},
    ),
    (
        {
            "data": [TWEET | {"text": "I lo", "note_tweet": {"text": TEXT}, "public_metrics": {"like_count": 5}}],
            "meta": {},
        },
        {"source": "x", "id": "12", "thread": "10", "score": 5, "url": "https://x.com/i/web/status/12"},
    ),
    (
        TWEET_V1 | {"extended_tweet": {"full_text": TEXT}, "user": {"screen_name": "ann"}},
        {"source": "x", "id": "12", "author": "ann"},
    ),
    (BLUESKY_EVENT, BLUESKY),
    ({"$type": "message", "payload": EVENT | COMMIT | RECORD}, BLUESKY),
    (MASTODON_STATUS | {"reblog": None}, {"source": "mastodon", "id": "https://example.com/1", "author": "ann"}),
    (
        {"schema": {}, "payload": {"text": TEXT, "date": ISO_TIME, "id": 5, "source": "shop"}},
        {"source": "shop", "id": "5"},
    ),
]
SKIPPED = [
    (COMMENT | {"body": "[removed]"}, "deleted"),
    (COMMENT | {"author": "AutoModerator"}, "bot"),
    (COMMENT | {"body": "Muy buen producto, llegó a tiempo"}, "not English"),
    (TWEET | {"referenced_tweets": [{"type": "retweeted", "id": "1"}]}, "repost"),
    (TWEET | {"text": "Kahvi maistuu", "lang": "fi"}, "not English"),
    (TWEET_V1 | {"retweeted_status": {"text": TEXT}}, "repost"),
    ({"delete": {"status": {"id": 1}}}, "deleted"),
    ({"meta": {"result_count": 0}}, "not a post"),
    (BLUESKY_EVENT | {"commit": COMMIT | {"operation": "delete"}}, "deleted"),
    (BLUESKY_EVENT | {"commit": COMMIT | {"collection": "app.bsky.feed.like"}}, "not a post"),
    ({"did": "did:plc:a", "time_us": 1, "kind": "account", "account": {}}, "not a post"),
    ({"payload": EVENT | {"$type": "network.bsky.jetstream.subscribeEvents#identity"}}, "not a post"),
    (MASTODON_STATUS | {"content": "", "reblog": MASTODON_STATUS}, "repost"),
    (MASTODON_STATUS | {"account": {"acct": "news", "bot": True}}, "bot"),
]
EXPORTS = [
    (
        b"Report:,Mentions\nFrom:,Jan\nTo:,Feb\nLabel:\n\nQuery Name,Date,Snippet,Full Text,Url,Author,Resource Id\n"
        b"Soap,2020-01-31 09:15:00.0,I lo,I love it,https://example.com,ann,r1\n",
        {"source": "brandwatch", "id": "r1", "category": "soap", "author": "ann"},
    ),
    (
        b"url,published,title,content,lang,extra_author_attributes.name\nu1,20/01/31 09:15:00,,I love it,en,ann\n"
        b"u2,20/01/31 09:15:00,,,en,bob\n",
        {"source": "talkwalker", "id": "u1", "author": "ann"},
    ),
    (
        b"UniversalMessageId,Message,CreatedTime,SenderScreenName,Permalink\nT_1,I love it,2020-01-31 09:15,ann,u1\n",
        {"source": "sprinklr", "id": "T_1", "author": "ann", "url": "u1"},
    ),
    (
        "Date\tHeadline\tURL\tOpening Text\tHit Sentence\tSource\tInfluencer\tInput Name\n"
        "31-Jan-2020 09:15AM\t\tu1\tHello\tI love it\tTwitter\t@ann\tSoap\n".encode("utf-16"),
        {"source": "meltwater", "id": "u1", "author": "@ann", "category": "soap", "community": "Twitter"},
    ),
]


def has_expected_fields(posts, expected):
    (post,) = posts.to_dicts()
    return post == post | {"date": POST_TIME, "text": TEXT} | expected


@pytest.mark.parametrize(("record", "expected"), RECORDS)
def test_vendor_record_gives_same_post_in_file_and_message(record, expected, read_batch, write_file, now):
    posts = read_batch(write_file([record], "a.jsonl")).posts
    assert has_expected_fields(posts, expected), posts.to_dicts()
    assert read_batch(write_file(json.dumps(record, indent=2), "b.json")).posts.equals(posts)
    assert decode_messages([json.dumps(record).encode()], ["0"], now).posts.equals(posts)
    assert decode_messages(encode_posts(posts), ["0"], now).posts.equals(posts)


@pytest.mark.parametrize(("record", "reason"), SKIPPED)
def test_uncounted_record_is_skipped_with_reason(record, reason, read_batch, write_file):
    batch = read_batch(write_file([record], "a.jsonl"))
    assert (batch.read, batch.skipped) == (1, {reason: 1})


@pytest.mark.parametrize(("content", "expected"), EXPORTS)
def test_listening_tool_export_loads_unmodified(content, expected, read_batch, write_file):
    posts = read_batch(write_file(content)).posts
    assert has_expected_fields(posts, expected), posts.to_dicts()


def test_skipped_edit_is_kept_to_supersede_its_post(write_file, now):
    spanish = COMMENT | {"body": "Muy buen producto, llegó a tiempo"}
    paths = [
        write_file([spanish], "a.jsonl"),
        write_file([spanish | {"id": "a2", "edited": UNIX_TIME + 60}], "b.jsonl"),
    ]
    (batch,) = read_posts(paths, now=now)
    assert (batch.read, batch.skipped, batch.skipped_edits["id"].to_list()) == (2, {"not English": 2}, ["a2"])


def test_skipped_edit_is_sent_without_its_text(write_file, now):
    edit = COMMENT | {"body": "Muy buen producto, llegó a tiempo", "edited": UNIX_TIME + 60}
    (batch,) = read_posts([write_file([edit], "a.jsonl")], now=now)
    (message,) = encode_posts(build_message_rows(batch))
    assert b"producto" not in message
    received = decode_messages([message], ["offset 0"], now)
    columns = ["id", "source", "date", "edited_at"]
    assert received.skipped_edits.select(columns).rows() == batch.skipped_edits.select(columns).rows() != []


def test_one_file_may_mix_every_source(read_batch, write_file):
    single_posts = [read_batch(write_file([record], "one.jsonl")).posts for record, _ in RECORDS]
    mixed = read_batch(write_file([record for record, _ in SKIPPED + RECORDS], "all.jsonl"))
    assert mixed.posts.equals(pl.concat(single_posts))
    assert mixed.skipped.total() == len(SKIPPED)


def test_nested_fields_are_found_in_structs_and_in_flat_columns(read_batch, write_file):
    records = [TWEET_V1 | {"extended_tweet": {"full_text": TEXT}, "user": {"screen_name": "ann"}}]
    posts = read_batch(write_file(records, "a.jsonl")).posts
    assert read_batch(pl.DataFrame(records)).posts.equals(posts)
    assert read_batch(write_file(pl.json_normalize(records).write_csv())).posts.equals(posts)


@pytest.mark.parametrize(
    ("text", "is_english"),
    [
        ("Oak, cherry, vanilla", True),
        ("Château de la Rivière, Côtes du Rhône", True),
        ("Soap: La Forêt de Liguest, Un Jour Très Gris. Razor: steel. Blade: new. Brush: boar. Post: balm", True),
        ("10/10 \U0001f60d ¯\\_(ツ)_/¯", True),
        ("Xiaomi 小米 battery lasts", True),
        ("Muito bom", False),
        ("Sehr gutes Spiel, aber zu kurz", False),
        ("Très bon rapport qualité prix", False),
        ("Очень понравилась игра", False),
        ("这个游戏很好玩 good", False),
    ],
)
def test_only_clearly_non_english_text_is_skipped(text, is_english, read_batch):
    assert read_batch(pl.DataFrame({"text": [text], "date": [POST_TIME]})).posts.height == is_english


def test_english_text_overrides_declared_language(read_batch, write_file):
    assert (
        read_batch(write_file([TWEET | {"lang": "de", "text": "This is the best soap"}], "a.jsonl")).posts.height == 1
    )
