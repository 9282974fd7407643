"""Find the shared needs, and rank those that the target's reviews praise and those that they criticize.

A shared need is a keyphrase that names a need, and that the source's reviews use about as often as the target's or
more.
"""

import numpy as np
import polars as pl

from needstream.aggregates.window import hash_keys
from needstream.text.keyphrases import extract_keyphrases
from needstream.text.lemmas import compute_keyphrase_keys, lemmatize_phrases
from needstream.text.tagging import load_tagger
from needstream.text.tokens import tokenize
from needstream.themes.merging import assign_canonical_indices
from needstream.themes.need_model import NEED_CLASSES, load_need_model
from needstream.themes.vocabulary import USAGE_FEATURES, build_vocabulary
from needstream.transfer.model import TransferModel

_MIN_REVIEW_COUNT = 3
_MAX_SOURCE_REVIEWS = 4000
_MIN_SOURCE_SHARE = 0.35  # 0.5 where both use a phrase equally often
_CONTRASTIVE_CONJUNCTIONS = r"(?i),? (?:but|however|although|though|except|whereas),? "
_GENERIC_WORDS = (
    "product", "item", "thing", "feature", "quality", "device", "unit", "model", "box", "package", "point", "mode",
)  # fmt: skip
_MIN_LOG_ODDS = 1.5  # the absolute log odds from which a mention counts as praise or criticism
_REVIEW_LABEL_WEIGHT = 1.0  # the log odds that a review's label adds to each of its mentions
_EXAMPLE_COUNT = 3


def find_phrase_mentions(reviews: pl.Series) -> pl.DataFrame:
    """Return review, clause, phrase, key and usage of each keyphrase. Contrastive conjunctions split clauses."""
    clauses = reviews.str.replace_all(_CONTRASTIVE_CONJUNCTIONS, "\n").str.split("\n").to_frame("clause")
    clauses = clauses.with_row_index("review").explode("clause")
    tokens = tokenize(clauses["clause"])
    mentions = clauses.hstack(extract_keyphrases(tokens, load_tagger().tag(tokens)))
    mentions = mentions.explode("keyphrases", "usage").drop_nulls().rename({"keyphrases": "phrase"})
    phrases = mentions["phrase"].unique()
    keys = pl.DataFrame({"phrase": phrases, "key": compute_keyphrase_keys(phrases)})
    return mentions.join(keys, on="phrase", maintain_order="left")


def compute_phrase_rates(reviews: pl.Series) -> dict[str, float]:
    """Return each keyphrase's share of all keyphrase mentions, which is independent of review length."""
    mentions = find_phrase_mentions(reviews.sample(min(len(reviews), _MAX_SOURCE_REVIEWS), seed=0))
    return dict(_count_phrases(mentions).select("key", "rate").rows())


def find_shared_phrases(mentions: pl.DataFrame, model: TransferModel) -> pl.DataFrame:
    """Return key, need, is_need and source_share of the keyphrases that are shared needs."""
    counts = _count_phrases(mentions).with_row_index("group")
    if counts.is_empty():
        return counts.select("key", need="phrase", is_need="rate", source_share="rate")
    occurrences = mentions.unique(["key", "review"], keep="last").join(counts.select("key", "group"), on="key")
    vocabulary = build_vocabulary(
        counts.with_columns(hash_keys(counts["key"])), occurrences, mentions["review"].n_unique()
    )
    class_probabilities = dict(zip(NEED_CLASSES, load_need_model().predict_classes(vocabulary)[0].T, strict=True))
    # The need model classifies "zoom" as a common word. As a noun among a source topic's top words, it is a need.
    topics = zip(model.topics.get_top_words(4), model.source_share, strict=True)
    source_topic_words = [word for words, share in topics if share > 2 / 3 for word in words]
    is_topical = counts["phrase"].str.split(" ").list.eval(pl.element().is_in(source_topic_words)).list.all().to_numpy()
    usage = dict(zip(USAGE_FEATURES, vocabulary.usage_features.T, strict=True))
    is_complete = np.maximum(usage["extended_left"], usage["extended_right"]) < 0.8  # not "zoom" in "optical zoom"
    source_rate = pl.col("key").replace_strict(model.source_phrases, default=0, return_dtype=pl.Float64)
    return counts.select(
        "key",
        need="phrase",
        is_need=is_complete
        * (
            class_probabilities["N"]
            + class_probabilities["G"]
            + class_probabilities["F"] * is_topical * usage["noun_end"]
        ),
        source_share=source_rate / (source_rate + pl.col("rate")),
    ).filter(
        pl.col("source_share") >= _MIN_SOURCE_SHARE, pl.col("is_need") >= 0.6, ~pl.col("key").is_in(_GENERIC_WORDS)
    )


def _count_phrases(mentions: pl.DataFrame) -> pl.DataFrame:
    counts = mentions.group_by("key").agg(
        pl.col("phrase").mode().min(), rate=pl.len() / mentions.height, posts=pl.col("review").n_unique()
    )
    return counts.filter(pl.col("posts") >= _MIN_REVIEW_COUNT).sort("phrase")


def find_shared_needs(reviews: pl.DataFrame, model: TransferModel, top: int) -> pl.DataFrame:
    """Return the `top` most praised and `top` most criticized needs. `reviews` has id, cleaned text and `good`."""
    mentions = find_phrase_mentions(reviews["text"])
    phrases = find_shared_phrases(mentions, model)
    need_mentions = mentions.join(phrases, on="key", maintain_order="left")
    need_mentions = need_mentions.hstack(reviews[need_mentions["review"]].select("id", "good"))
    sentiment = pl.lit(pl.Series(model.score_sentiment(_extract_context(need_mentions))))
    # A clause needs a stronger sentiment to count against its review's label.
    log_odds = sentiment + pl.when("good").then(_REVIEW_LABEL_WEIGHT).otherwise(-_REVIEW_LABEL_WEIGHT)
    need_mentions = need_mentions.with_columns(log_odds=log_odds).filter(log_odds.abs() >= _MIN_LOG_ODDS)
    polarity_filters = {"praised": pl.col("log_odds") > 0, "criticised": pl.col("log_odds") < 0}
    counts = need_mentions.group_by("key").agg(
        **{name: pl.col("review").filter(predicate).n_unique() for name, predicate in polarity_filters.items()}
    )
    phrases = phrases.join(counts, on="key")
    needs = pl.concat(
        _rank_needs(phrases, need_mentions.filter(predicate), name, top) for name, predicate in polarity_filters.items()
    )
    topic_names = [" ".join(words) for words in model.topics.get_top_words(3)]
    topic = model.score_reviews(needs["need"]).select(
        pl.lit(pl.Series("topic", topic_names)).gather(pl.col("topic") - 1)
    )
    return needs.insert_column(needs.width - 2, topic.to_series())


def _extract_context(need_mentions: pl.DataFrame) -> pl.Series:
    """Return the words around each need, without its own: "battery" would otherwise always score as negative."""
    parts = pl.col("clause").str.to_lowercase().str.split(pl.col("phrase"))
    before, after = (parts.list.get(index, null_on_oob=True).fill_null("").str.extract_all(r"\S+") for index in (0, 1))
    return need_mentions.select(pl.concat_list(before.list.tail(4), after.list.head(5)).list.join(" ")).to_series()


def _rank_needs(phrases: pl.DataFrame, need_mentions: pl.DataFrame, polarity: str, top: int) -> pl.DataFrame:
    count, total_count = pl.col(polarity), pl.col("praised") + pl.col("criticised")
    # Combines the count and the share of this polarity with the phrase's specificity to the source.
    strength = count.log1p() * count / (total_count + 2) * pl.col("source_share") ** 2 * pl.col("is_need")
    # Praise is far more frequent than criticism, so each polarity has its own baseline share.
    baseline_share = (count.sum() / total_count.sum()).clip(upper_bound=0.6)
    ranked = (
        phrases.filter(count >= 2, count / total_count >= 0.8 * baseline_share).sort(-strength, "key").head(10 * top)
    )
    canonical_indices = pl.Series(
        assign_canonical_indices([tuple(lemmas) for lemmas in lemmatize_phrases(ranked["need"]).to_list()]),
        dtype=pl.Int64,
    )
    ranked = ranked.filter(canonical_indices.is_first_distinct()).head(top)
    has_quote_length = pl.col("clause").str.len_chars().is_between(25, 110)
    examples = (
        need_mentions.join(ranked, on="key", how="semi")
        .sort(~has_quote_length, -pl.col("log_odds").abs(), "review", "clause")
        .unique(["key", "clause"], keep="first", maintain_order=True)
        .group_by("key")
        .agg(examples=pl.col("clause").head(_EXAMPLE_COUNT).str.head(300), review_ids=pl.col("id").head(_EXAMPLE_COUNT))
    )
    return ranked.join(examples, on="key", maintain_order="left").select(
        pl.lit(polarity).alias("verdict"),
        pl.int_range(1, pl.len() + 1).alias("rank"),
        pl.col("need", "praised", "criticised", "source_share", "examples", "review_ids"),
    )
