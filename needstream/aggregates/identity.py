"""The month, author hash and text fingerprint of a stored post. Keys and versions are in `posts.identity`."""

from collections.abc import Iterable
from hashlib import blake2b, sha256

import polars as pl

from needstream.core.months import to_month_numbers
from needstream.posts.identity import CONTENT_VERSION_LENGTH, compute_digest

MONTH = to_month_numbers(pl.col("date"))
_MIN_FINGERPRINT_PHRASE_BYTES = 12  # unrelated texts share shorter keyphrases by chance


def get_version_month(version: pl.Expr) -> pl.Expr:
    """Return the month number of the post's date."""
    return version.str.tail(CONTENT_VERSION_LENGTH).str.head(5).str.to_integer(base=16).cast(pl.Int32)


def compute_author_digest(name: str) -> str:
    """Return the identifier of an author in an erasure. It is independent of any store's key, and hides the name."""
    return sha256(name.encode()).hexdigest()


def hash_authors(names: Iterable[str | None], key: bytes) -> pl.Series:
    return hash_author_digests((name and compute_author_digest(name) for name in names), key)


def hash_author_digests(digests: Iterable[str | None], key: bytes) -> pl.Series:
    hashes = [
        int.from_bytes(blake2b(digest.encode(), key=key, digest_size=8).digest()) if digest else None
        for digest in digests
    ]
    return pl.Series("author", hashes, pl.UInt64)


def compute_text_fingerprints(keyphrases: pl.Series) -> pl.Series:
    """Hash each text's two longest keyphrases, so that copies match even with a greeting or a number added."""
    phrase = pl.element()
    long_phrases = keyphrases.list.eval(
        phrase.filter(phrase.str.len_bytes() >= _MIN_FINGERPRINT_PHRASE_BYTES)
    ).to_list()
    return pl.Series(
        "wording",
        [
            int.from_bytes(compute_digest(tuple(sorted(phrases, key=len)[-2:]), 8)) if len(phrases) > 1 else None
            for phrases in long_phrases
        ],
        pl.UInt64,
    )
