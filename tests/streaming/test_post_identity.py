import json

from needstream.streaming.sending import send_posts
from tests.aggregates.source_records import make_plain, write_records
from tests.aggregates.test_identity import EXPECTED_TEXTS, FIRST_RECORDS, SECOND_RECORDS, read_texts


def test_send_twice_and_identical_raw_messages_agree_with_files(stream, tmp_path):
    paths = [write_records(tmp_path / "a.jsonl", SECOND_RECORDS), write_records(tmp_path / "b.jsonl", FIRST_RECORDS)]
    send_posts(paths * 2, stream.kafka)
    record = make_plain(None, "Identical message.")
    stream.send_messages([(b"key", json.dumps(value).encode()) for value in (record, record, [record, record])])
    stream.start_worker()
    accounts = stream.wait_until_read(2 * len(FIRST_RECORDS + SECOND_RECORDS) + 4).accounts
    assert read_texts(stream.store) == sorted([*EXPECTED_TEXTS, *["Identical message."] * 4])
    assert (accounts.counted, accounts.skipped) == (len(EXPECTED_TEXTS) + 4, {"deleted": 7 * 2 + 5})
