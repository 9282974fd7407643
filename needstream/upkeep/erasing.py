"""Permanently erases posts and authors from a store.

Three kinds of reference are first resolved against the stored rows: a name in another letter case, a bare Reddit id,
and a URL that is no known permalink.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice

import polars as pl

from needstream.aggregates.catalog import ERASED, read_catalog, retry_on_conflict
from needstream.aggregates.erasures import ERASURE_COLUMNS, HOST_SCOPE, SOURCE_SCOPE, Erasure, record_erasures
from needstream.aggregates.identity import hash_authors
from needstream.aggregates.references import (
    CASE_INSENSITIVE_SOURCES,
    REDDIT_SOURCES,
    expand_author,
    expand_permalink,
    expand_post_id,
    expand_scope,
)
from needstream.aggregates.removals import check_matches
from needstream.aggregates.tables import read_segment, read_table_posts
from needstream.core.errors import NeedstreamError
from needstream.ingest.compaction import compact
from needstream.store.keys import SECTIONS_PREFIX
from needstream.store.protocol import Store
from needstream.store.settings import get_or_create_settings, read_settings
from needstream.upkeep.redaction import exclude_erased_corrections, redact_derived_data

MAX_CASE_VARIANTS = 2**17  # every variant of 17 letters; up to 6 capitals in the 20 of a Reddit name
_MAX_LISTED_CHOICES = 5


def resolve_erasures(store: Store, erasures: Sequence[Erasure]) -> list[list[Erasure]]:
    """Return, for each erasure, the erasures that it resolves to. They are valid in any store, and can be published.

    Write nothing. Raise NeedstreamError if a reference matches several posts.
    """
    references = [erasure.id for erasure in erasures if erasure.id and _requires_lookup(erasure.id, erasure.source)]
    posts, authors = pl.DataFrame(), pl.DataFrame()
    if references or any(erasure.author_name for erasure in erasures):
        posts, authors = retry_on_conflict(store, lambda: _scan_store(store, references))
    settings = read_settings(store)
    return [
        _resolve_author(erasure.author_name, erasure.source, authors, settings.author_key if settings else b"")
        if erasure.author_name
        else [erasure, *(_resolve_post(store, erasure, posts) if erasure.id in references else ())]
        for erasure in erasures
    ]


def _requires_lookup(reference: str, source: str | None) -> bool:
    if len(expand_post_id(reference, None)) > 1 or expand_permalink(reference, None):
        return False
    return "://" in reference or (source or "").lower() == "reddit"


def _scan_store(store: Store, references: list[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the rows with one of `references` as id or URL, and the authors in case-insensitive sources."""
    posts, authors = [], []
    for rows in _read_rows(store):
        posts.append(rows.filter(pl.col("id").is_in(references) | pl.col("url").is_in(references)))
        rows = rows.filter(SOURCE_SCOPE.is_in(CASE_INSENSITIVE_SOURCES))
        authors.append(rows.select("author", source=SOURCE_SCOPE, host=HOST_SCOPE).unique())
    return (pl.concat(posts), pl.concat(authors).unique()) if posts else (pl.DataFrame(), pl.DataFrame())


def _read_rows(store: Store) -> Iterator[pl.DataFrame]:
    names = store.list_segments()  # before the catalog, so that a concurrent compaction hides no row
    for *_, table in read_catalog(store).list_tables():
        yield read_table_posts(store, table, ERASURE_COLUMNS)
    for name in set(names).difference(read_catalog(store).compacted_segments):
        if (rows := read_segment(store, name).rows).height:
            yield rows.select(ERASURE_COLUMNS)


def _resolve_post(store: Store, erasure: Erasure, posts: pl.DataFrame) -> list[Erasure]:
    if posts.is_empty():
        return []
    if erasure.source is not None:
        posts = posts.filter(SOURCE_SCOPE.is_in(list(expand_scope(erasure.source))))
    by_id = posts.filter(id=erasure.id)
    if "://" in str(erasure.id) and by_id.height:
        return []  # the URL is an id, which matches as it is
    candidates = (
        (by_id if by_id.height else posts.filter(url=erasure.id)).select("id", "source").unique().sort("source", "id")
    )
    if candidates.height > 1:
        prefixes = {source: f"{kind}_" for kind, source in REDDIT_SOURCES.items()}
        choices = ", ".join(
            f"{prefixes.get(source, '')}{post_id}" for post_id, source in candidates.head(_MAX_LISTED_CHOICES).rows()
        )
        raise NeedstreamError(
            f"{erasure.id!r} matches {candidates.height:,} posts, so nothing was erased. Name each by its id: {choices}"
            f"{', ...' if candidates.height > _MAX_LISTED_CHOICES else '.'}"
        )
    if candidates.is_empty():
        return []
    post_id, source = candidates.row(0)
    if by_id.is_empty():  # plain files may each number their rows from 1
        same_id = retry_on_conflict(store, lambda: _scan_store(store, [post_id]))[0].filter(id=post_id, source=source)
        if same_id["url"].n_unique() > 1:
            raise NeedstreamError(
                f"The post at {erasure.id} shares its id {post_id!r} with other posts, so nothing was erased. "
                "Erase that id to remove them all, or erase the post's author."
            )
    return [Erasure(post_id, source)]


def _resolve_author(reference: str, source: str | None, authors: pl.DataFrame, author_key: bytes) -> list[Erasure]:
    """Rows contain case-sensitive name hashes, so find the stored spelling by hashing each case variant."""
    names = expand_author(reference, source)
    for name, scope in tuple(names) if authors.height else ():
        candidates = authors
        if scope is not None:
            candidates = authors.filter(pl.col("source").is_in(list(expand_scope(scope))) | (pl.col("host") == scope))
        if candidates.height and name.isascii():
            variants = list(islice(_generate_case_variants(name), MAX_CASE_VARIANTS))
            hashed = pl.DataFrame({"name": variants}).with_columns(hash_authors(variants, author_key))
            matches = candidates.join(hashed, on="author").filter(pl.col("name") != name).select("name", "source")
            names |= {(variant, scope or row_source) for variant, row_source in matches.rows()}
    return [Erasure.from_author(*pair) for pair in sorted(names, key=str)]


def _generate_case_variants(name: str) -> Iterator[str]:
    """Yield the upper-case form, then every form in order of its number of capitals. A host stays in lower case."""
    user, separator, host = name[1:].lower().partition("@")
    user = name[0].lower() + user
    yield user.upper() + separator + host
    letter_indices = [index for index, character in enumerate(user) if character.isalpha()]
    for capital_count in range(len(letter_indices)):
        for indices in combinations(letter_indices, capital_count):
            characters = list(user)
            for index in indices:
                characters[index] = characters[index].upper()
            yield "".join(characters) + separator + host


@dataclass(frozen=True)
class ErasureResult:
    """The outcome of `erase`.

    Attributes:
        posts: The number of posts that this call removed. A post that has not arrived yet does not count.
        forecasts: The number of forecast revisions that quoted them.
        sections: The report sections that were deleted because they may have quoted them.
        needs_rebuild: Whether a correction that the last rebuild trained on quotes one of them.
        unmatched: The erasures that match neither a stored post nor one that was erased earlier.
    """

    posts: int
    forecasts: int
    sections: list[str]
    needs_rebuild: bool
    unmatched: list[Erasure]


def erasures_of(ids: Sequence[str] = (), authors: Sequence[str] = (), source: str | None = None) -> list[Erasure]:
    """Build the argument of `erase`.

    Args:
        ids: Post ids or URLs, as their sources show them.
        authors: Author names, handles or profile URLs.
        source: The source to restrict all of them to, or None for every source.

    Returns:
        One erasure for each of `ids`, then for each of `authors`.

    Raises:
        NeedstreamError: If an id or a name is empty.

    Examples:
        >>> [erasure.describe_target() for erasure in needstream.erasures_of(["t1_abc"], ["u/jane"])]
        ["post 't1_abc'", "author 'u/jane'"]
    """
    if not all(name.strip() for name in (*ids, *authors)):
        raise NeedstreamError("A value in ids (--post) or authors (--author) is empty.")
    source = source and source.strip()
    posts = [Erasure(name.strip(), source) for name in ids]
    return [*posts, *(Erasure.from_author(name.strip(), source) for name in authors)]


def erase(
    store: Store, erasures: Sequence[Erasure], publish: Callable[[Sequence[Erasure]], None] | None = None
) -> ErasureResult:
    """Remove posts and authors from the tables and all derived data, and exclude them from future input.

    Blocks until the store contains none of their text. If the process is killed, the next run or worker completes it.

    Args:
        store: The `store` attribute of a `Workspace`.
        erasures: The result of `erasures_of`.
        publish: Called with the resolved erasures before the store is written.

    Returns:
        What was removed, and which erasures matched no post.

    Raises:
        NeedstreamError: If a URL or a bare Reddit id matches several posts. Nothing is written in that case.

    Examples:
        >>> import polars as pl
        >>> posts = pl.read_csv("reviews.csv").head(3).with_columns(author=pl.Series(["ann", "bob", "ann"]))
        >>> with needstream.Workspace("example", create=True) as workspace:
        ...     _ = workspace.run(posts)
        ...     needstream.erase(workspace.store, needstream.erasures_of(authors=["ann"])).posts
        2
    """
    initial_counts, sections = read_catalog(store).accounts, store.list_keys(SECTIONS_PREFIX)
    groups = resolve_erasures(store, erasures)
    resolved = [erasure for group in groups for erasure in group]
    if publish:
        publish(resolved)
    record_erasures(store, resolved)
    posts = compact(store).accounts.subtract(initial_counts).skipped.get(ERASED, 0)
    trained_corrections = get_or_create_settings(store).models.corrections
    retained_corrections = retry_on_conflict(
        store, lambda: exclude_erased_corrections(store, read_catalog(store), trained_corrections)
    )
    forecasts = redact_derived_data(store)
    deleted_sections = [name.removeprefix(SECTIONS_PREFIX) for name in sections if store.get(name) is None]
    unmatched = [
        erasure for erasure, is_match in zip(erasures, check_matches(store, groups), strict=True) if not is_match
    ]
    return ErasureResult(
        posts, forecasts, deleted_sections, len(retained_corrections) < len(trained_corrections), unmatched
    )
