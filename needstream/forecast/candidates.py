"""A month's needs with all the data that a ranker may read. Nothing here reads past the window."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from needstream.aggregates.window import Mentions, Window
from needstream.core.arrays import Floats, Floats32, Mask
from needstream.core.months import WINDOW_MONTHS
from needstream.forecast.curation import Curation
from needstream.forecast.statistics import MentionStatistics, compute_mention_statistics, is_dominant_share
from needstream.themes.grouping import group_needs
from needstream.themes.need_model import NeedModel
from needstream.themes.vocabulary import Vocabulary, read_vocabulary

MIN_EFFECTIVE_MENTIONS = 4


@dataclass(frozen=True, eq=False)
class Candidates:
    """Arrays have one row per need. `window` spans `LOOKBACK_MONTHS`; needs are found in its last 36 months."""

    window: Window
    vocabulary: Vocabulary
    class_probabilities: Floats  # vocabulary keyphrases by `NEED_CLASSES`
    needs: pl.DataFrame
    members: pl.DataFrame
    embeddings: Floats32
    mentions: Mentions
    statistics: MentionStatistics

    def __len__(self) -> int:
        return self.needs.height

    @cached_property
    def is_dominated(self) -> Mask:
        """Needs by `SOURCES`: whether one value has over half of the posts, and far more than its baseline share."""
        return is_dominant_share(self.statistics.top_source_share, self.statistics.baseline_top_source_share)

    @cached_property
    def is_listable(self) -> Mask:
        """Whether each need has enough effective mentions, and is neither dominated nor hidden."""
        effective_mentions = self.statistics.effective_mentions[:, -WINDOW_MONTHS:].sum(axis=1)
        is_listable: Mask = effective_mentions >= MIN_EFFECTIVE_MENTIONS
        is_listable &= ~self.is_dominated.any(axis=1) & ~self.needs["hidden"].to_numpy()
        return is_listable


def find_candidates(window: Window, model: NeedModel, curation: Curation) -> Candidates:
    recent_window = window.slice_last(WINDOW_MONTHS)
    vocabulary = read_vocabulary(recent_window)
    class_probabilities, embeddings = model.predict_classes(vocabulary)
    groups = group_needs(recent_window, vocabulary, class_probabilities[:, 0], curation.aliases, curation.ignored)
    mentions = window.find_mentions(groups.members, groups.needs.height)
    need_embeddings = embeddings[groups.needs["row"].to_numpy()]
    statistics = compute_mention_statistics(window, mentions)
    return Candidates(
        window, vocabulary, class_probabilities, groups.needs, groups.members, need_embeddings, mentions, statistics
    )
