"""Each vendor's column mapping, and its rules for skipping records that are not posts."""

from needstream.posts.mapping import OBJECT, Rule, Source, Template, When
from needstream.posts.schema import BOT, DELETED, ERROR_COLUMN, NOT_A_POST, NOT_PUBLIC, REPOST

EDITED_ON_DATE = "true"  # as `edited_at`: the post was edited, and its `date` cell is the only known time


def _match_any_header(headers: str) -> list[Rule]:
    return [tuple(headers.split())]


PLAIN = Source(
    "plain table",
    ("",),
    {
        "id": _match_any_header("id review_id comment_id tweet_id message_id"),
        "source": ["source"],
        "date": _match_any_header(
            "date created_at timestamp datetime review_date post_date date_posted posted_at published_at created "
            "created_time created_date date_created published posted submitted_at time at day month"
        ),
        "text": _match_any_header(
            "text full_text body review_text review_body content review comment message post tweet feedback "
            "comment_text post_text verbatim sentence"
        ),
        "title": _match_any_header("title review_title review_headline headline summary subject"),
        "category": _match_any_header("category product_category"),
        "product": _match_any_header("product product_id asin sku product_name"),
        "author": _match_any_header(
            "author author_id user_id user_name user reviewer_id reviewer customer_id screen_name"
        ),
        "community": _match_any_header("community subreddit forum channel"),
        "thread": _match_any_header("thread thread_id conversation_id"),
        "url": _match_any_header("url permalink link"),
        "kind": ["kind"],
        "rating": _match_any_header("rating stars star_rating overall"),
        "score": _match_any_header(
            "score helpful_votes helpful_vote helpful_yes helpful votes vote likes like_count upvotes"
        ),
        "replies": _match_any_header("replies reply_count num_comments comment_count"),
        "edited_at": _match_any_header(
            "edited_at edit_date date_edited last_edited updated_at date_updated last_updated modified_at last_modified"
        ),
        "version_of": ["version_of"],
        "client_date": [],  # where it is set, `date` is only when a server received the record
        "language": _match_any_header("language lang"),
        "skip": [],
        ERROR_COLUMN: [When("text", "its text is a list or an object", f"^{OBJECT}$")],
    },
)


def _build_vendor_source(name: str, source: str, markers: tuple[str, ...], /, **fields: list[Rule]) -> Source:
    """Return a source whose unlisted fields are read as in PLAIN, so a user can add a category to any export."""
    return Source(name, markers, {**PLAIN.fields, "source": ["source", Template(source)], **fields})


def _build_bluesky_source(
    name: str, markers: tuple[str, ...], event: str, commit: str, time: str, skip_other_events: When
) -> Source:
    collection = f"{commit}collection"
    return _build_vendor_source(
        name,
        "bluesky",
        markers,
        id=[Template(f"{{{event}did}}/{{{commit}rkey}}")],
        date=[time],
        client_date=[f"{commit}record.createdAt", Template("unknown")],
        edited_at=[When(f"{commit}operation", EDITED_ON_DATE, "^update$")],
        text=[f"{commit}record.text"],
        author=[f"{event}did"],
        thread=[f"{commit}record.reply.root.uri", Template(f"at://{{{event}did}}/{{{collection}}}/{{{commit}rkey}}")],
        url=[Template(f"https://bsky.app/profile/{{{event}did}}/post/{{{commit}rkey}}")],
        kind=[],
        language=[f"{commit}record.langs.0"],
        skip=[
            skip_other_events,
            When(collection, REPOST, r"^app\.bsky\.feed\.repost$"),
            When(collection, NOT_A_POST, r"^app\.bsky\.feed\.post$", unless=True),
            When(f"{commit}operation", DELETED, "^delete$"),
        ],
    )


_REVIEW_KIND: list[Rule] = ["kind", Template("review")]
_X_SOURCE: list[Rule] = [Template("x")]  # X's own `source` is the app that posted
_X_EDIT_HISTORY: list[Rule] = ["edit_history_tweet_ids.0", "edit_history_tweet_ids"]  # a list, or its text in a CSV
_TRUE_PATTERN = "(?i)^true$"

VENDORS = (
    _build_vendor_source(
        "Reddit",
        "reddit",
        ("created_utc body", "created_utc title", "created_utc selftext"),
        source=["source", When("body", "reddit-comments"), Template("reddit-submissions")],  # their ids collide
        kind=[When("body", "comment"), Template("submission")],
        date=["created_utc"],
        text=["body", "selftext", "text"],
        thread=["link_id", Template("t3_{id}")],
        url=["permalink"],
        edited_at=[("edited", "edited_at")],  # false, a Unix time, or true in old dumps
        skip=[
            When("removed_by_category", DELETED, "^(?:deleted|author|moderator|reddit|anti_evil_ops|.+_takedown)$"),
            When("subreddit_type", NOT_PUBLIC, "^(?:private|employees_only|gold_only)$"),
        ],
    ),
    _build_vendor_source(
        "Amazon 2014 or 2018",
        "amazon",
        ("unixReviewTime", "reviewerID asin reviewTime"),
        date=["unixReviewTime", "reviewTime"],
        score=["helpful.0", "helpful", "vote"],
        kind=_REVIEW_KIND,
    ),
    _build_vendor_source(
        "Amazon 2023", "amazon", ("parent_asin timestamp",), product=["parent_asin"], kind=_REVIEW_KIND
    ),
    _build_vendor_source(
        "X v1.1",
        "x",
        ("id_str created_at",),
        source=_X_SOURCE,
        id=["id_str"],
        text=["extended_tweet.full_text", "full_text", "text"],
        author=["user.screen_name", "user.id_str"],
        url=[Template("https://x.com/i/web/status/{id_str}")],
        score=["favorite_count"],
        version_of=["edit_history.initial_tweet_id", "edit_info.edit.initialTweetId", *_X_EDIT_HISTORY],
        skip=[
            When("retweeted_status", REPOST),
            When("retweeted_status.id_str", REPOST),
            When("user.protected", NOT_PUBLIC, _TRUE_PATTERN),
        ],
    ),
    _build_vendor_source(
        "X v2",
        "x",
        (
            *(f"text {key}" for key in ("edit_history_tweet_ids", "public_metrics", "referenced_tweets", "note_tweet")),
            *(f"id text created_at author_id {key}" for key in ("lang", "conversation_id")),
        ),
        source=_X_SOURCE,
        text=["note_tweet.text", "text"],
        author=["author_id"],
        url=[Template("https://x.com/i/web/status/{id}")],
        score=["public_metrics.like_count"],
        replies=["public_metrics.reply_count"],
        version_of=_X_EDIT_HISTORY,
        skip=[
            *(When(f"referenced_tweets.{index}.type", REPOST, "^retweeted$") for index in (0, 1)),
            When("author.protected", NOT_PUBLIC, _TRUE_PATTERN),
        ],
    ),
    _build_bluesky_source(
        "Bluesky Jetstream", ("did time_us",), "", "commit.", "time_us", When("kind", NOT_A_POST, "^commit$", True)
    ),
    _build_bluesky_source(
        "Bluesky Jetstream v2",
        ("payload.did", "payload.$type"),
        "payload.",
        "payload.",
        "payload.time",
        When("payload.$type", NOT_A_POST, "#commit$", unless=True),
    ),
    _build_vendor_source(
        "Mastodon",
        "mastodon",
        ("content account uri",),
        id=["uri"],  # `id` differs from server to server
        author=["account.acct"],
        url=["url", "uri"],
        score=["favourites_count"],
        replies=["replies_count"],
        skip=[
            When("reblog", REPOST),
            When("reblog.uri", REPOST),
            When("visibility", NOT_PUBLIC, "(?i)^(?:private|direct|limited|list|local)$"),
            When("account.bot", BOT, _TRUE_PATTERN),
        ],
    ),
    _build_vendor_source(
        "Brandwatch",
        "brandwatch",
        ("ResourceId Date", "QueryName Date", "QueryId Date", "FullText Snippet Date"),
        id=["Resource Id", "Url"],
        text=["Full Text", "Snippet"],
        category=["category", "Query Name"],
        community=["Subreddit", "Domain"],
        skip=[When("Thread Entry Type", REPOST, "(?i)^share$")],
    ),
    _build_vendor_source(
        "Talkwalker",
        "talkwalker",
        ("published extra_author_attributes", "published extra_source_attributes", "published content url lang"),
        id=["id", "url"],
        date=["published"],
        text=["content", "content_snippet"],
        author=["extra_author_attributes.name"],
    ),
    _build_vendor_source(
        "Sprinklr",
        "sprinklr",
        ("UniversalMessageId", "SenderScreenName CreatedTime"),
        id=["UniversalMessageId", "Permalink"],
        date=["CreatedTime"],
        text=["Message"],
        author=["SenderScreenName"],
        skip=[
            When("MessageType", REPOST, "(?i)retweet|repost"),
            When("MessageType", NOT_PUBLIC, r"(?i)(?:direct|private).?message|(?:\b|_)DM\b"),
        ],
    ),
    _build_vendor_source(
        "Meltwater",
        "meltwater",
        ("HitSentence",),
        source=[Template("meltwater")],  # its own `Source` is the outlet
        id=["URL"],
        text=["Hit Sentence", "Opening Text"],
        author=["Influencer", "Author Name"],
        category=["category", "Input Name"],
        community=["Source", "Source Name"],
    ),
    _build_vendor_source(
        "X notice",
        "x",
        ("delete.status", "delete.tweet"),
        source=_X_SOURCE,
        id=["delete.status.id_str", "delete.status.id", "delete.tweet.id"],
        skip=[Template(DELETED)],
    ),
    _build_vendor_source("X empty page", "x", ("meta.result_count",), skip=[Template(NOT_A_POST)]),
)
