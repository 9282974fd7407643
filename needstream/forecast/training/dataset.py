"""Labeled examples from past months whose outcome is known, for training and backtests."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from needstream.aggregates.catalog import TableMetadata
from needstream.aggregates.window import Window, WindowReader
from needstream.core.arrays import Floats, Indices, Mask
from needstream.core.coverage import has_forecast, has_outcome
from needstream.forecast.candidates import Candidates, find_candidates
from needstream.forecast.curation import Curation
from needstream.forecast.jobs import LOOKBACK_MONTHS, get_post_counts
from needstream.forecast.lists import can_grow
from needstream.forecast.outlook import compute_later_shares, compute_outlook_inputs
from needstream.forecast.rankers.protocol import Features, Ranker
from needstream.forecast.records import HORIZONS
from needstream.forecast.statistics import YEAR
from needstream.forecast.training.labels import LAST_OUTCOME_MONTH, LabelSource, LeadMonths
from needstream.store.protocol import Store
from needstream.themes.need_model import NeedModel


@dataclass(frozen=True)
class LabeledMonth:
    """One row per need that was eligible for the main list."""

    category: str
    month: int
    needs: pl.DataFrame  # id, phrase, lemmas, need
    features: dict[str, Features]  # by the ranker's name
    lead_months: LeadMonths
    outlook_inputs: Floats
    later_shares: Floats
    weights: Floats  # the number of needs that each row represents after undersampling

    def __len__(self) -> int:
        return self.needs.height

    @property
    def hits(self) -> Mask:
        return self.lead_months > 0

    def select_rows(self, rows: Indices) -> "LabeledMonth":
        features = {name: values[rows] for name, values in self.features.items()}
        arrays = (self.lead_months[rows], self.outlook_inputs[rows], self.later_shares[rows], self.weights[rows])
        return LabeledMonth(self.category, self.month, self.needs[rows], features, *arrays)

    def undersample(self, max_count: int, seed: int = 0, *, label: bool = False) -> "LabeledMonth":
        """Keep at most `max_count` rows of the class `label` (misses by default), and preserve its total weight."""
        class_rows = np.random.default_rng([seed, self.month]).permutation(np.flatnonzero(self.hits == label))
        sample = self.select_rows(np.setdiff1d(np.arange(len(self)), class_rows[max_count:]))
        sample.weights[sample.hits == label] *= max(len(class_rows) / max_count, 1)
        return sample

    def undersample_to(self, max_rows: int, seed: int) -> "LabeledMonth":
        """Keep about `max_rows` rows. Hits get up to half of them, or more if there are too few misses."""
        miss_count = int((~self.hits).sum())
        sample = self.undersample(max(max_rows // 2, max_rows - miss_count, 1), seed, label=True)
        return sample.undersample(max(max_rows - int(sample.hits.sum()), 1), seed)


class TrainingSetBuilder:
    """Builds the labeled months of one category. It caches tables, so calls are cheapest in month order."""

    def __init__(
        self,
        store: Store,
        category: str,
        tables: Mapping[int, TableMetadata],
        label_source: LabelSource,
        need_model: NeedModel,
        curation: Curation,
    ) -> None:
        self.category, self._tables, self._label_source = category, tables, label_source
        self._need_model, self._curation = need_model, curation
        self._reader, self._post_counts = WindowReader(store), get_post_counts(tables)

    def list_matured_months(self) -> list[int]:
        """Return the months that have a forecast and a known outcome."""
        matured = (month for month in sorted(self._tables) if self._label_source.has_outcome(self.category, month))
        return [month for month in matured if has_forecast(self._post_counts, month)]

    def iter_labeled_months(self, months: Sequence[int], rankers: Mapping[str, Ranker]) -> Iterator[LabeledMonth]:
        return (labeled_month for month in months if (labeled_month := self.build_labeled_month(month, rankers)))

    def find_candidates(self, month: int) -> Candidates:
        window = self._read_through_outcome(month).slice_last(LOOKBACK_MONTHS, skip=LAST_OUTCOME_MONTH)
        return find_candidates(window, self._need_model, self._curation)

    def build_labeled_month(self, month: int, rankers: Mapping[str, Ranker]) -> LabeledMonth | None:
        """Return None if no need was eligible for the main list."""
        candidates = self.find_candidates(month)
        if not (rows := np.flatnonzero(can_grow(candidates))).size:
            return None
        later_window = self._read_through_outcome(month).slice_last(LAST_OUTCOME_MONTH)
        is_known = [has_outcome(self._post_counts, month, lead - YEAR + 1, lead) for lead in HORIZONS]
        shares = (
            compute_later_shares(candidates, later_window)
            if any(is_known)
            else np.zeros((len(candidates), len(HORIZONS)))
        )
        all_needs = LabeledMonth(
            self.category,
            month,
            candidates.needs.select("id", "phrase", "lemmas", "need"),
            {name: ranker.extract_features(candidates) for name, ranker in rankers.items()},
            self._label_source.compute_lead_months(candidates),
            compute_outlook_inputs(candidates),
            np.where(is_known, shares, np.nan),
            np.ones(len(candidates)),
        )
        return all_needs.select_rows(rows)

    def _read_through_outcome(self, month: int) -> Window:
        month_count = LOOKBACK_MONTHS + LAST_OUTCOME_MONTH
        return self._reader.read(self.category, self._tables, month + LAST_OUTCOME_MONTH, month_count)
