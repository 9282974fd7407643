"""The buyers model (a relevance network and, given labels, a purchase network) and the scoring of authors.

`find_buyers` and the agent both score through `score_authors`.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import polars as pl

from needstream.buyers.histories import MAX_POST_COUNT, build_post_sequences, get_history_rows
from needstream.buyers.mentions import load_bundled_relevance_model
from needstream.buyers.networks import Network
from needstream.buyers.settings import BuyersSettings
from needstream.ml.model_files import load_model, save_model

Basis = Literal["outcomes", "later posts", "rule of thumb"]
BASIS_DESCRIPTIONS: dict[Basis, str] = {
    "outcomes": "The probability is fitted to the outcomes that were given.",
    "later posts": (
        "No outcomes were given, so the probability is that of posting 'I bought it' within 60 days. "
        "Most buyers never say so: more of them will buy."
    ),
    "rule of thumb": (
        "There were no outcomes and too few 'I bought it' posts to learn from, so the probability is a rule of "
        "thumb: at most one half, for a fresh and relevant wish. It orders authors, and is no measured rate."
    ),
}


class _ModelMetadata(msgspec.Struct):
    settings: BuyersSettings
    basis: Basis
    methods: dict[str, str]


@dataclass(frozen=True)
class BuyersModel:
    """A buyers model, for the `model` parameter of `find_buyers`.

    Attributes:
        settings: The settings that it was trained with.
        relevance: The network that scores whether a sentence is about its author's buying.
        purchase: The network that scores an author's history, or None for the heuristic.
        basis: The labels that `purchase` was fitted to: "outcomes", "later posts", or "rule of thumb" for none.
    """

    settings: BuyersSettings = field(default_factory=BuyersSettings)
    relevance: Network = field(default_factory=load_bundled_relevance_model)
    purchase: Network | None = None
    basis: Basis = "rule of thumb"

    def predict_purchase(self, mentions: pl.DataFrame, last_posts: pl.DataFrame) -> pl.DataFrame:
        """Return probability, basis, has_bought, wants and evidence for each history that ends at `last_posts`."""
        latest_dates = last_posts["date"].gather(
            np.repeat(np.arange(last_posts.height), last_posts["posts"].to_numpy())
        )
        posts = mentions[get_history_rows(last_posts)].with_columns(
            half_lives=(latest_dates - pl.col("date")) / pl.duration(days=30)
        )
        is_active = ~pl.col("gave_up").cum_max(reverse=True)  # no gave_up cue in this or a later post
        strength = pl.when("want").then(0.5).otherwise(0.15) * pl.col("relevance") * 0.5 ** pl.col("half_lives")
        evidence_index = (pl.col("relevance") + (pl.col("want") & is_active)).arg_max()
        scores = posts.group_by("person", maintain_order=True).agg(
            probability=(strength * is_active).max(),
            basis=pl.lit(self.basis),
            has_bought=pl.col("bought").any(),
            wants=pl.col("want").sum(),
            evidence=pl.col("text").get(evidence_index),
        )
        if self.purchase and last_posts.height:
            sequences = build_post_sequences(mentions, last_posts, self.settings.with_relevance)
            scores = scores.with_columns(probability=self.purchase.predict(sequences))
        return scores.with_columns(pl.col("probability").round(4)).drop("person")

    def save(self, directory: Path | str) -> None:
        """Write the model to `directory`, for `load_buyers_model`."""
        networks = {"relevance": self.relevance} | ({"purchase": self.purchase} if self.purchase else {})
        arrays = {
            f"{role}.{name}": array for role, network in networks.items() for name, array in network.weights.items()
        }
        methods = {role: network.method for role, network in networks.items()}
        save_model(directory, "buyers", _ModelMetadata(self.settings, self.basis, methods), arrays)


def load_buyers_model(directory: Path | str) -> BuyersModel:
    """Load a model that `BuyersModel.save` wrote.

    Args:
        directory: The model directory.

    Returns:
        A `BuyersModel`, for the `model` parameter of `find_buyers`.

    Raises:
        NeedstreamError: If `directory` does not contain a readable buyers model.

    Examples:
        >>> needstream.find_buyers("camera-posts.csv", outcomes="outcomes.csv").model.save("buyers-model")
        >>> needstream.load_buyers_model("buyers-model").basis
        'outcomes'
    """
    metadata, arrays = load_model(directory, "buyers", _ModelMetadata)
    networks = {
        role: Network(method, {name.split(".")[1]: array for name, array in arrays.items() if name.startswith(role)})
        for role, method in metadata.methods.items()
    }
    return BuyersModel(metadata.settings, networks["relevance"], networks.get("purchase"), metadata.basis)


def score_authors(model: BuyersModel, mentions: pl.DataFrame) -> pl.DataFrame:
    """Return each author's latest mention, scored by its history. `left_out` is the exclusion reason, or null.

    `mentions` is the result of `add_history_columns`.
    """
    last_posts = mentions.unique("person", keep="last", maintain_order=True)
    scores = last_posts.hstack(
        model.predict_purchase(mentions, last_posts.with_columns(pl.col("posts").clip(upper_bound=MAX_POST_COUNT)))
    )
    return scores.with_columns(
        left_out=pl.when(pl.col("posts") > MAX_POST_COUNT)
        .then(pl.lit("advertise"))
        .when("has_bought")
        .then(pl.lit("have bought"))
        .when(pl.col("posts") < model.settings.min_posts)
        .then(pl.lit(f"have under {model.settings.min_posts} mentions"))
    )
