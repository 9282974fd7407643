"""The post schema, the batch type that every reader returns, and skip reasons."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from needstream.posts.limits import MAX_ROW_BYTES

# The column of a RawBatch that holds the cause of a row's rejection. It is neither stored nor shown.
ERROR_COLUMN = "error"
TOO_LONG = f"it is longer than {MAX_ROW_BYTES >> 20} MB"

# `id`, `source` and `text` are never null, nor is `date` where it is required. A missing field is null.
POST_SCHEMA = pl.Schema(
    {
        "id": pl.String(),
        "source": pl.String(),
        "date": pl.Datetime("us", "UTC"),
        "text": pl.String(),
        "title": pl.String(),
        "category": pl.String(),
        "product": pl.String(),
        "author": pl.String(),
        "community": pl.String(),
        "thread": pl.String(),
        "url": pl.String(),
        "kind": pl.String(),
        "rating": pl.Float64(),
        "score": pl.Float64(),
        "replies": pl.Float64(),
        "edited_at": pl.Datetime("us", "UTC"),
        "version_of": pl.String(),  # the id that all versions of the post share, if that is not `id`
    }
)
# Stored ids and versions hash these fields in this order, so a new field must be excluded.
CONTENT_FIELDS = tuple(POST_SCHEMA.names()[: POST_SCHEMA.names().index("edited_at")])
DELETION_SCHEMA = pl.Schema({name: POST_SCHEMA[name] for name in ("source", "id", "date")})

# Skip reasons: why a valid row is not counted. They are stored. Vendor-specific rules are in sources.py.
REPOST = "repost"
DELETED = "deleted"
BOT = "bot"
NOT_A_POST = "not a post"
NOT_PUBLIC = "not public"
NO_TEXT = "no text"
NOT_ENGLISH = "not English"
NO_CATEGORY = "about no category"

DELETED_TEXT = "[deleted]"
_DELETED_TEXT_PATTERN = r"^\[ ?(?:deleted|removed|deleted by user|Removed by Reddit|Removed by moderator) ?\]$"
_BOT_AUTHOR_PATTERN = (
    r"(?i)^(?:AutoModerator|RemindMeBot|WikiTextBot|WikiSummarizerBot|sneakpeekbot|TotesMessenger|TweetPoster|autotldr"
    r"|haikusbot|SaveVideo|RepostSleuthBot|AmputatorBot|B0tRank|threadreaderapp)$|[_-]bot$|-ModTeam$"
)


@dataclass(frozen=True)
class Rejected:
    """A row or message that could not be parsed.

    Attributes:
        place: Its location, such as "reviews.csv, line 7".
        cause: Why it was rejected. Never quotes the row.
        raw: Its original bytes, or None for a Kafka tombstone.
    """

    place: str
    cause: str
    raw: bytes | None


@dataclass(frozen=True)
class PostBatch:
    """The result of reading some rows: each row is a post, skipped or rejected.

    Attributes:
        posts: One row per post, in `POST_SCHEMA`. The text is not cleaned.
        skipped: The number of valid rows that are not posts to count, by reason.
        rejected: The rows that could not be parsed.
        deletions: `source`, `id` and `date` of each deletion notice. These rows also count in `skipped`.
        skipped_edits: Edits that count in `skipped` but still supersede their post, in `POST_SCHEMA`.
    """

    posts: pl.DataFrame
    skipped: Counter[str] = field(default_factory=Counter)
    rejected: list[Rejected] = field(default_factory=list)
    deletions: pl.DataFrame = field(default_factory=DELETION_SCHEMA.to_frame)
    skipped_edits: pl.DataFrame = field(default_factory=POST_SCHEMA.to_frame)

    @property
    def read(self) -> int:
        """The number of input rows."""
        return self.posts.height + self.skipped.total() + len(self.rejected)


def get_skip_reason() -> pl.Expr:
    """Return an expression for a row's vendor-independent skip reason, or null."""
    text = pl.col("text")
    return (
        pl.when(text.str.contains(_DELETED_TEXT_PATTERN) | pl.col("title").str.contains(_DELETED_TEXT_PATTERN))
        .then(pl.lit(DELETED))
        .when(text.str.starts_with("RT @"))
        .then(pl.lit(REPOST))
        .when(
            pl.col("author").str.contains(_BOT_AUTHOR_PATTERN)
            | text.str.contains("I am a bot, and this action", literal=True)
        )
        .then(pl.lit(BOT))
        .when(text == "", pl.col("title").is_null())
        .then(pl.lit(NO_TEXT))
    )
