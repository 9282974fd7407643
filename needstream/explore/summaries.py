"""Category-level queries: rank changes, the newest month to date, and intent by product."""

import polars as pl

from needstream.core.months import format_month, get_month_start
from needstream.explore.phrases import LABELS
from needstream.explore.queries import CategoryMonth
from needstream.explore.records import Changes, CurrentMonthSummary, IntentOverTime, IntentSeries, MonthToDateCount
from needstream.forecast.curation import compute_phrase_keys
from needstream.forecast.jobs import LOOKBACK_MONTHS
from needstream.forecast.records import Burst, Forecast, Need

TOP_K = 20

_COUNT_COLUMNS = ("posts", *LABELS)


def compute_changes(forecast: Forecast) -> Changes:
    new = [need.phrase for need in forecast.needs[:TOP_K] if (need.previous_rank or TOP_K + 1) > TOP_K]
    # Use the ratio, because a move from rank 4 to 2 is more significant than one from 19 to 17.
    rank_ratios = {
        need.phrase: need.rank / need.previous_rank
        for need in forecast.needs
        if need.previous_rank and need.previous_rank <= TOP_K
    }
    return Changes(
        new=new,
        rising=sorted((phrase for phrase in rank_ratios if rank_ratios[phrase] < 1), key=rank_ratios.__getitem__),
        falling=sorted(
            (phrase for phrase in rank_ratios if rank_ratios[phrase] > 1), key=lambda phrase: -rank_ratios[phrase]
        ),
        fading=[need.phrase for need in forecast.fading if need.previous_rank is None],
    )


def summarize_current_month(view: CategoryMonth, needs: list[Need], bursts: list[Burst]) -> CurrentMonthSummary:
    """Summarize `view.month` to date. `needs` come from the last forecast before that month."""
    month = view.month
    return CurrentMonthSummary(
        category=view.category,
        month=format_month(month),
        open=view.is_open,
        days=_count_days(month),
        by_day=_count_posts_by_day(view, month, is_complete=not view.is_open),
        by_day_before=_count_posts_by_day(view, month - 1, is_complete=True) if month - 1 in view.tables else [],
        needs=_count_month_to_date(view, needs[:TOP_K]) if needs else [],
        bursts=bursts,
    )


def _count_days(month: int) -> int:
    return (get_month_start(month + 1) - get_month_start(month)).days


def _count_posts_by_day(view: CategoryMonth, month: int, *, is_complete: bool) -> list[int]:
    counts = dict(view.get_month_range(month, month).read_posts("date")["date"].dt.day().value_counts().iter_rows())
    return [counts.get(day, 0) for day in range(1, 1 + (_count_days(month) if is_complete else max(counts)))]


def _count_month_to_date(view: CategoryMonth, needs: list[Need]) -> list[MonthToDateCount]:
    """Compare each need's posts in `view.month` with those expected from the 12 preceding months with posts."""
    month_range = view.get_month_range(sorted(view.tables)[-13:][0], view.month)
    *earlier_counts, current_count = month_range.post_counts
    ranked_phrases = [(need.rank, phrase) for need in needs for phrase in (need.phrase, *need.variants)]
    members = pl.DataFrame(
        {
            "rank": [rank for rank, _ in ranked_phrases],
            "key": compute_phrase_keys([phrase for _, phrase in ranked_phrases]),
        }
    )
    mentions = month_range.find_mentions(members["key"].to_list()).join(members, "key").unique(["rank", "post_index"])
    counts = []
    for need in needs:
        is_current = mentions.filter(rank=need.rank)["post_index"] >= sum(earlier_counts)
        baseline_share = (~is_current).sum() / max(sum(earlier_counts), 1)
        counts.append(
            MonthToDateCount(
                need.phrase, need.rank, int(is_current.sum()), round(float(baseline_share) * current_count, 1)
            )
        )
    return counts


def compute_intent_over_time(view: CategoryMonth, name_filter: str, count: int) -> IntentOverTime:
    """Count intent over the five years up to `view.month`, for the products that match every word of `name_filter`."""
    month_range = view.get_month_range(
        min(month for month in view.tables if month > view.month - LOOKBACK_MONTHS), view.month
    )
    posts = month_range.read_posts("product", *LABELS).with_columns(month_range.build_index()["month"])
    monthly_counts = posts.group_by("product", "month").agg(pl.len().alias("posts"), pl.col(LABELS).sum())
    recent_posts = pl.col("posts").filter(pl.col("month") > view.month - 12).sum()
    products = (
        monthly_counts.drop_nulls("product")
        .group_by("product")
        .agg(recent_posts=recent_posts, posts=pl.col("posts").sum())
    )
    for word in name_filter.lower().split():
        products = products.filter(pl.col("product").str.to_lowercase().str.contains(word, literal=True))
    top_products = products.sort("recent_posts", "posts", "product", descending=[True, True, False])["product"].head(
        count
    )

    def build_series(product: str | None, rows: pl.DataFrame) -> IntentSeries:
        counts = {month: values for month, *values in rows.select("month", *_COUNT_COLUMNS).iter_rows()}
        monthly_rows = [counts.get(month, [0] * len(_COUNT_COLUMNS)) for month in month_range.months]
        return IntentSeries(product, *map(list, zip(*monthly_rows, strict=True)))

    return IntentOverTime(
        months=list(map(format_month, month_range.months)),
        category=build_series(None, monthly_counts.group_by("month").agg(pl.col(_COUNT_COLUMNS).sum())),
        products=[build_series(product, monthly_counts.filter(product=product)) for product in top_products],
        all_products=products.height,
    )
