"""The posts and authors that a store must not contain. The set only grows, and every compaction enforces it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import msgspec
import polars as pl

from needstream.aggregates.catalog import Catalog
from needstream.aggregates.identity import compute_author_digest, hash_author_digests, hash_authors
from needstream.aggregates.references import Scoped, build_permalink_key, expand_permalink, expand_post_id, expand_scope
from needstream.store.keys import ERASURES_KEY
from needstream.store.protocol import Store, update_blob
from needstream.store.settings import get_or_create_settings

ERASURE_COLUMNS = ("id", "source", "author", "url")

SOURCE_SCOPE = pl.col("source").str.to_lowercase()
HOST_SCOPE = pl.when(SOURCE_SCOPE == "mastodon").then(
    "mastodon/" + pl.col("id").str.extract(r"^https?://([^/]+)/").str.to_lowercase()
)
_SEPARATOR = "\x1f"
_PERMALINK = build_permalink_key(pl.col("url"))
# The values of a stored row that an erasure can match, by kind.
SELECTORS = {
    "id": pl.col("id"),
    "source_id": pl.concat_str(SOURCE_SCOPE, "id", separator=_SEPARATOR),
    "permalink": _PERMALINK,
    "source_permalink": pl.concat_str(SOURCE_SCOPE, _PERMALINK, separator=_SEPARATOR),
    "author": pl.col("author").cast(pl.String),
    "source_author": pl.concat_str(SOURCE_SCOPE, "author", separator=_SEPARATOR),
    "host_author": pl.concat_str(HOST_SCOPE, "author", separator=_SEPARATOR),
}


class Erasure(msgspec.Struct, frozen=True):
    """A post or an author to erase.

    Attributes:
        id: The id or URL of a post.
        source: The source to restrict the erasure to, or None for every source.
        author_sha256: The SHA-256 digest of an author's name.
        author_name: The name, for resolving handles and letter case. It is never stored or published.
    """

    id: str | None = None
    source: str | None = None
    author_sha256: str | None = None
    author_name: str | None = None

    @classmethod
    def from_author(cls, name: str, source: str | None = None) -> Self:
        return cls(source=source, author_sha256=compute_author_digest(name), author_name=name)

    def describe_target(self) -> str:
        target = f"post {self.id!r}" if self.id else f"author {self.author_name!r}" if self.author_name else "an author"
        return target if self.source is None else f"{target} in source {self.source!r}"


class Erasures(msgspec.Struct, frozen=True, dict=True):
    """`authors` are hashed as in the tables, under the store's key. The second item of each pair is a scope."""

    posts: frozenset[Scoped] = frozenset()
    authors: frozenset[int] = frozenset()
    author_key: bytes = b""
    permalinks: frozenset[Scoped] = frozenset()
    scoped_authors: frozenset[tuple[int, str]] = frozenset()

    def __len__(self) -> int:
        return len(self.posts) + len(self.authors) + len(self.permalinks) + len(self.scoped_authors)

    def merge_erasures(self, erasures: Sequence[Erasure], author_key: bytes) -> "Erasures":
        """Return the union. Known ids are expanded too, since release 0.1.0 recorded them as they were typed."""
        posts = self.posts | {(erasure.id, erasure.source) for erasure in erasures if erasure.id}
        authors = [(erasure.author_sha256, erasure.source) for erasure in erasures if erasure.author_sha256]
        hashes = hash_author_digests([digest for digest, _ in authors], author_key)
        pairs = {
            (value, scope) for value, (_, source) in zip(hashes, authors, strict=True) for scope in expand_scope(source)
        }
        return Erasures(
            frozenset(expanded for post in posts for expanded in expand_post_id(*post)),
            self.authors | {value for value, scope in pairs if scope is None},
            author_key,
            self.permalinks | {permalink for post in posts for permalink in expand_permalink(*post)},
            self.scoped_authors | {(value, scope) for value, scope in pairs if scope is not None},
        )

    def list_selector_values(self) -> dict[str, list[str]]:
        """Return the erased values of each kind in SELECTORS that has any."""
        values = defaultdict(list)
        authors = [*((value, None) for value in self.authors), *self.scoped_authors]
        for kind, pairs in (("id", self.posts), ("permalink", self.permalinks), ("author", authors)):
            for value, scope in pairs:
                if scope is None:
                    values[kind].append(str(value))
                else:
                    prefix = "host" if kind == "author" and scope.startswith("mastodon/") else "source"
                    values[f"{prefix}_{kind}"].append(f"{scope.lower()}{_SEPARATOR}{value}")
        return values

    @cached_property
    def is_erased(self) -> pl.Expr:
        """Whether a stored row is erased."""
        conditions = [
            SELECTORS[kind].is_in(pl.Series(values).implode()).fill_null(False)
            for kind, values in self.list_selector_values().items()
        ]
        return pl.any_horizontal(conditions or [pl.repeat(False, pl.len())])

    def exclude_erased(self, posts: pl.DataFrame) -> pl.DataFrame:
        """Filter `posts` as the readers return them, with author names instead of hashes."""
        if not self:
            return posts
        hashed = posts.with_columns(hash_authors(posts["author"].to_list(), self.author_key))
        return posts.filter(~hashed.select(self.is_erased).to_series())


def read_erasures(store: Store) -> Erasures:
    return _decode_erasures(store.get(ERASURES_KEY))


def record_erasures(store: Store, erasures: Sequence[Erasure]) -> None:
    """Add `erasures` to the store. Idempotent. The next compaction removes the posts from the tables."""
    key = get_or_create_settings(store).author_key

    def add_erasures(recorded: Erasures) -> Erasures:
        merged = recorded.merge_erasures(erasures, key)
        return merged if len(merged) > len(recorded) else recorded

    update_blob(store, ERASURES_KEY, _decode_erasures, add_erasures)


def has_pending_erasures(store: Store, catalog: Catalog) -> bool:
    return len(read_erasures(store)) != catalog.erasures


def _decode_erasures(stored: bytes | None) -> Erasures:
    return msgspec.json.decode(stored, type=Erasures) if stored else Erasures()
