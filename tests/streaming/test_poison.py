import json

import pytest

from needstream.streaming.ingestor import process_with_poison_isolation

VALUES = {f"posts/0/{n}": json.dumps({"text": f"I like lid {n}.", "date": "2020-01-01"}).encode() for n in range(9)}


def test_only_poison_messages_are_rejected():
    def process(batches):
        if any(batch.posts["text"].str.contains("[37]").any() for batch in batches):
            raise IndexError("quotes the text")
        return batches

    batch, valid_batch = process_with_poison_isolation(
        process, [VALUES | {"posts/0/9": b"{"}, {"posts/1/0": VALUES["posts/0/0"]}]
    )
    assert (valid_batch.posts.height, valid_batch.rejected) == (1, [])
    assert (batch.read, batch.posts.height) == (10, 7)
    causes = {rejected.place: rejected.cause for rejected in batch.rejected}
    assert causes.keys() == {"posts/0/3", "posts/0/7", "posts/0/9"}
    assert causes["posts/0/3"] == "processing it raised IndexError"


def test_error_on_every_post_propagates():
    def process(batches):
        raise OSError("the model is gone")

    with pytest.raises(OSError, match="the model is gone"):
        process_with_poison_isolation(process, [VALUES])
