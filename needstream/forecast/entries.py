"""Builds the `Need` records of a list, with their example quotes and reasons."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from needstream.core.arrays import Floats
from needstream.core.months import WINDOW_MONTHS, format_month
from needstream.forecast.candidates import Candidates
from needstream.forecast.quotes import QUOTE_LENGTH_RANGE, compile_mention_pattern, extract_quote
from needstream.forecast.records import HORIZONS, Example, IntentMix, Need, Outlook, compute_intent_mix
from needstream.forecast.statistics import SOURCES, YEAR
from needstream.forecast.trends import classify_stages, compare_last_year, compare_rates, sum_months

EXAMPLE_COUNT = 3
_MAX_EXAMPLE_CANDIDATES = 8  # a need's latest posts

_MIN_NOTABLE_RATIO = 1.25
_MIN_MONTHS_BEFORE_FIRST_MENTION = 12  # months with posts, for a need to count as new


def find_examples(candidates: Candidates, needs: Sequence[int]) -> dict[int, list[Example]]:
    """Return quotes by need index, preferring recent posts of readable length from different authors and products."""
    window = candidates.window
    members = candidates.members.filter(pl.col("group").is_in(list(needs)))
    spelling_rows = window.slice_last().find_spellings(members["hash"].to_numpy()).join(members, "hash")
    spellings = dict(spelling_rows.group_by("group").agg("spelling").iter_rows())
    latest_posts = [candidates.mentions.get_posts(need)[::-1][:_MAX_EXAMPLE_CANDIDATES] for need in needs]
    columns = ("date", "text", "id", "source", "url", "wish", *SOURCES)
    rows = window.read_posts_at(np.concatenate([np.zeros(0, int), *latest_posts]), *columns)
    posts = rows.with_columns(pl.col("date").dt.date()).iter_rows(named=True)
    return {
        need: _select_examples([next(posts) for _ in post_indices], compile_mention_pattern(spellings.get(need, [])))
        for need, post_indices in zip(needs, latest_posts, strict=True)
    }


def _select_examples(posts: list[dict[str, Any]], pattern: re.Pattern[str]) -> list[Example]:
    quotes = [(post, extract_quote(post, pattern)) for post in posts if post["text"]]  # retention drops texts
    quotes.sort(key=lambda pair: (len(pair[1].text) not in QUOTE_LENGTH_RANGE, not pair[0]["wish"]))
    seen_sources: set[tuple[str, object]] = set()
    independent: list[Example] = []
    repeats: list[Example] = []
    for post, example in quotes:
        sources = {(name, post[name]) for name in SOURCES if post[name] is not None} | {("text", example.text)}
        if ("text", example.text) not in seen_sources:
            (repeats if sources & seen_sources else independent).append(example)
        seen_sources |= sources
    return sorted((independent + repeats)[:EXAMPLE_COUNT], key=lambda example: example.date, reverse=True)


class ReasonBuilder:
    """Explains in plain language why a need is listed. Every figure is a count that the user can verify."""

    def __init__(self, candidates: Candidates, baseline_intent: IntentMix) -> None:
        self._candidates, self._baseline_intent = candidates, baseline_intent
        statistics = candidates.statistics
        self._last_year = compare_last_year(statistics.posts, statistics.words)
        self._year_over_year = [
            compare_rates(statistics.effective_mentions, statistics.words, (YEAR, offset), (YEAR, offset + YEAR))
            for offset in (0, YEAR)
        ]
        self._half_year = compare_rates(statistics.posts, statistics.words, (6, 0), (6, YEAR))

    def build_reasons(self, need: int, intent: IntentMix) -> list[str]:
        reasons = [
            self._describe_rate(need),
            self._describe_novelty(need),
            self._describe_trend(need),
            self._describe_product_spread(need),
        ]
        posts = sum_months(self._candidates.statistics.posts[need], WINDOW_MONTHS)
        if intent.wish >= _MIN_NOTABLE_RATIO * self._baseline_intent.wish and intent.wish * posts >= 3:
            reasons.append(
                f"{intent.wish:.0%} of its posts voice a wish, against {self._baseline_intent.wish:.0%} of all posts."
            )
        return [reason for reason in reasons if reason]

    def _describe_rate(self, need: int) -> str:
        later, earlier, weight = self._last_year.later[need], self._last_year.earlier[need], self._last_year.weight
        has_two_years = self._candidates.window.volume[: -2 * YEAR + 1].any()
        later_label, earlier_label = (
            ("the last 12 months", "the months before") if has_two_years else ("the later months", "the earlier")
        )
        count_text = f"{later:,.0f} post{'s' * int(later != 1)} in {later_label}"
        if earlier == 0:
            return f"{count_text}, and none in {earlier_label}."
        ratio = later / weight / (earlier / (1 - weight))
        if 1 / 1.1 < ratio < 1.1:
            return f"{count_text}, at about the rate of {earlier_label}."
        return f"{count_text}: {ratio:.1f} times the rate of {earlier_label}."

    def _describe_novelty(self, need: int) -> str | None:
        window = self._candidates.window
        first_index = int(np.argmax(self._candidates.statistics.posts[need] > 0))
        months_without = np.count_nonzero(window.volume[:first_index])
        if months_without < _MIN_MONTHS_BEFORE_FIRST_MENTION or first_index < len(window) - WINDOW_MONTHS:
            return None
        first_month = format_month(window.month - len(window) + 1 + first_index)
        return f"First mentioned in {first_month}, after {months_without} months without."

    def _describe_trend(self, need: int) -> str | None:
        ratios = [year.log_ratio[need] for year in self._year_over_year]
        if min(ratios) > np.log(_MIN_NOTABLE_RATIO):
            return "Its rate rose in each of the last two years."
        if max(ratios) < -np.log(_MIN_NOTABLE_RATIO):
            return "Its rate fell in each of the last two years."
        if self._half_year.z_score[need] > 2:
            return "The last six months are well above the same months a year earlier."
        return None

    def _describe_product_spread(self, need: int) -> str | None:
        statistics = self._candidates.statistics
        (earlier, later), (all_earlier, all_later) = statistics.products[need, -2:], statistics.all_products[-2:]
        if later < 2:
            return None
        comparison = f", against {earlier:,.0f} of {all_earlier:,.0f} a year earlier" if all_earlier else ""
        return f"Mentioned for {later:,.0f} of {all_later:,.0f} products in the last 12 months{comparison}."


class EntryBuilder:
    """Builds the records of `listed_needs`. `outlooks` is needs by `HORIZONS` by (share, low, high)."""

    def __init__(
        self, candidates: Candidates, listed_needs: list[int], probabilities: Floats, outlooks: Floats
    ) -> None:
        self._candidates, self._probabilities, self._outlooks = candidates, probabilities, outlooks
        window = candidates.window
        self._labels = window.read_posts("positive", "negative", "wish")
        self._first_post = window.volume[:-WINDOW_MONTHS].sum()
        self._stages = classify_stages(candidates.statistics)
        self._examples = find_examples(candidates, sorted(set(listed_needs)))
        self._reasons = ReasonBuilder(candidates, compute_intent_mix(self._labels[self._first_post :]))

    def build_list(self, need_indices: list[int], previous_list: pl.DataFrame) -> list[Need]:
        """Build one list. `previous_list` has the `id` and `variants` of the previous month's, in rank order."""
        ranks = {name: rank for rank, row in enumerate(previous_list.iter_rows(), 1) for name in (row[0], *row[1])}
        return [self.build_entry(need, rank, ranks) for rank, need in enumerate(need_indices, start=1)]

    def build_entry(self, need: int, rank: int, previous_ranks: dict[str, int]) -> Need:
        row = self._candidates.needs.row(need, named=True)
        posts = self._candidates.mentions.get_posts(need)
        posts = posts[posts >= self._first_post]
        monthly = zip(
            self._candidates.statistics.posts[need, -WINDOW_MONTHS:],
            self._candidates.window.volume[-WINDOW_MONTHS:],
            strict=True,
        )
        intent = compute_intent_mix(self._labels[posts])
        outlooks = zip(HORIZONS, self._outlooks[need].round(6).tolist(), strict=True)
        return Need(
            id=row["id"],
            phrase=row["phrase"],
            variants=[variant for variant in row["variants"] if variant != row["phrase"]],
            rank=rank,
            previous_rank=previous_ranks.get(row["id"], previous_ranks.get(row["phrase"])),
            probability=round(float(self._probabilities[need]), 4),
            stage=self._stages[need],
            posts=len(posts),
            shares=[round(float(count) / int(volume), 6) if volume else None for count, volume in monthly],
            outlook=[Outlook(months, *bounds) for months, bounds in outlooks],
            reasons=self._reasons.build_reasons(need, intent),
            intent=intent,
            examples=self._examples[need],
        )
