"""Generated messages for the posts topic. They test the pipeline, not forecast accuracy."""

import json
import random
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

Message = tuple[bytes, bytes | None]
BAD_KEY_PREFIX = b"bad/"  # starts the key of every message that must be dead-lettered
OBSOLETE_TEXT = "I like the obsolete strap."  # of every version that an edit or a deletion must remove
DELETED_TEXT = "[deleted]"
FIRST_DAY = datetime(2018, 1, 1, tzinfo=UTC)

CATEGORIES = ("kettles", "tents")
_KINDS = ("steel", "glass", "wide", "quiet", "light", "cheap", "folding", "double")
_PARTS = ("handle", "lid", "zipper", "filter", "cord", "pole", "window", "timer", "base", "bag")
# Template: sampling weight. Purchase sentences are as rare as in real posts: the intent model is slow on them.
_SENTENCES = {
    "I like the {}.": 48,
    "The {} works well.": 49,
    "I will buy it again for the {}.": 1,
    "I wish it had a better {}.": 1,
    "Never buying this again because of the {}.": 1,
}


def generate_post_messages(count: int, months: int, seed: int = 0) -> list[Message]:
    """Return `count` messages in date order. They name no source, and 1% reuse the id of an earlier post."""
    rng = random.Random(seed)
    messages: list[Message] = []
    for index in range(count):
        progress = index / count
        needs = [f"{_choose_word(rng, _KINDS, progress)} {_choose_word(rng, _PARTS, progress)}" for _ in range(2)]
        post_index = rng.randrange(index) if index and rng.random() < 0.01 else index
        post = {
            "id": f"p{post_index}",
            "date": (FIRST_DAY + timedelta(days=30 * months * progress)).isoformat(timespec="seconds"),
            "category": CATEGORIES[post_index % len(CATEGORIES)],
            "author": f"author{rng.randrange(count // 3 + 1)}",
            "rating": rng.randint(1, 5),
            "text": " ".join(map(str.format, rng.choices(list(_SENTENCES), list(_SENTENCES.values()), k=2), needs)),
        }
        messages.append((f"p{post_index}".encode(), json.dumps(post).encode()))
    return messages


def add_post_versions(messages: Sequence[Message], seed: int = 0) -> list[Message]:
    """Return `messages` with one more pair for every 25: an edit, a later date, a deletion, or a shared id.

    The kinds alternate, and so does the order within a pair. Its second message is at a random later index, so that
    faults occur between the two.
    """
    rng = random.Random(seed)
    indexed_messages: list[tuple[float, Message]] = list(enumerate(messages))
    for pair_index, index in enumerate(range(0, len(messages), 25)):
        post = json.loads(messages[index][1] or b"") | {"id": f"v{pair_index}"}
        pairs = _create_version_pairs(post)
        cycle_count, kind = divmod(pair_index, len(pairs))
        pair = pairs[kind][::-1] if cycle_count % 2 else pairs[kind]
        first, second = ((post["id"].encode(), json.dumps(version).encode()) for version in pair)
        indexed_messages += [(index, first), (rng.uniform(index, len(messages)), second)]
    return [message for _, message in sorted(indexed_messages, key=lambda item: item[0])]


def _create_version_pairs(post: dict[str, Any]) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    date = datetime.fromisoformat(post["date"])
    earlier_date = max(FIRST_DAY, date - timedelta(days=40)).isoformat()
    first_edit, second_edit = ((date + timedelta(hours=hours)).isoformat() for hours in (1, 2))
    current = post | {"source": "forum"}
    obsolete = current | {"text": OBSOLETE_TEXT}
    return [
        (obsolete, current | {"edited_at": first_edit}),
        (obsolete | {"edited_at": first_edit}, current | {"edited_at": second_edit}),
        (obsolete | {"date": earlier_date}, current),
        (obsolete, {"source": "forum", "id": post["id"], "date": post["date"], "text": DELETED_TEXT}),
        (post | {"date": earlier_date}, post),  # no source, so both count
    ]


def create_late_post(rng: random.Random) -> Message:
    """Return a new post in the first month, which makes every forecast of its category stale."""
    post_id = f"late-{rng.getrandbits(40)}"
    post = {"id": post_id, "date": FIRST_DAY.isoformat(), "category": CATEGORIES[0], "text": "I like the steel lid."}
    return post_id.encode(), json.dumps(post).encode()


def build_bad_messages() -> list[Message]:
    post = {"id": "bad", "category": CATEGORIES[0], "date": "2018-03-01"}
    return [
        (BAD_KEY_PREFIX + b"broken", b'{"text": "cut off'),
        (BAD_KEY_PREFIX + b"binary", b"\xff\xfe\x00\x01"),
        (BAD_KEY_PREFIX + b"tombstone", None),
        (BAD_KEY_PREFIX + b"oversized", json.dumps(post | {"text": "The lid is long. " * 50_000}).encode()),
        (BAD_KEY_PREFIX + b"future", json.dumps(post | {"text": "I like the lid.", "date": "2099-01-01"}).encode()),
    ]


def _choose_word(rng: random.Random, words: tuple[str, ...], progress: float) -> str:
    """Choose one of `words`. Higher indices gain weight as `progress` goes from 0 to 1."""
    return rng.choices(words, [1 + progress * index for index in range(len(words))])[0]
