"""Convert raw batches to posts: every row becomes a post, is skipped for a reason, or is rejected with a cause."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import polars as pl

from needstream.core.months import get_month_start
from needstream.posts.categories import normalize_category_names
from needstream.posts.dates import FIRST_YEAR, parse_dates, requires_date_order, resolve_creation_time
from needstream.posts.identity import ROUNDED_ID, OccurrenceCounter, derive_ids, derive_shared_ids
from needstream.posts.limits import MAX_FIELD_BYTES, MAX_POST_CHARACTERS
from needstream.posts.numbers import parse_counts, parse_leading_numbers
from needstream.posts.raw_batches import RawBatch
from needstream.posts.schema import (
    BOT,
    DELETED,
    DELETION_SCHEMA,
    ERROR_COLUMN,
    NO_TEXT,
    NOT_ENGLISH,
    NOT_PUBLIC,
    POST_SCHEMA,
    PostBatch,
    get_skip_reason,
)
from needstream.posts.sources import EDITED_ON_DATE
from needstream.text.language import is_non_english

EXPIRED = "its month is past the workspace's retention"
_SUPERSEDING_SKIP_REASONS = (NOT_ENGLISH, NO_TEXT, BOT, NOT_PUBLIC)  # an edit skipped for these replaces its post
_METADATA_FIELDS = ("id", "source", "category", "product", "author", "community", "thread", "url", "kind", "version_of")
_NULL_VALUES = ("[deleted]", "null", "NULL", "None", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "\\N", "-")


def normalize_dated_posts(
    raw_batch: RawBatch,
    date_order: str | None,
    now: datetime,
    source: str = "",
    occurrence_counter: OccurrenceCounter | None = None,
    retention_start_month: int = 0,
) -> PostBatch:
    """Convert `raw_batch` to posts. Rows are independent, except that `occurrence_counter` numbers identical ones.

    Without it, identical rows with no id and no author are distinguished by their location, such as a Kafka offset.
    """
    is_rounded = pl.col("id").str.contains(ROUNDED_ID)
    date_error = pl.when(pl.col("skip").is_null()).then(_get_date_error(raw_batch, now, retention_start_month))
    rows = _parse_fields(raw_batch, date_order, now, source).with_columns(
        pl.coalesce(ERROR_COLUMN, date_error),
        id=pl.when(~is_rounded).then("id"),
        url=pl.when(~(is_rounded & pl.col("url").str.ends_with(pl.col("id"))).fill_null(False)).then("url"),
    )
    texts = rows.select(pl.concat_str("text", "title", separator=" ", ignore_nulls=True)).to_series()
    language_reason = pl.when(is_non_english(texts, rows["language"])).then(pl.lit(NOT_ENGLISH))
    rows = rows.with_columns(skip=pl.coalesce("skip", language_reason))
    batch = _partition_rows(rows, raw_batch)
    positions = rows.filter(pl.col(ERROR_COLUMN).is_null(), pl.col("skip").is_null())["position"]
    return replace(batch, posts=_assign_ids(batch.posts, occurrence_counter, raw_batch, positions))


def normalize_undated_posts(
    raw_batch: RawBatch, date_order: str | None, now: datetime, source: str, row_offset: int
) -> PostBatch:
    """Convert `raw_batch` for labelling: accept any date and language, and use the row number for a missing id."""
    row_number = (pl.col("position").cast(pl.Int64) + row_offset + 1).cast(pl.String)
    return _partition_rows(
        _parse_fields(raw_batch, date_order, now, source).with_columns(id=pl.coalesce("id", row_number)), raw_batch
    )


def _parse_fields(raw_batch: RawBatch, date_order: str | None, now: datetime, source: str) -> pl.DataFrame:
    frame = raw_batch.frame
    rows = frame.with_columns(
        *(pl.when(~pl.col(name).is_in(_NULL_VALUES)).then(name) for name in _METADATA_FIELDS),
        pl.col("text", "title").str.replace_all(r"\r+\n", "\n"),
        date=parse_dates(frame["date"], date_order, now.date()),
        rating=parse_leading_numbers(frame["rating"], ","),  # no rating is in the thousands
        score=parse_counts(frame["score"], raw_batch.delimiter),
        replies=parse_counts(frame["replies"], raw_batch.delimiter),
    )
    rows = _resolve_edits(rows, date_order, now)
    if frame["client_date"].count():
        client_time = pl.lit(parse_dates(frame["client_date"], date_order, now.date()))
        created = resolve_creation_time(pl.col("id"), client_time, pl.col("date"))
        rows = rows.with_columns(date=pl.when(pl.col("client_date").is_null()).then("date").otherwise(created))
    rows = rows.with_columns(
        pl.col("source").fill_null(source),
        pl.col("text").fill_null(""),
        normalize_category_names(pl.col("category")),
        pl.col("url").str.replace(r"^/r/", "https://www.reddit.com/r/"),
    )
    length = pl.col("text").str.len_chars() + pl.col("title").str.len_chars().fill_null(0)
    size_error = (
        pl.when(length > MAX_POST_CHARACTERS)
        .then(pl.lit(f"its text is longer than {MAX_POST_CHARACTERS:,} characters"))
        .when(pl.any_horizontal(pl.col(_METADATA_FIELDS).str.len_bytes() > MAX_FIELD_BYTES))
        .then(pl.lit(f"one of its fields is longer than {MAX_FIELD_BYTES:,} bytes"))
    )
    return rows.with_columns(pl.coalesce(ERROR_COLUMN, size_error), skip=pl.coalesce("skip", get_skip_reason()))


def _resolve_edits(rows: pl.DataFrame, date_order: str | None, now: datetime) -> pl.DataFrame:
    """Parse `edited_at` and `version_of`. A value that is unreadable or out of range becomes null."""
    if not (rows["edited_at"].count() or rows["version_of"].count()):
        return rows.with_columns(pl.col("edited_at").cast(POST_SCHEMA["edited_at"]))
    is_x, shared_id = pl.col("source") == "x", pl.col("version_of")
    shared_id = pl.when(is_x).then(shared_id.str.replace(r"^\[\W*([0-9]*).*", "$1")).otherwise(shared_id)
    rows = rows.with_columns(
        version_of=pl.when(
            shared_id != "", shared_id.ne_missing(pl.col("id")), ~shared_id.str.contains(ROUNDED_ID)
        ).then(shared_id)
    )
    parsed = pl.lit(parse_dates(rows["edited_at"], date_order, now.date()))
    valid = parsed.is_between(datetime(FIRST_YEAR, 1, 1, tzinfo=UTC), now.astimezone(UTC) + timedelta(days=1))
    # X gives an edit a new id, and the time of the edit as its date.
    is_x_edit = is_x & pl.col("version_of").str.contains("^[0-9]{1,20}$")
    edited_on_date = (pl.col("edited_at").str.to_lowercase() == EDITED_ON_DATE) | is_x_edit
    return rows.with_columns(edited_at=pl.when(valid).then(parsed).when(edited_on_date).then("date"))


def _get_date_error(raw_batch: RawBatch, now: datetime, retention_start_month: int) -> pl.Expr:
    date, date_text = pl.col("date"), raw_batch.frame["date"]
    return (
        pl.when(date_text.is_null())
        .then(pl.lit("it has no date"))
        .when(requires_date_order(pl.when(date.is_null()).then(date_text)))
        .then(pl.lit("its date has day and month in an unknown order (write YYYY-MM-DD)"))
        .when(date.is_null())
        .then(pl.lit("its date cannot be read (write YYYY-MM-DD)"))
        .when(date < datetime(FIRST_YEAR, 1, 1, tzinfo=UTC))
        .then(pl.lit(f"its date is before {FIRST_YEAR}"))
        .when(date > now.astimezone(UTC) + timedelta(days=1))
        .then(pl.lit("its date is in the future"))
        .when(date < get_month_start(max(retention_start_month, FIRST_YEAR * 12)))
        .then(pl.lit(EXPIRED))
    )


def _partition_rows(rows: pl.DataFrame, raw_batch: RawBatch) -> PostBatch:
    errors = rows.select("position", ERROR_COLUMN).drop_nulls()
    valid_rows = rows.filter(pl.col(ERROR_COLUMN).is_null())
    is_identifiable = pl.col("id").is_not_null() & ((pl.col("source") != "") | pl.col("date").is_not_null())
    is_edit = pl.all_horizontal(pl.col("id", "date", "edited_at").is_not_null())
    return PostBatch(
        valid_rows.filter(pl.col("skip").is_null()).select(POST_SCHEMA.names()),
        Counter(valid_rows["skip"].drop_nulls().to_list()),
        [raw_batch.reject_row(position, cause) for position, cause in errors.iter_rows()],
        valid_rows.filter(pl.col("skip") == DELETED, is_identifiable).select(DELETION_SCHEMA.names()),
        valid_rows.filter(pl.col("skip").is_in(_SUPERSEDING_SKIP_REASONS), is_edit).select(POST_SCHEMA.names()),
    )


def _assign_ids(
    posts: pl.DataFrame, occurrence_counter: OccurrenceCounter | None, raw_batch: RawBatch, positions: pl.Series
) -> pl.DataFrame:
    missing_id_indices = posts["id"].is_null().arg_true()
    if missing_id_indices.is_empty():
        return posts
    ids = derive_ids(posts[missing_id_indices])
    shared_ids = derive_shared_ids(posts[missing_id_indices], ids)
    anonymous_indices = posts["author"].gather(missing_id_indices).is_null().arg_true()
    if occurrence_counter and anonymous_indices.len():
        ids.scatter(anonymous_indices, occurrence_counter.append_occurrence_numbers(ids.gather(anonymous_indices)))
        shared_ids.scatter(
            anonymous_indices, occurrence_counter.number_shared_ids(shared_ids.gather(anonymous_indices))
        )
    elif anonymous_indices.len():
        locations = pl.Series(
            [
                raw_batch.get_location(position)
                for position in positions.gather(missing_id_indices).gather(anonymous_indices)
            ]
        )
        located = (shared_ids.gather(anonymous_indices) + "@" + locations).to_frame("id")
        numbered = located.select(pl.format("{}#{}", "id", pl.col("id").cum_count().over("id")))
        shared_ids.scatter(anonymous_indices, numbered.to_series())
    shared_ids = posts["version_of"].gather(missing_id_indices).fill_null(shared_ids.set(shared_ids == ids, None))
    return posts.with_columns(
        posts["id"].scatter(missing_id_indices, ids), posts["version_of"].scatter(missing_id_indices, shared_ids)
    )
