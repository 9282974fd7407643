"""Random forests as plain arrays, so that trees of two forests can be mixed and stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from sklearn.ensemble import RandomForestClassifier

from needstream.core.arrays import Floats, Floats32, Mask

_MAX_SAMPLES_PER_TREE = 2500


@dataclass(frozen=True)
class Forest:
    """Each tree has a row per node: feature (< 0 for a leaf), threshold, left child, right child and vote."""

    trees: Sequence[Floats32]

    def predict_votes(self, features: Floats32) -> Mask:
        """Return the votes, shaped (tree, review). True is a vote for "good"."""
        return np.array([_predict_tree_votes(nodes, features) for nodes in self.trees])

    def predict_positive_share(self, features: Floats32) -> Floats:
        return sum((_predict_tree_votes(nodes, features) for nodes in self.trees), np.zeros(len(features))) / len(
            self.trees
        )


def fit_forest(features: Floats32, labels: Mask, tree_count: int, seed: int) -> Forest:
    sample_count = min(len(labels), _MAX_SAMPLES_PER_TREE)
    model = RandomForestClassifier(tree_count, min_samples_leaf=2, max_samples=sample_count, random_state=seed).fit(
        features, labels
    )
    return Forest([_export_nodes(estimator.tree_) for estimator in model.estimators_])


def select_trees(votes: Mask, labels: Mask) -> list[int]:
    """Visit the trees by ascending error, and select each that lowers the error of the majority vote.

    A second tree can only tie with the first, so an ensemble of one tree would never grow. The selection starts from
    the best 10% instead. Ties in the error count are broken by the squared error of the vote share.
    """
    order = np.argsort((votes != labels).sum(axis=1), kind="stable").tolist()
    selected: list[int] = order[: len(order) // 10 | 1]
    vote_counts = votes[selected].sum(axis=0)
    min_error = _compute_vote_error(vote_counts / len(selected), labels)
    for tree in order[len(selected) :]:
        if (error := _compute_vote_error((vote_counts + votes[tree]) / (len(selected) + 1), labels)) < min_error:
            selected.append(tree)
            vote_counts, min_error = vote_counts + votes[tree], error
    return selected


def _compute_vote_error(share: Floats, labels: Mask) -> tuple[float, float]:
    errors = np.abs(share - labels)
    return float((errors > 0.5).sum() + (errors == 0.5).sum() / 2), float(errors @ errors)


def _export_nodes(tree: Any) -> Floats32:
    vote = tree.value[:, 0].argmax(axis=1)
    columns = (tree.feature, tree.threshold, tree.children_left, tree.children_right, vote)
    return np.column_stack(columns).astype(np.float32)


@numba.njit(cache=True, boundscheck=True)
def _predict_tree_votes(nodes: Floats32, features: Floats32) -> Mask:
    votes = np.zeros(len(features), np.bool_)
    for row in range(len(features)):
        node = 0
        while nodes[node, 0] >= 0:
            node = int(nodes[node, 2] if features[row, int(nodes[node, 0])] <= nodes[node, 1] else nodes[node, 3])
        votes[row] = nodes[node, 4] > 0
    return votes
