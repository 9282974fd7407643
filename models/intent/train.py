"""Train the bundled intent model: python -m models.intent.train DATA [--without DOMAIN] [--out DIR]"""

import argparse
import sys
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.intent.encoder_training import Network, build_pruned_vocabulary, fine_tune
from models.intent.examples import add_typos, read_training_examples, sample_unlabelled_passages
from models.intent.export import export_encoder
from needstream.intent.cascade import Cascade
from needstream.intent.encoder import Encoder, PassageTokenizer
from needstream.intent.linear import LinearModel
from needstream.intent.linear_training import fit_linear
from needstream.intent.passages import Passages, split_passages
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY
from needstream.store.corrections import LABELS

CUE_LOGIT = -3.0  # passages with a higher linear logit are used to train the encoder and for distillation
UNCUED_SAMPLE_SHARE = 0.08  # the share of the remaining passages that is sampled for training
MAX_DISTILLED_PASSAGES = 45_000


def build_passage_targets(
    passages: Passages, post_labels: NDArray[np.bool_], logits: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Assign each post's label to its top-scoring passage. Its other passages above CUE_LOGIT get NaN (no target)."""
    has_label = post_labels[passages.rows]
    targets = np.where(has_label & (logits > CUE_LOGIT), np.nan, 0).astype(np.float32)
    for label, column in enumerate(logits.T):
        best = passages.find_best_per_post(column)
        targets[best, label] = has_label[best, label]
    return targets


def train_encoder(examples: pl.DataFrame, linear: LinearModel, general_text: list[str]) -> dict[str, NDArray[np.uint8]]:
    passages = split_passages(examples["text"])
    logits = linear.compute_logits(passages)
    targets = build_passage_targets(passages, examples.select(LABELS).to_numpy() > 0, logits)
    is_only_passage = np.bincount(passages.rows)[passages.rows] == 1
    is_sampled = np.random.default_rng(0).random(len(passages)) < UNCUED_SAMPLE_SHARE
    train_indices = np.flatnonzero(
        is_only_passage | is_sampled | (targets == 1).any(axis=1) | (logits.max(axis=1) > CUE_LOGIT)
    )
    texts = passages.select(train_indices).to_texts()
    vocabulary = build_pruned_vocabulary(texts * 5 + general_text)
    network, tokenizer = Network(vocabulary.values()), PassageTokenizer(list(vocabulary))
    print(f"Fine-tuning on {len(texts):,} passages", file=sys.stderr)
    fine_tune(network, [tokenizer.encode(text) for text in add_typos(texts)], targets[train_indices])
    return export_encoder(network, list(vocabulary))


def build_pseudo_labels(texts: pl.Series, linear: LinearModel, encoder: Encoder) -> pl.DataFrame:
    """Pseudo-label `texts` with a blend of both models, to distil the encoder into the linear model."""
    passages = split_passages(texts)
    logits = linear.compute_logits(passages)
    cued = np.flatnonzero(logits.max(axis=1) > CUE_LOGIT)[:MAX_DISTILLED_PASSAGES]
    print(f"Distilling over {len(cued):,} passages", file=sys.stderr)
    cued_texts = passages.select(cued).to_texts()
    predictions = 0.7 * encoder.compute_logits(cued_texts) + 0.3 * logits[cued] > 0
    return pl.DataFrame(predictions.astype(np.int64), schema=LABELS, orient="row").with_columns(
        text=pl.Series(cued_texts)
    )


def fit_linear_model(examples: pl.DataFrame) -> LinearModel:
    return fit_linear(split_passages(examples["text"]), examples.select(LABELS).to_numpy() > 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--without", nargs="*", default=[], help="domains to leave out")
    parser.add_argument("--out", type=Path, default=BUNDLED_MODELS_DIRECTORY / "intent")
    arguments = parser.parse_args()
    examples = read_training_examples(arguments.data, arguments.without)
    unlabelled = sample_unlabelled_passages(arguments.data, arguments.without)
    linear = fit_linear_model(examples)
    arrays = train_encoder(examples, linear, unlabelled.head(60_000).to_list())
    Cascade(linear, arrays).save(arguments.out)
    pseudo_labels = build_pseudo_labels(
        unlabelled.filter(~unlabelled.is_in(examples["text"].implode())), linear, Encoder(arrays)
    )
    Cascade(fit_linear_model(pl.concat([examples, pseudo_labels], how="diagonal")), arrays).save(arguments.out)


if __name__ == "__main__":
    main()
