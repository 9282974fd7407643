"""Phrase queries: search, profile, history and quotes."""

from functools import cache

import msgspec
import polars as pl

from needstream.core.months import WINDOW_MONTHS, format_month
from needstream.explore.edits import select_edits
from needstream.explore.queries import CategoryMonth
from needstream.explore.records import Contrast, Count, History, Label, Match, Phrase, Quote, Quotes
from needstream.explore.resolution import (
    ResolvedPhrase,
    find_list_entries,
    get_listing_status,
    resolve_phrase,
    select_most_common_spellings,
)
from needstream.forecast.curation import compute_phrase_keys, normalize_phrase
from needstream.forecast.jobs import LOOKBACK_MONTHS
from needstream.forecast.quotes import compile_mention_pattern, extract_quote
from needstream.forecast.records import compute_intent_mix
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY
from needstream.text.lemmas import lemmatize_phrases

LABELS: tuple[Label, ...] = ("positive", "negative", "wish")

_MAX_SIMILAR_NEEDS = 8
_MIN_WORD_LENGTH = 3
_MAX_PROFILE_ROWS = 6  # of products, and of emotions


def search_phrases(view: CategoryMonth, text: str, count: int) -> list[Match]:
    """Return the phrase itself, even if no post has it, then needs that contain its words, then other keyphrases."""
    phrase, window = normalize_phrase(text), view.window
    [key] = compute_phrase_keys([phrase])
    words = lemmatize_phrases(pl.Series([phrase]))[0].to_list()
    spellings = window.read_spellings().filter(pl.col("key").str.contains(word, literal=True) for word in words)
    # Match word prefixes: "ear" finds "ear cups" but not "rear", and the last word may be incomplete.
    prefix_tests = [
        pl.col("spelling").str.contains(rf"(?i)\b{word[: max(len(word) - 1, _MIN_WORD_LENGTH)]}") for word in words
    ]
    keyphrases = select_most_common_spellings(
        spellings.filter(pl.col("key").str.starts_with(key) | pl.all_horizontal(prefix_tests))
    )
    keyphrases = keyphrases.join(view.exclusion_reasons.drop("posts"), "key", "left", maintain_order="left")
    keyphrases = keyphrases.sort(pl.col("key") != key, pl.col("need").is_null(), maintain_order=True).head(count)
    matches = [
        Match(
            row["phrase"],
            row["posts"],
            row["need"],
            get_listing_status(view.forecast, row["verdict"] and row, row["posts"], True),
        )
        for row in keyphrases.iter_rows(named=True)
    ]
    if key in keyphrases["key"]:
        return matches
    resolved = resolve_phrase(view, phrase)
    post_count = resolved.find_mentions(window)["post_index"].n_unique()
    status = get_listing_status(view.forecast, resolved.exclusion_reason, post_count, resolved.is_keyphrase)
    return [Match(phrase, post_count, (resolved.exclusion_reason or {}).get("need"), status), *matches][:count]


def find_similar_needs(view: CategoryMonth, phrase: str) -> list[Count]:
    """Return merge candidates: other needs that share a word with `phrase`, ranked by the words' rarity."""
    needs = view.exclusion_reasons.select("need", "posts").drop_nulls().unique().filter(pl.col("need") != phrase)
    words = lemmatize_phrases(pl.concat([pl.Series("need", [phrase]), needs["need"]]))
    phrase_words = [word for word in words[0] if len(word) >= _MIN_WORD_LENGTH]
    shared = (
        needs.with_columns(word=words[1:])
        .explode("word", empty_as_null=False)
        .filter(pl.col("word").is_in(phrase_words))
    )
    scored = shared.with_columns(weight=1 / pl.len().over("word")).group_by("need", "posts").agg(pl.col("weight").sum())
    top_needs = scored.sort(pl.col("weight").round(6), "posts", "need", descending=[True, True, False]).head(
        _MAX_SIMILAR_NEEDS
    )
    return [Count(*row) for row in top_needs.select("need", "posts").iter_rows()]


def describe_phrase(view: CategoryMonth, resolved: ResolvedPhrase) -> Phrase:
    window = view.window
    mentions = resolved.find_mentions(window)
    post_indices = mentions["post_index"].unique()
    all_posts = window.read_posts(
        "product", "words", *LABELS, *(f"emotions.{name}" for name in _load_emotion_predicates())
    )
    phrase_posts = all_posts[post_indices]
    variants = select_most_common_spellings(mentions.with_columns(posts=1))
    products = phrase_posts["product"].drop_nulls().value_counts().sort("count", "product", descending=[True, False])
    monthly_counts = zip(window.count_by_month(post_indices), window.post_counts, strict=True)
    return Phrase(
        category=view.category,
        month=format_month(view.month),
        phrase=resolved.phrase,
        standing=get_listing_status(view.forecast, resolved.exclusion_reason, len(post_indices), resolved.is_keyphrase),
        need=next(iter(find_list_entries(view.forecast, resolved.phrase).values()), None),
        posts=len(post_indices),
        all_posts=all_posts.height,
        shares=[round(count / total, 6) if total else None for count, total in monthly_counts],
        variants=[Count(*row) for row in variants.select("phrase", "posts").iter_rows()],
        similar=find_similar_needs(view, resolved.phrase),
        edits=select_edits(view.job.curation, resolved.keys),
        intent=compute_intent_mix(phrase_posts),
        usual_intent=compute_intent_mix(all_posts),
        emotions=_compute_emotion_contrasts(all_posts, post_indices),
        products=[Count(*row) for row in products.head(_MAX_PROFILE_ROWS).iter_rows()],
    )


def get_phrase_history(view: CategoryMonth, resolved: ResolvedPhrase) -> History:
    first_month = min(month for month in view.tables if month > view.month - LOOKBACK_MONTHS)
    month_limit = view.month if view.is_open else min(view.month + WINDOW_MONTHS, view.catalog.closed or 0)
    last_month = max(month for month in view.tables if month <= month_limit)
    month_range = view.get_month_range(first_month, last_month)
    posts = month_range.count_by_month(resolved.find_mentions(month_range)["post_index"].unique())
    return History(
        resolved.phrase,
        format_month(view.month),
        list(map(format_month, month_range.months)),
        posts,
        month_range.post_counts,
    )


def find_quotes(view: CategoryMonth, resolved: ResolvedPhrase, label: Label | None, offset: int, count: int) -> Quotes:
    window = view.window
    mentions = resolved.find_mentions(window)
    post_indices = mentions["post_index"].unique().sort(descending=True)
    # Months past retention have no text, and are the oldest, so their posts have the lowest indices.
    expired_count = sum(
        view.tables[month].posts for month in window.months_with_posts if not view.tables[month].has_text
    )
    post_indices = post_indices.filter(post_indices >= expired_count)
    if label:
        post_indices = post_indices.filter(window.read_posts(*LABELS)[label].gather(post_indices))
    if not (page_indices := post_indices.to_list()[offset : offset + count]):
        return Quotes(len(post_indices), [])
    pattern = compile_mention_pattern(mentions["spelling"].unique().to_list())
    posts = window.read_posts_at(page_indices, "date", "text", "id", "source", "product", "url", "rating", *LABELS)
    quotes = []
    for post in posts.with_columns(pl.col("date").dt.date()).iter_rows(named=True):
        example = extract_quote(post, pattern)
        match = pattern.search(example.text)
        quotes.append(Quote(example, match and match[0], [name for name in LABELS if post[name]], post["rating"]))
    return Quotes(len(post_indices), quotes)


def _compute_emotion_contrasts(all_posts: pl.DataFrame, post_indices: pl.Series) -> list[Contrast]:
    """Return the emotion shares of the posts at `post_indices`, with baselines from posts of the same length.

    Length is controlled for because a long post has more of every emotion and mentions more needs.
    """
    predicates = _load_emotion_predicates()
    emotion_flags = all_posts.select(length=(2 * pl.col("words").log(2)).floor(), **predicates)
    means_by_length = emotion_flags.group_by("length").mean()
    phrase_posts = emotion_flags[post_indices]
    shares, baselines = (
        posts.select(*predicates).mean().row(0)
        for posts in (phrase_posts, phrase_posts.select("length").join(means_by_length, "length"))
    )
    contrasts = [
        Contrast(name, round(share, 4), round(baseline, 4))
        for name, share, baseline in zip(predicates, shares, baselines, strict=True)
        if share
    ]
    return sorted(contrasts, key=lambda emotion: -emotion.share)[:_MAX_PROFILE_ROWS]


@cache
def _load_emotion_predicates() -> dict[str, pl.Expr]:
    """Return a boolean expression per emotion. Only the thresholds are read, because loading the model is slow."""
    settings = msgspec.json.decode((BUNDLED_MODELS_DIRECTORY / "emotions" / "model.json").read_bytes())["settings"]
    pairs = zip(settings["labels"], settings["thresholds"], strict=True)
    return {name: pl.col(f"emotions.{name}") >= threshold for name, threshold in pairs if name != "neutral"}
