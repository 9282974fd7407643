"""Pure metrics of one ranker's lists, probabilities and share forecasts, and the outcome of each need."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from needstream.core.arrays import Floats, Indices, Mask
from needstream.forecast.lists import select_top_distinct
from needstream.forecast.training.dataset import LabeledMonth
from needstream.themes.merging import has_overlap

TOP_K = 20
CUTOFFS = (5, 10, 15, TOP_K)
_CALIBRATION_BIN_COUNT = 5


@dataclass(frozen=True)
class MonthPredictions:
    """A ranker's predictions for a whole month, not an undersampled one. `outlooks` is from `predict_outlooks`."""

    labeled_month: LabeledMonth
    probabilities: Floats
    outlooks: Floats | None = None
    order: Floats | None = None  # if set, these scores order the list instead of `probabilities`

    @cached_property
    def listed(self) -> Indices:
        """The row indices of the top `TOP_K`, selected as for the published list."""
        scores = self.probabilities if self.order is None else self.order
        return np.array(
            select_top_distinct(self.labeled_month.needs, scores, np.ones(len(self.labeled_month), bool), TOP_K)
        )


@dataclass(frozen=True)
class BrierScore:
    score: float
    constant: float  # the score of always predicting the base rate, which is only known in hindsight


@dataclass(frozen=True)
class ShareErrors:
    """Errors are mean absolute differences in the share of posts."""

    forecasts: int
    coverage: float  # of the 80% interval
    error: float
    unchanged_error: float  # of the naive forecast: the share of the last 12 months


def compute_precisions(months: Sequence[MonthPredictions], cutoff: int = TOP_K) -> Floats:
    """Return each month's precision at `cutoff`. The denominator is `cutoff` even for a shorter list."""
    return np.array([month.labeled_month.hits[month.listed[:cutoff]].sum() / cutoff for month in months])


def compute_list_recall(months: Sequence[MonthPredictions], cutoff: int = TOP_K) -> float:
    """Return the share of distinct hit needs that were listed in a month for which they were hits."""
    hit_needs, listed_hit_needs = set(), set()
    for month in months:
        labeled_month, top_rows = month.labeled_month, month.listed[:cutoff]
        hit_needs |= {
            (labeled_month.category, need_id) for need_id in labeled_month.needs["id"].filter(labeled_month.hits)
        }
        listed_hit_needs |= {
            (labeled_month.category, need_id)
            for need_id in labeled_month.needs["id"][top_rows[labeled_month.hits[top_rows]]]
        }
    return len(listed_hit_needs) / len(hit_needs) if hit_needs else np.nan


def compute_random_precision(months: Sequence[MonthPredictions], cutoff: int = TOP_K) -> float:
    """Return the expected precision of a list drawn at random from the same needs."""
    return float(np.mean([month.labeled_month.hits.sum() / max(len(month.labeled_month), cutoff) for month in months]))


def compute_brier_score(months: Sequence[MonthPredictions], *, listed: bool = False) -> BrierScore:
    """Score all needs, or only the `listed` ones. The base rate is that of all needs in both cases."""
    base_rate = collect_outcomes(months)[1].mean()
    predicted, hits = collect_outcomes(months, listed=listed)
    return BrierScore(float(np.mean((predicted - hits) ** 2)), float(np.mean((base_rate - hits) ** 2)))


def compute_calibration_error(months: Sequence[MonthPredictions], bins: int = _CALIBRATION_BIN_COUNT) -> float:
    """Return the expected calibration error of the listed needs, over `bins` bins of equal size."""
    predicted, hits = collect_outcomes(months, listed=True)
    binned_errors = np.array_split((predicted - hits)[np.argsort(predicted, kind="stable")], bins)
    return float(sum(abs(errors.sum()) for errors in binned_errors) / len(predicted))


def collect_outcomes(months: Sequence[MonthPredictions], *, listed: bool = False) -> tuple[Floats, Mask]:
    """Return the concatenated probabilities and labels of all needs, or only of the `listed` ones."""
    rows = [month.listed if listed else slice(None) for month in months]
    return (
        np.concatenate([month.probabilities[month_rows] for month, month_rows in zip(months, rows, strict=True)]),
        np.concatenate([month.labeled_month.hits[month_rows] for month, month_rows in zip(months, rows, strict=True)]),
    )


def compute_share_errors(months: Sequence[MonthPredictions], horizons: slice | int = slice(None)) -> ShareErrors:
    """Evaluate the listed needs whose later share is known. `horizons` indexes `HORIZONS`."""
    blocks = [np.zeros((0, 5))]
    for month in months:
        if month.outlooks is not None:
            actual, current = month.labeled_month.later_shares, month.labeled_month.outlook_inputs[:, :1]
            table = np.dstack([actual, np.broadcast_to(current, actual.shape), month.outlooks])
            blocks.append(table[month.listed][:, horizons].reshape(-1, 5))
    rows = np.concatenate(blocks)
    actual, current, share, low, high = rows[np.isfinite(rows[:, 0])].T
    if not actual.size:
        return ShareErrors(0, np.nan, np.nan, np.nan)
    covered = (low <= actual) & (actual <= high)
    return ShareErrors(
        actual.size, *(float(values.mean()) for values in (covered, abs(share - actual), abs(current - actual)))
    )


def compute_lead_times(months: Sequence[MonthPredictions]) -> Indices:
    """Return, for each listed hit, the months from its first listing as a hit until it came true."""
    first_lead_times: dict[tuple[str, str], int] = {}
    for month in sorted(months, key=lambda predictions: predictions.labeled_month.month):
        labeled_month = month.labeled_month
        for row in month.listed[labeled_month.hits[month.listed]].tolist():
            first_lead_times.setdefault(
                (labeled_month.category, labeled_month.needs["id"][row]), labeled_month.lead_months[row]
            )
    return np.array(list(first_lead_times.values()), np.int64)


def compute_mann_whitney_p_value(sample: Floats, other_sample: Floats) -> float:
    """Return the two-sided p-value for the hypothesis that both samples have one distribution."""
    from scipy.stats import mannwhitneyu  # slow to import

    return float(mannwhitneyu(sample, other_sample).pvalue) if np.ptp(np.concatenate([sample, other_sample])) else 1.0


class Entry(msgspec.Struct, frozen=True):
    """A need in a past month, with its outcome.

    Attributes:
        rank: Its rank in the list or, if it was not listed, among all needs.
        id: The need's id.
        phrase: The need's name.
        probability: The predicted probability of a hit.
        hit: Whether it came true.
        lead_months: The months until it first came true, or None for a miss.
        share: Its share of posts in the 12 months up to the list.
        later_share: Its mean share in the second and third year after the list.
    """

    rank: int
    id: str
    phrase: str
    probability: float
    hit: bool
    lead_months: int | None
    share: float | None
    later_share: float | None


def build_listed_entries(month: MonthPredictions) -> list[Entry]:
    return [build_entry(month, row, rank) for rank, row in enumerate(month.listed.tolist(), 1)]


def find_unlisted_hits(month: MonthPredictions) -> list[Entry]:
    """Return the hits that overlap no listed need, in descending order of later share."""
    labeled_month, lemmas = month.labeled_month, month.labeled_month.needs["lemmas"]
    listed = [tuple(lemmas[row]) for row in month.listed.tolist()]
    ranks = np.argsort(np.argsort(-month.probabilities, kind="stable")) + 1
    is_unlisted_hit = labeled_month.hits
    is_unlisted_hit[month.listed] = False
    rows = select_top_distinct(
        labeled_month.needs,
        np.nan_to_num(labeled_month.later_shares[:, 1:]).sum(axis=1),
        is_unlisted_hit,
        len(labeled_month),
    )
    distinct_rows = (row for row in rows if not any(has_overlap(tuple(lemmas[row]), other) for other in listed))
    return [build_entry(month, row, int(ranks[row])) for row in distinct_rows]


def build_entry(month: MonthPredictions, row: int, rank: int) -> Entry:
    labeled_month = month.labeled_month
    lead, later_share = int(labeled_month.lead_months[row]), float(labeled_month.later_shares[row, 1:].mean())
    return Entry(
        rank,
        labeled_month.needs["id"][row],
        labeled_month.needs["phrase"][row],
        float(month.probabilities[row]),
        lead > 0,
        lead or None,
        float(labeled_month.outlook_inputs[row, 0]),
        later_share if np.isfinite(later_share) else None,
    )
