"""Training, cross-validation and evaluation of intent models on a user's labelled posts."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from sklearn import metrics
from sklearn.model_selection import StratifiedGroupKFold

from needstream.core.arrays import Indices
from needstream.core.errors import NeedstreamError
from needstream.intent.cascade import Cascade
from needstream.intent.linear_training import fit_linear
from needstream.intent.paper.classifier import require_torch
from needstream.intent.paper.features import PreparedPost, prepare_posts
from needstream.intent.paper.model import PaperModel
from needstream.intent.passages import split_passages
from needstream.intent.settings import Method
from needstream.store.corrections import LABELS
from needstream.text.cleaning import clean_posts

MIN_EXAMPLE_COUNT = 5
_LINEAR_LOGIT_BIAS = 1.0  # without an encoder, the linear model under-predicts the labels


def score_labels(targets: pl.DataFrame, predictions: pl.DataFrame) -> pl.DataFrame:
    """Return metrics of `predictions` against `targets`: one row per label without nulls, including unknown.

    F1, precision and recall are those of the true class. The weighted F1 averages both classes by support, so it is
    high even for a model that always predicts false.
    """
    targets = targets.select(LABELS).cast(pl.Boolean).with_columns(unknown=~(pl.col("positive") | pl.col("negative")))
    predictions = predictions.with_columns(p_unknown=1 - pl.max_horizontal("p_positive", "p_negative"))
    rows = []
    for name in ("positive", "negative", "unknown", "wish"):
        if targets[name].has_nulls():
            continue
        actual, predicted = targets[name].to_numpy(), predictions[name].to_numpy()
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            actual, predicted, average="binary", zero_division=0
        )
        rows.append(
            {
                "label": name,
                "posts": int(actual.sum()),
                "f1": f1,
                "precision": precision,
                "recall": recall,
                "roc_auc": metrics.roc_auc_score(actual, predictions[f"p_{name}"]) if 0 < actual.mean() < 1 else None,
                "accuracy": metrics.accuracy_score(actual, predicted),
                "weighted_f1": metrics.f1_score(actual, predicted, average="weighted", zero_division=0),
            }
        )
    return pl.DataFrame(rows, schema_overrides={"roc_auc": pl.Float64})


@dataclass(frozen=True)
class TrainingSet:
    cleaned: pl.Series
    targets: pl.DataFrame  # one column per label; all null if the input lacks that label
    pipeline: str | None
    prepared: list[PreparedPost]  # empty if no method needs it
    preparing_seconds: float

    def fit(self, method: Method, rows: Indices) -> Cascade | PaperModel:
        targets = self.targets[rows].fill_null(False).to_numpy()
        if method is Method.linear:
            linear = fit_linear(split_passages(self.cleaned.gather(rows)), targets)
            return Cascade(replace(linear, bias=linear.bias + _LINEAR_LOGIT_BIAS))
        return PaperModel.fit(method, [self.prepared[row] for row in rows], targets, self.pipeline)

    def label(self, model: Cascade | PaperModel, rows: Indices) -> pl.DataFrame:
        if isinstance(model, Cascade):
            return model.label(self.cleaned.gather(rows))
        return model.label_prepared([self.prepared[row] for row in rows])


def train_intent(
    labelled: pl.DataFrame,
    methods: Sequence[str] = (Method.linear,),
    *,
    folds: int = 10,
    pipeline: str | None = None,
    save: str | Path | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> pl.DataFrame:
    """Cross-validate intent training methods on labelled posts, and optionally save the best model.

    Args:
        labelled: Posts with a `text` column and any of `positive`, `negative` and `wish`. A null counts as false.
        methods: Any of "linear", "neighlor", "lightgbm", "logistic", "cnn", "rnn" and "lstm". The last three need
            the `deep` extra.
        folds: The number of cross-validation folds. Identical texts share a fold.
        pipeline: A spaCy pipeline with a dependency parser. Every method except "linear" needs one.
        save: A new or empty directory. The method with the best mean F1 is trained on all posts and saved there.
        progress: Called with each progress message.

    Returns:
        One row per method and label: `posts` (with the label), `f1`, `precision`, `recall`, `roc_auc`, `accuracy`,
        `weighted_f1`, and the CPU times `preparing_seconds` and `training_seconds`.

    Raises:
        NeedstreamError: If a method is unknown or lacks a dependency, a label has fewer than 5 posts with it or
            without it, `folds` is out of range, or `save` is not empty.

    Examples:
        >>> import polars as pl
        >>> scores = needstream.train_intent(pl.read_csv("labelled.csv"), folds=2, save="my-model")
        >>> scores.select("method", "label", "f1").rows()
        [('linear', 'positive', 1.0)]
    """
    if not methods or not set(methods) <= set(Method):
        raise NeedstreamError(
            f"methods (--intent-method) is {', '.join(methods) or 'empty'}; the valid methods are {', '.join(Method)}."
        )
    if save is not None and Path(save).exists() and any(Path(save).iterdir()):
        raise NeedstreamError(f"{save} is not empty. Set save (--save) to a new or empty directory.")
    unique_methods = [Method(method) for method in dict.fromkeys(methods)]
    training_set = _build_training_set(labelled, unique_methods, pipeline, progress)
    splits = _split_folds(training_set, folds)
    table = pl.concat(_cross_validate(training_set, method, splits, progress) for method in unique_methods)
    if save is not None:
        mean_f1 = table.filter(pl.col("label") != "unknown").group_by("method", maintain_order=True).agg(pl.mean("f1"))
        best_method = Method(mean_f1.sort("f1", descending=True, maintain_order=True)["method"][0])
        training_set.fit(best_method, np.arange(labelled.height)).save(Path(save))
        progress(f"Saved the {best_method} model. Use it with --intent-model {save}")
    return table


def _build_training_set(
    labelled: pl.DataFrame, methods: list[Method], pipeline: str | None, progress: Callable[[str], None]
) -> TrainingSet:
    present_labels = [name for name in LABELS if name in labelled.columns and labelled[name].count()]
    if not present_labels:
        raise NeedstreamError("No post has a label. Add a column positive, negative or wish, with 1 and 0.")
    targets = labelled.select(
        pl.col(name).cast(pl.Boolean).fill_null(False)
        if name in present_labels
        else pl.lit(None, pl.Boolean).alias(name)
        for name in LABELS
    )
    for name in present_labels:
        if min(true_count := int(targets[name].sum()), targets.height - true_count) < MIN_EXAMPLE_COUNT:
            raise NeedstreamError(
                f"{true_count} of {targets.height} posts are marked {name}. Training needs {MIN_EXAMPLE_COUNT} "
                f"with the label and {MIN_EXAMPLE_COUNT} without it: label more posts, or drop the column."
            )
    for method in methods:
        require_torch(method)
    cleaned, prepared, started = clean_posts(labelled), [], time.process_time()
    if methods != [Method.linear]:
        progress(f"Parsing {len(cleaned):,} posts")
        prepared = prepare_posts(cleaned, pipeline)
        pipeline = str(Path(pipeline).resolve()) if pipeline and Path(pipeline).is_dir() else pipeline
    return TrainingSet(cleaned, targets, pipeline, prepared, time.process_time() - started)


def _split_folds(training_set: TrainingSet, folds: int) -> list[tuple[Indices, Indices]]:
    strata = training_set.targets.fill_null(False).to_numpy() @ (1 << np.arange(len(LABELS)))
    groups = training_set.cleaned.str.to_lowercase().rank("dense").to_numpy()
    if not 2 <= folds <= (max_folds := min(np.bincount(strata).max(), groups.max())):
        raise NeedstreamError(f"folds (--folds) is {folds}, but these posts allow from 2 to {max_folds}.")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a stratum has fewer posts than folds
        return list(StratifiedGroupKFold(folds, shuffle=True, random_state=0).split(strata, strata, groups))


def _cross_validate(
    training_set: TrainingSet, method: Method, splits: list[tuple[Indices, Indices]], progress: Callable[[str], None]
) -> pl.DataFrame:
    predictions, seconds = [], 0.0
    for fold, (train_rows, validation_rows) in enumerate(splits, start=1):
        progress(f"{method}: fold {fold} of {len(splits)}")
        started = time.process_time()
        model = training_set.fit(method, train_rows)
        seconds += time.process_time() - started
        predictions.append(training_set.label(model, validation_rows))
    targets = training_set.targets[np.concatenate([validation_rows for _, validation_rows in splits])]
    return score_labels(targets, pl.concat(predictions)).select(
        pl.lit(str(method)).alias("method"),
        pl.all(),
        preparing_seconds=0.0 if method is Method.linear else training_set.preparing_seconds,
        training_seconds=seconds,
    )
