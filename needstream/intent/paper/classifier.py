"""A binary classifier of prepared posts, by any of the paper's six methods.

In NeighLoR and LightGBM, a post's score is the maximum over its neighbourhoods, and a false negative costs twice as
much as a false positive.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from needstream.core.arrays import Floats, Mask
from needstream.core.errors import NeedstreamError
from needstream.intent.labels import MAX_TRIGGER_WORDS, compute_sigmoid
from needstream.intent.paper.features import (
    Neighbourhoods,
    PreparedPost,
    build_neighbourhoods,
    build_vocabulary,
    encode_one_hot,
    select_cues,
)

ALPHA = 2.0  # the loss weight of positive posts
MAX_STEPS, TOLERANCE = 5000, 1e-4
_L2_PENALTY = 0.5

NEIGHBOURHOOD_METHODS = ("neighlor", "lightgbm")
NEURAL_METHODS = ("cnn", "rnn", "lstm")


def compute_weighted_loss(logits: Floats, targets: Mask) -> tuple[Floats, Floats, Floats]:
    """Return -ALPHA y log p - (1 - y) log(1 - p), and its first and second derivatives with respect to the logit."""
    weight, probability = np.where(targets, ALPHA, 1.0), compute_sigmoid(logits)
    loss = weight * np.logaddexp(0, np.where(targets, -logits, logits))
    return loss, weight * (probability - targets), weight * probability * (1 - probability)


def fit_neighlor(features: sparse.csr_matrix, neighbourhoods: Neighbourhoods, targets: Mask) -> Floats:
    """Fit by AdaGrad, and return the weights with the bias at index 0."""
    weights, squared_gradients, previous_cost = np.zeros(features.shape[1]), np.full(features.shape[1], 1e-8), np.inf
    for step in range(MAX_STEPS):
        scores = features @ weights + weights[0]
        loss, post_gradients, _ = compute_weighted_loss(neighbourhoods.reduce_max(scores), targets)
        bag_gradients = neighbourhoods.expand_to_bags(post_gradients) * neighbourhoods.compute_max_gradient(scores)
        gradient = features.T @ bag_gradients + _L2_PENALTY * weights
        gradient[0] = bag_gradients.sum()
        squared_gradients += gradient**2
        weights -= 0.5 * gradient / np.sqrt(squared_gradients)
        if step % 10 == 0:  # the loss is noisy between single steps, because of the maximum
            cost = (loss.sum() + _L2_PENALTY * (weights[1:] ** 2).sum() / 2) / len(targets)
            if abs(previous_cost - cost) < TOLERANCE:
                break
            previous_cost = cost
    return weights


def fit_lightgbm(features: sparse.csr_matrix, neighbourhoods: Neighbourhoods, targets: Mask) -> str:
    """Fit 100 trees at a learning rate of 0.1, and return them in LightGBM's text format."""
    import lightgbm

    def compute_objective(scores: Floats, _: Any) -> tuple[Floats, Floats]:
        _, post_gradients, hessians = compute_weighted_loss(neighbourhoods.reduce_max(scores), targets)
        max_gradient = neighbourhoods.compute_max_gradient(scores)
        return neighbourhoods.expand_to_bags(post_gradients) * max_gradient, neighbourhoods.expand_to_bags(
            hessians
        ) * max_gradient

    runtime_parameters = {"verbosity": -1, "num_threads": 1, "deterministic": True, "feature_pre_filter": False}
    parameters = {
        "objective": compute_objective,
        "learning_rate": 0.1,
        "min_data_in_leaf": 3,
        "lambda_l2": 1.0,
        **runtime_parameters,
    }
    return lightgbm.train(parameters, lightgbm.Dataset(features), num_boost_round=100).model_to_string()


@dataclass(frozen=True)
class Classifier:
    method: str
    cues: list[str]
    columns: list[str]
    weights: Mapping[str, NDArray[Any]]

    def predict_probabilities(self, posts: Sequence[PreparedPost]) -> Floats:
        if not posts:
            return np.zeros(0)
        if self.method in NEURAL_METHODS:
            require_torch(self.method)
            from needstream.intent.paper.neural import compute_network_logits

            return compute_sigmoid(
                compute_network_logits(self.method, self.weights, _encode_lemmas(posts, self.columns))
            )
        if self.method == "logistic":
            return compute_sigmoid(self._score_bags([post.lemmas for post in posts]))
        neighbourhoods = build_neighbourhoods(posts, self.cues)
        return compute_sigmoid(neighbourhoods.reduce_max(self._score_bags(neighbourhoods.bags)))

    def find_trigger_words(self, post: PreparedPost) -> list[str]:
        """Return the cues in `post` with the highest PMI."""
        terms = {term for _, term in post.terms}
        return [cue for cue in self.cues if cue in terms][:MAX_TRIGGER_WORDS]

    def _score_bags(self, bags: Sequence[Any]) -> Floats:
        features = encode_one_hot(bags, self.columns)
        if self.method == "lightgbm":
            import lightgbm

            trees = lightgbm.Booster(model_str=self.weights["trees"].tobytes().decode())
            return np.asarray(trees.predict(features, raw_score=True, num_threads=1))
        return np.asarray(features @ self.weights["linear"] + self.weights["linear"][0])


def fit_classifier(method: str, posts: Sequence[PreparedPost], targets: Mask) -> Classifier:
    cues = select_cues(posts, targets)
    if method in NEIGHBOURHOOD_METHODS:
        neighbourhoods = build_neighbourhoods(posts, cues)
        columns = build_vocabulary(neighbourhoods.bags)
        features = encode_one_hot(neighbourhoods.bags, columns)
        if method == "lightgbm" and columns:
            trees = np.frombuffer(fit_lightgbm(features, neighbourhoods, targets).encode(), np.uint8)
            return Classifier(method, cues, columns, {"trees": trees})
        # Also the fallback of lightgbm without cues: trees have no feature to split on, and both methods are constant.
        return Classifier("neighlor", cues, columns, {"linear": fit_neighlor(features, neighbourhoods, targets)})
    lemmas = [post.lemmas for post in posts]
    columns = build_vocabulary(lemmas)
    if method in NEURAL_METHODS:
        from needstream.intent.paper.neural import fit_network

        return Classifier(
            method, cues, columns, fit_network(method, _encode_lemmas(posts, columns), len(columns), targets)
        )
    from sklearn.linear_model import LogisticRegression

    regression = LogisticRegression(max_iter=1000).fit(encode_one_hot(lemmas, columns), targets)
    return Classifier(method, cues, columns, {"linear": np.r_[regression.intercept_, regression.coef_[0, 1:]]})


def require_torch(method: str) -> None:
    if method in NEURAL_METHODS and find_spec("torch") is None:
        raise NeedstreamError(f"The {method} method needs torch: pip install 'needstream[deep]'.")


def _encode_lemmas(posts: Sequence[PreparedPost], columns: list[str]) -> list[list[int]]:
    """Encode each lemma as its 1-based index in `columns`, or 0 if it is unknown."""
    word_ids = {word: word_id for word_id, word in enumerate(columns, start=1)}
    return [[word_ids.get(lemma, 0) for lemma in post.lemmas] for post in posts]
