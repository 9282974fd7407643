import pytest

from needstream.intent.encoder import MAX_TOKENS, PassageTokenizer

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "'", ",", "a", "##a", "buy", "cafe", "re", "##bu", "##buy", "##ing"]


@pytest.mark.parametrize(
    ("passage", "expected"),
    [
        ("", []),
        ("rebuying , buy", ["re", "##buy", "##ing", ",", "buy"]),
        ("buy'a", ["buy", "'", "a"]),
        ("café", ["cafe"]),
        ("buyx 不会", ["[UNK]", "[UNK]"]),
        ("a" * 30, ["a"] + ["##a"] * 29),
        ("a" * 31, ["[UNK]"]),
        ("buy " * 100, ["buy"] * (MAX_TOKENS - 2)),
    ],
    ids=["empty", "longest match", "apostrophe", "accent", "unknown", "longest word", "overlong word", "truncation"],
)
def test_tokenizer_matches_reference_ids(passage, expected):
    expected_ids = [VOCABULARY.index(token) for token in ("[CLS]", *expected, "[SEP]")]
    assert PassageTokenizer(VOCABULARY).encode(passage) == expected_ids
