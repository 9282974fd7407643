"""The transfer model: shared topics, and the trees of two forests that perform best on the target."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from needstream.core.arrays import Floats, Floats32
from needstream.ml.model_files import load_model, save_model
from needstream.transfer.forest import Forest, fit_forest, select_trees
from needstream.transfer.topics import TopicModel, fit_topics

FOLD_COUNT = 5
_MAX_REVIEW_COUNT = 10_000


class _ModelMetadata(msgspec.Struct):
    words: list[str]
    pooled_trees: int
    source_phrases: dict[str, float]


@dataclass(frozen=True)
class TransferModel:
    """A trained transfer model, for the `model` parameter of `transfer_needs`.

    Attributes:
        topics: The topic model of both products' reviews.
        source_share: For each topic, 0.5 if both products' reviews use it equally, and 1 if only the source's do.
        forest: The selected trees, which classify a review as good or bad.
        pooled_trees: The number of those trees whose training data included the source.
        sentiment_weights: Each word's logistic regression coefficient for a good review.
        source_phrases: Each keyphrase's share of the source's mentions.
    """

    topics: TopicModel
    source_share: Floats32
    forest: Forest
    pooled_trees: int
    sentiment_weights: Floats32
    source_phrases: dict[str, float]

    def score_reviews(self, texts: pl.Series) -> pl.DataFrame:
        """Return each text's `vote` share for good, its weight on the source's topics (`shared`) and its `topic`."""
        features = self.topics.transform(texts)
        mass = features * self.topics.loadings.sum(axis=1)
        source_mass = mass * np.maximum(2 * self.source_share - 1, 0) ** 2
        # Dividing by the total mass would favor very short reviews, and not dividing would favor the longest.
        shared = source_mass.sum(axis=1) / np.sqrt(mass.sum(axis=1) + 1e-9)
        topic = pl.Series((mass * self.source_share).argmax(axis=1) + 1).set(pl.Series(~mass.any(axis=1)), None)
        return pl.DataFrame({"vote": self.forest.predict_positive_share(features), "shared": shared, "topic": topic})

    def score_sentiment(self, sentences: pl.Series) -> Floats32:
        """Return a score above 0 for praise. The forest scores only whole reviews, which often mix both polarities."""
        return np.asarray(self.topics.vectorize(sentences) @ self.sentiment_weights)

    def save(self, directory: Path | str) -> None:
        """Write the model to `directory`, for `load_transfer_model`."""
        arrays = {
            "rarity": self.topics.idf,
            "loadings": self.topics.loadings,
            "source_share": self.source_share,
            "tones": self.sentiment_weights,
            "nodes": np.concatenate(self.forest.trees),
            "sizes": np.array([len(tree) for tree in self.forest.trees]),
        }
        save_model(
            directory, "transfer", _ModelMetadata(self.topics.words, self.pooled_trees, self.source_phrases), arrays
        )


@dataclass(frozen=True)
class TrainingResult:
    """A model, and the two complete forests that its trees were selected from."""

    model: TransferModel
    target_only: Forest
    pooled: Forest

    def compute_accuracies(self, reviews: pl.DataFrame) -> dict[str, float]:
        features, labels = self.model.topics.transform(reviews["text"]), reviews["good"].to_numpy()
        forests = {"target only": self.target_only, "pooled": self.pooled, "transfer": self.model.forest}
        accuracies = {
            name: float(((forest.predict_positive_share(features) > 0.5) == labels).mean())
            for name, forest in forests.items()
        }
        return {"commonest label": float(max(labels.mean(), 1 - labels.mean())), **accuracies}


def load_transfer_model(directory: Path | str) -> TransferModel:
    """Load a model that `TransferModel.save` wrote.

    Args:
        directory: The model directory.

    Returns:
        A `TransferModel`, for the `model` parameter of `transfer_needs`.

    Raises:
        NeedstreamError: If `directory` does not contain a readable transfer model.

    Examples:
        >>> trained = needstream.transfer_needs("phone", "camera", "rival-reviews.csv", topics=16, trees=50)
        >>> trained.model.save("transfer-model")
        >>> model = needstream.load_transfer_model("transfer-model")
        >>> needstream.transfer_needs("phone", posts="rival-reviews.csv", model=model).needs["need"][0]
        'picture quality'
    """
    metadata, arrays = load_model(directory, "transfer", _ModelMetadata)
    topics = TopicModel(metadata.words, arrays["rarity"], arrays["loadings"])
    forest = Forest(np.split(arrays["nodes"], arrays["sizes"].cumsum()[:-1]))
    return TransferModel(
        topics, arrays["source_share"], forest, metadata.pooled_trees, arrays["tones"], metadata.source_phrases
    )


def train_transfer(
    target: pl.DataFrame, source: pl.DataFrame, topic_count: int = 50, tree_count: int = 500
) -> TrainingResult:
    """Fit a target-only and a pooled forest, and select from their trees. Both frames have `text` and `good`.

    The target is split into `FOLD_COUNT` folds. Each fold's trees are fitted without it and selected on it. So no tree
    is evaluated on its training data, and every target review is used for training.
    """
    target, source = (frame.sample(min(frame.height, _MAX_REVIEW_COUNT), seed=0) for frame in (target, source))
    target_weight = np.clip(np.sqrt(source.height / target.height), 1 / 3, 3)
    weights = np.repeat([target_weight, 1], [target.height, source.height])
    texts = pl.concat([target["text"], source["text"]])
    topics = fit_topics(texts, weights, topic_count)
    target_features, source_features = topics.transform(target["text"]), topics.transform(source["text"])
    target_labels, source_labels = target["good"].to_numpy(), source["good"].to_numpy()
    target_trees, pooled_trees, selected_trees = list[Floats32](), list[Floats32](), list[Floats32]()
    selected_pooled_count, trees_per_fold = 0, max(tree_count // FOLD_COUNT, 1)
    splits = StratifiedKFold(FOLD_COUNT, shuffle=True, random_state=0).split(target_features, target_labels)
    for fold, (train_rows, validation_rows) in enumerate(splits):
        features, labels = target_features[train_rows], target_labels[train_rows]
        target_forest = fit_forest(features, labels, trees_per_fold, fold)
        pooled_forest = fit_forest(np.r_[features, source_features], np.r_[labels, source_labels], trees_per_fold, fold)
        target_trees += target_forest.trees
        pooled_trees += pooled_forest.trees
        # Interleaved, so that ties favor neither forest.
        candidates = [tree for pair in zip(pooled_forest.trees, target_forest.trees, strict=True) for tree in pair]
        votes = Forest(candidates).predict_votes(target_features[validation_rows])
        selected_indices = select_trees(votes, target_labels[validation_rows])
        selected_trees += [candidates[tree] for tree in selected_indices]
        selected_pooled_count += sum(tree % 2 == 0 for tree in selected_indices)
    target_usage = _compute_topic_usage(topics, target_features)
    source_usage = _compute_topic_usage(topics, source_features)
    source_share = (source_usage / (source_usage + target_usage)).astype(np.float32)
    sentiment_model = LogisticRegression(C=2, class_weight="balanced", max_iter=200)
    sentiment_weights = (
        sentiment_model.fit(topics.vectorize(texts), np.r_[target_labels, source_labels]).coef_[0].astype(np.float32)
    )
    return TrainingResult(
        TransferModel(topics, source_share, Forest(selected_trees), selected_pooled_count, sentiment_weights, {}),
        Forest(target_trees),
        Forest(pooled_trees),
    )


def _compute_topic_usage(topics: TopicModel, features: Floats32) -> Floats:
    """Return each topic's mean share of a review's topic mass."""
    mass = features * topics.loadings.sum(axis=1)
    return np.asarray((mass / (mass.sum(axis=1, keepdims=True) + 1e-9)).mean(axis=0) + 1e-9)
