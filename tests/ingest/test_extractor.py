from datetime import UTC, datetime

import msgspec

from needstream.ingest.extractor import Extractor
from needstream.posts.categories import parse_category
from needstream.posts.messages import decode_messages
from needstream.store.settings import ExtractionSettings


def create_batch(*texts):
    values = [text and msgspec.json.encode({"text": text, "date": "2020-01-01"}) for text in texts]
    return decode_messages(values, list(map(str, texts)), datetime.now(UTC))


def test_extract_batches_equals_separate_extraction():
    extractor = Extractor(ExtractionSettings(categories=(parse_category("soap"), parse_category("razor"))))
    batches = [
        create_batch("I will buy this soap again. The razor needs a longer handle.", "Nice weather.", None),
        create_batch(),
        create_batch("Nothing here.", "[deleted]"),
        create_batch("A soap with shea butter."),
    ]
    segments = extractor.extract_batches(batches)
    assert [segment.rows.height for segment in segments] == [2, 0, 0, 1]
    for segment, expected in zip(segments, map(extractor.extract, batches), strict=True):
        assert segment.accounts == expected.accounts
        assert segment.rows.equals(expected.rows)
        assert segment.rows.schema == expected.rows.schema
