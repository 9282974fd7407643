"""Trains the online ranker on a category's own months, each as soon as its outcome is known."""

from collections.abc import Mapping
from dataclasses import replace

from needstream.aggregates.catalog import TableMetadata
from needstream.forecast.curation import Curation
from needstream.forecast.forecaster import Forecaster
from needstream.forecast.rankers.online import OnlineRanker
from needstream.forecast.rankers.protocol import TrainingExamples
from needstream.forecast.training.dataset import TrainingSetBuilder
from needstream.forecast.training.labels import LAST_OUTCOME_MONTH, MentionGrowthLabels
from needstream.store.protocol import Store
from needstream.themes.need_model import NeedModel

MONTHS_BETWEEN_UPDATES = 3  # adjacent months give nearly the same examples


class DelayedLabelTrainer:
    """The weights at a month depend only on the tables up to that month, so a restart reproduces them."""

    def __init__(self, store: Store, initial_forecaster: Forecaster, need_model: NeedModel) -> None:
        self._store, self._initial_forecaster, self._need_model = store, initial_forecaster, need_model
        # By category and training month: the inputs, and the ranker after training on that month.
        self._checkpoints: dict[tuple[str, int], tuple[object, OnlineRanker]] = {}

    def train_until(
        self, category: str, tables: Mapping[int, TableMetadata], month: int, curation: Curation
    ) -> Forecaster:
        past_tables = {table_month: table for table_month, table in sorted(tables.items()) if table_month <= month}
        label_source = MentionGrowthLabels(self._store, {category: past_tables})
        builder = TrainingSetBuilder(self._store, category, past_tables, label_source, self._need_model, curation)
        ranker = self._initial_forecaster.ranker
        training_months = [
            matured for matured in builder.list_matured_months() if matured % MONTHS_BETWEEN_UPDATES == 0
        ]
        for index, training_month in enumerate(training_months):
            digests = [
                table.digest
                for table_month, table in past_tables.items()
                if table_month <= training_month + LAST_OUTCOME_MONTH
            ]
            inputs = (curation, training_months[:index], digests)
            if self._checkpoints.get((category, training_month), (None,))[0] != inputs:
                updated_ranker = OnlineRanker()
                updated_ranker.restore(ranker.to_arrays())
                for labeled in builder.iter_labeled_months([training_month], {"online": updated_ranker}):
                    updated_ranker.learn(TrainingExamples(labeled.features["online"], labeled.hits, labeled.weights))
                self._checkpoints[category, training_month] = (inputs, updated_ranker)
            ranker = self._checkpoints[category, training_month][1]
        return replace(self._initial_forecaster, ranker=ranker)
