"""Resolves user input to a need, a keyphrase or a word sequence, and explains its listing status."""

import re
from dataclasses import dataclass
from typing import Any

import polars as pl

from needstream.core.months import WINDOW_MONTHS
from needstream.explore.queries import CategoryMonth
from needstream.explore.records import ListingStatus, Status
from needstream.explore.tables import MonthRange
from needstream.forecast.curation import compute_phrase_keys, normalize_phrase
from needstream.forecast.records import Forecast, Need

LIST_TITLES = {"needs": "likely to grow", "established": "established", "fading": "fading"}
_EXPLANATIONS: dict[Status, str] = {
    "no need": "It reads as {detail}, not as a need.",
    "hidden": "It was hidden from the lists.",
    "one source": "It rests on a single source: {detail}.",
    "few voices": "Too few separate voices mention it: {detail}. An author, thread or copied text is one voice.",
    "fading": "It is fading, so it is not ranked among the needs likely to grow.",
    "overlaps": "It overlaps \u201c{detail}\u201d, which ranks higher. A list names each need once.",
}


@dataclass(frozen=True)
class ResolvedPhrase:
    """A phrase, and the `keys` of all keyphrases that are counted with it."""

    phrase: str
    keys: list[str]
    exclusion_reason: dict[str, Any] | None  # its row of the exclusion reasons; None if it was not a candidate
    is_keyphrase: bool  # False if it is no keyphrase in the window; the post texts are then searched for its words

    def find_mentions(self, month_range: MonthRange) -> pl.DataFrame:
        """Return key, spelling and post_index for each mention in `month_range`."""
        if self.is_keyphrase:
            return month_range.find_mentions(self.keys)
        word_pattern = r"[^\p{L}\p{N}\n]+".join(re.findall(r"[^\W_]+", self.phrase))
        spelling = pl.col("text").str.extract(rf"(?i)(?:^|[^\p{{L}}\p{{N}}])({word_pattern}s?)(?:$|[^\p{{L}}\p{{N}}])")
        matching_posts = (
            month_range.read_posts("text")
            .with_row_index("post_index")
            .filter(pl.col("text").str.contains(f"(?i){word_pattern}"))
        )
        return matching_posts.select(
            key=pl.lit(self.keys[0]), spelling=spelling.str.to_lowercase(), post_index="post_index"
        ).drop_nulls()


def resolve_phrase(view: CategoryMonth, text: str) -> ResolvedPhrase:
    phrase = normalize_phrase(text)
    [key] = compute_phrase_keys([phrase])
    for reason in view.exclusion_reasons.filter(key=key).iter_rows(named=True):
        if reason["need"] is None:
            return ResolvedPhrase(phrase, [key], reason, True)
        return ResolvedPhrase(
            reason["need"], view.exclusion_reasons.filter(need=reason["need"])["key"].to_list(), reason, True
        )
    return ResolvedPhrase(phrase, [key], None, not view.window.find_mentions([key]).is_empty())


def select_most_common_spellings(mentions: pl.DataFrame) -> pl.DataFrame:
    """Reduce rows of key, spelling and posts to one row of key, phrase and posts per keyphrase, most posts first."""
    spelling_counts = (
        mentions.group_by("key", "spelling").agg(pl.col("posts").sum()).sort(-pl.col("posts").cast(int), "spelling")
    )
    keyphrases = spelling_counts.group_by("key").agg(phrase=pl.col("spelling").first(), posts=pl.col("posts").sum())
    return keyphrases.sort("posts", "phrase", descending=[True, False])


def find_list_entries(forecast: Forecast | None, phrase: str | None) -> dict[str, Need]:
    """Return the entry for `phrase` in each list that contains it, by list name."""
    return {name: need for name in LIST_TITLES for need in getattr(forecast, name, ()) if need.phrase == phrase}


def get_listing_status(
    forecast: Forecast | None, reason: dict[str, Any] | None, post_count: int, is_keyphrase: bool
) -> ListingStatus:
    post_summary = f"{post_count:,} post{'s' * (post_count != 1)} in {WINDOW_MONTHS} months"
    if not post_count:
        return ListingStatus("absent", f"No post of these {WINDOW_MONTHS} months mentions it.")
    if not is_keyphrase:
        return ListingStatus(
            "no keyphrase",
            f"Its words stand in {post_summary}, but never as a keyphrase: one to four words that name a thing or a "
            "quality. Try a shorter form.",
        )
    if forecast is None:
        return ListingStatus("no forecast", "This month has no list: it is still open, or has too little history.")
    if reason is None:
        return ListingStatus("too rare", f"It has only {post_summary}: too few to tell a trend from chance.")
    ranks = {name: need.rank for name, need in find_list_entries(forecast, reason["need"]).items()}
    if "needs" in ranks:
        return ListingStatus("listed", f"It is number {ranks['needs']} of the needs likely to grow.", ranks)
    status, detail = reason["verdict"], reason["detail"]
    if status != "outranked":
        return ListingStatus(
            status, _EXPLANATIONS[status].format(detail=detail), ranks, detail if status == "overlaps" else None
        )
    cutoff_note = f", and the last one listed has {forecast.needs[-1].probability:.1%}" if forecast.needs else ""
    return ListingStatus(
        status, f"It is a need, but others rank higher: its chance is {reason['probability']:.1%}{cutoff_note}.", ranks
    )
