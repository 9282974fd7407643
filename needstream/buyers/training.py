"""Train the relevance and purchase networks.

Early stopping, tuning and evaluation use held-out groups, such as authors, that are disjoint from the training rows.
"""

import warnings
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from needstream.buyers.histories import build_post_sequences, label_by_later_posts, label_by_outcomes
from needstream.buyers.mentions import build_word_sequences
from needstream.buyers.model import BuyersModel
from needstream.buyers.networks import HIDDEN_SIZE, RECURRENT_METHODS, Network, Sequences
from needstream.core.arrays import Floats, Floats32, Indices, Mask
from needstream.core.errors import NeedstreamError
from needstream.posts.options import ReadOptions
from needstream.posts.reading import get_table_options
from needstream.posts.tables import Column, read_table
from needstream.text.cleaning import clean_text

MAX_EPOCHS = 200
PATIENCE = 15  # epochs without improvement before early stopping
MIN_EXAMPLES_PER_CLASS = 15
_MAX_EXAMPLE_COUNT = 20_000
_RELEVANCE_COLUMNS = {"text": Column("text"), "relevant": Column("flag", ("label", "relevance"))}


def split_groups(labels: Mask, groups: Indices, fold_count: int = 5, seed: int = 0) -> list[tuple[Indices, Indices]]:
    return list(StratifiedGroupKFold(fold_count, shuffle=True, random_state=seed).split(labels, labels, groups))


def fit_network(method: str, sequences: Sequences, labels: Mask, groups: Indices) -> Network:
    splits = split_groups(labels, groups)
    if method in RECURRENT_METHODS:
        if find_spec("torch") is None:
            raise NeedstreamError(f"Training the {method} model needs torch: pip install 'needstream[deep]'.")
        from needstream.buyers.recurrent import fit_recurrent

        return fit_recurrent(method, sequences, labels, *splits[0])
    features = sequences.sum_items(with_order=method == "ordered")
    # On matrices this small, BLAS thread contention doubles the run time.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1, "blas"):
        if method == "feed-forward":
            return Network(method, _fit_feed_forward(features, labels, *splits[0]))
        return Network(method, _fit_logistic(features, labels, splits[: 1 if len(labels) > 3000 else 3]))


def _fit_logistic(features: Floats32, labels: Mask, splits: list[tuple[Indices, Indices]]) -> dict[str, Floats32]:
    def fit_model(inverse_regularization: float, train_rows: Indices | slice) -> LogisticRegression:
        return LogisticRegression(C=inverse_regularization, max_iter=200).fit(features[train_rows], labels[train_rows])

    def compute_validation_loss(inverse_regularization: float) -> float:
        return sum(
            _compute_log_loss(
                fit_model(inverse_regularization, train_rows), features[validation_rows], labels[validation_rows]
            )
            for train_rows, validation_rows in splits
        )

    model = fit_model(min((0.01, 0.05, 0.25, 1, 5), key=compute_validation_loss), slice(None))
    return {"output": model.coef_[0].astype(np.float32), "output_bias": model.intercept_.astype(np.float32)}


def _fit_feed_forward(
    features: Floats32, labels: Mask, train_rows: Indices, validation_rows: Indices
) -> dict[str, Floats32]:
    batch_size = min(64, len(train_rows))
    model = MLPClassifier(HIDDEN_SIZE, "logistic", batch_size=batch_size, learning_rate_init=0.01, random_state=0)
    best_loss, best_epoch, best_weights = np.inf, 0, list[Floats32]()
    for epoch in range(MAX_EPOCHS):
        model.partial_fit(features[train_rows], labels[train_rows], classes=[False, True])
        if (loss := _compute_log_loss(model, features[validation_rows], labels[validation_rows])) < best_loss:
            best_loss, best_epoch = loss, epoch
            best_weights = [array.astype(np.float32) for array in (*model.coefs_, *model.intercepts_)]
        if epoch - best_epoch >= PATIENCE:
            break
    input_weights, output_weights, bias, output_bias = best_weights
    return {"input": input_weights, "bias": bias, "output": output_weights[:, 0], "output_bias": output_bias}


def _compute_log_loss(model: LogisticRegression | MLPClassifier, features: Floats32, labels: Mask) -> float:
    return float(log_loss(labels, model.predict_proba(features)[:, 1], labels=[False, True]))


def train_relevance(source: str | Path | pl.DataFrame, method: str, options: ReadOptions) -> Network:
    table = read_table(source, _RELEVANCE_COLUMNS, get_table_options(options, "labels", _RELEVANCE_COLUMNS))
    labels = table["relevant"].to_numpy()
    if min(labels.sum(), (~labels).sum()) < MIN_EXAMPLES_PER_CLASS:
        raise NeedstreamError(
            f"relevance_labels (--relevance-labels) has {labels.sum()} relevant posts and {(~labels).sum()} others. "
            f"Training needs at least {MIN_EXAMPLES_PER_CLASS} of each."
        )
    return fit_network(method, build_word_sequences(clean_text(table["text"])), labels, np.arange(len(labels)))


def train_purchase(model: BuyersModel, mentions: pl.DataFrame, by_outcomes: bool) -> tuple[BuyersModel, pl.DataFrame]:
    """Return `model` with a purchase network, and its validation scores.

    With too few labels, raise NeedstreamError if `by_outcomes`, and otherwise return `model` unchanged.
    """
    settings = model.settings
    last_posts = (label_by_outcomes if by_outcomes else label_by_later_posts)(mentions)
    last_posts = last_posts.filter(pl.col("posts") >= settings.min_posts)
    last_posts = last_posts.sample(min(last_posts.height, _MAX_EXAMPLE_COUNT), seed=0).sort("row")
    buyer_count, non_buyer_count = (last_posts.filter(label=label)["person"].n_unique() for label in (True, False))
    if min(buyer_count, non_buyer_count) < MIN_EXAMPLES_PER_CLASS:
        if not by_outcomes:
            return model, pl.DataFrame()
        raise NeedstreamError(
            f"The outcomes cover {buyer_count} buyers and {non_buyer_count} other authors with posts from before any "
            f"purchase. Training needs {MIN_EXAMPLES_PER_CLASS} of each. "
            "Check that authors are spelled as in the posts."
        )
    labels, author_ids = last_posts["label"].to_numpy(), last_posts["person"].to_numpy()
    sequences = build_post_sequences(mentions, last_posts, settings.with_relevance)
    train_rows, validation_rows = split_groups(labels, author_ids, fold_count=4)[0]
    predictions = {"same for all": np.full(len(validation_rows), labels[train_rows].mean())}
    for method in dict.fromkeys(("feed-forward", settings.method)):
        network = fit_network(method, sequences.select_rows(train_rows), labels[train_rows], author_ids[train_rows])
        predictions[method] = network.predict(sequences.select_rows(validation_rows))
    scores = pl.DataFrame(
        {"method": name, **compute_metrics(probabilities, labels[validation_rows])}
        for name, probabilities in predictions.items()
    )
    purchase = fit_network(settings.method, sequences, labels, author_ids)
    return replace(model, purchase=purchase, basis="outcomes" if by_outcomes else "later posts"), scores


def describe_scores(scores: pl.DataFrame) -> list[str]:
    if scores.is_empty():
        return []
    baseline, fitted = scores.row(0, named=True), scores.row(-1, named=True)
    summary = f"On held-out authors, accuracy is {fitted['accuracy']:.0%} and AUC {fitted['auc']:.2f}."
    warning = " That is no better than one probability for all: these posts do not tell who buys."
    return [summary + warning * (fitted["log_loss"] >= baseline["log_loss"])]


def compute_metrics(probabilities: Floats, labels: Mask) -> dict[str, float]:
    return {
        "examples": len(labels),
        "accuracy": float(((probabilities > 0.5) == labels).mean()),
        "auc": float(roc_auc_score(labels, probabilities)),
        "log_loss": float(log_loss(labels, probabilities, labels=[False, True])),
    }
