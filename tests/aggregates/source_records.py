"""Records in the shape of each source, and the inputs of release-0.1.0.sqlite.xz.

To write that workspace again, run this file with a checkout of release 0.1.0 first on PYTHONPATH.
"""

import json
import lzma
import tempfile
from datetime import datetime
from pathlib import Path

LEGACY_WORKSPACE = Path(__file__).with_name("release-0.1.0.sqlite.xz")
DATE = "2024-03-05T10:00:00Z"
RESYNC_DATE = "2026-02-01T00:00:00Z"


def make_plain(post_id, text, date=DATE, **fields):
    return {"id": post_id, "text": text, "date": date, **fields}


def make_reddit(post_id, body, **fields):
    return {"id": post_id, "body": body, "created_utc": 1709632800, "author": f"user_{post_id}", **fields}


def make_tweet(history, text):
    created_at = f"2024-03-05T10:0{len(history)}:00Z"
    return {"id": history[-1], "text": text, "created_at": created_at, "edit_history_tweet_ids": history}


def make_amazon(reviewer, text, vote):
    return {"reviewerID": reviewer, "asin": "B1", "reviewText": text, "unixReviewTime": 1709596800, "vote": vote}


def make_jetstream(text, time=DATE, operation="create", clock_id=0, client_time=DATE):
    value = int(datetime.fromisoformat(DATE).timestamp()) * 10**6 << 10 | clock_id
    rkey = "".join("234567abcdefghijklmnopqrstuvwxyz"[value >> shift & 31] for shift in range(60, -1, -5))
    event = {"$type": "network.bsky.jetstream.subscribeEvents#commit", "did": "did:plc:a", "time": time}
    commit = {"operation": operation, "collection": "app.bsky.feed.post", "rkey": rkey}
    return {"payload": event | commit | ({"record": {"text": text, "createdAt": client_time}} if text else {})}


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


LEGACY_RECORDS = [
    make_plain("1", "The lid is loose."),
    make_plain("2", "The cord is short.", updated_at="2024-04-01"),
    make_plain("3", "Erased by id."),
    make_plain("4", "Erased by author.", author="jane"),
    make_plain(None, "Great!", likes=5),
    make_plain(None, "Great!"),
    make_plain(None, "Great!"),
    make_plain(None, "The base is wide.", author="ann", likes=2),
    make_tweet(["101"], "The spout drps."),
    make_tweet(["101", "102"], "The spout drips."),
    make_tweet(["103", "104"], "Erased by the id of the edit."),
    make_amazon("R1", "The handle is hot.", "3"),
    make_amazon("R2", "Erased by derived id.", "4"),
    make_reddit("c1", "The timer is loud.", edited=1709640000),
    make_jetstream("The filter is fine.", "2024-03-05T10:00:00.400Z"),
    make_jetstream("The light is dim.", RESYNC_DATE, clock_id=1),
]
QUEUED_RECORDS = [make_plain("5", "The switch is stiff."), make_amazon("R3", "The glass is thin.", "7")]


def write_legacy_workspace(directory):
    from needstream.ingest.extractor import open_extractor
    from needstream.posts.reading import read_posts
    from needstream.store.sqlite_store import DATABASE_FILE_NAME
    from needstream.upkeep.erasing import erase, erasures_of
    from needstream.workspace import Workspace

    path = write_records(directory / "kettles.jsonl", LEGACY_RECORDS)
    derived_id = next(read_posts(path)).posts.filter(author="R2")["id"].item()
    with Workspace(directory / "workspace", create=True) as workspace:
        workspace.run(path, processes=1)
        assert erase(workspace.store, erasures_of(["3", "104", derived_id], ["jane"])).posts == 4
        segment = open_extractor(workspace.store, default_category="kettles").extract(
            next(read_posts(write_records(path, QUEUED_RECORDS)))
        )
        workspace.store.append_segment("posts", None, 1, segment.to_bytes())
    LEGACY_WORKSPACE.write_bytes(lzma.compress((directory / "workspace" / DATABASE_FILE_NAME).read_bytes()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_legacy_workspace(Path(temporary_directory))
