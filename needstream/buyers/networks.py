"""Sequence classifiers, evaluated with numpy. A post is a sequence of words, and an author is a sequence of posts."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from needstream.core.arrays import Floats, Floats32, Indices, Mask, concatenate_ranges

HIDDEN_SIZE = 50
RECURRENT_METHODS = ("rnn", "lstm")


@dataclass(frozen=True)
class Sequences:
    items: Floats32  # one row for each distinct word or post
    has_cue: Mask  # by item
    item_indices: Indices  # the rows of `items` in each sequence, concatenated
    lengths: Indices
    sequence_features: Floats32  # one row for each sequence

    @property
    def starts(self) -> Indices:
        return np.cumsum(self.lengths) - self.lengths

    def select_rows(self, rows: Indices) -> "Sequences":
        item_indices = self.item_indices[concatenate_ranges(self.starts[rows], self.lengths[rows])]
        return Sequences(self.items, self.has_cue, item_indices, self.lengths[rows], self.sequence_features[rows])

    def get_step(self, position: int) -> tuple[Indices, Floats32]:
        """Return the indices of the sequences that are longer than `position`, and their inputs at it."""
        rows = np.flatnonzero(self.lengths > position)
        return rows, np.c_[self.items[self.item_indices[self.starts[rows] + position]], self.sequence_features[rows]]

    def sum_items(self, with_order: bool) -> Floats32:
        """Return each sequence's item sum divided by the square root of its length, and its sequence features.

        `with_order` adds three weighted sums: late minus early items, exponentially decayed items, and the last cue.
        """
        length = np.repeat(self.lengths, self.lengths)
        position = concatenate_ranges(self.lengths * 0, self.lengths)
        weights = [length**-0.5]
        if with_order:
            cues = self.has_cue[self.item_indices]
            cue_counts = np.r_[0, cues.cumsum()]
            is_last_cue = cues & (cue_counts[1:] == np.repeat(cue_counts[self.starts + self.lengths], self.lengths))
            weights += [(2 * position + 1 - length) / length, 0.5 ** (length - 1 - position), 2 * is_last_cue]
        offsets, shape = np.r_[self.starts, len(self.item_indices)], (len(self.lengths), len(self.items))
        sums = [
            csr_array((weight.astype(np.float32), self.item_indices, offsets), shape) @ self.items for weight in weights
        ]
        return np.column_stack([*sums, self.sequence_features])


@dataclass(frozen=True)
class Network:
    """`method` is logistic or feed-forward, which ignore the order of items, or ordered, rnn or lstm."""

    method: str
    weights: Mapping[str, Floats32]

    def predict(self, sequences: Sequences) -> Floats:
        weights = self.weights
        if self.method in RECURRENT_METHODS:
            features = self._compute_pooled_states(sequences)
        else:
            features = sequences.sum_items(with_order=self.method == "ordered")
        if self.method == "feed-forward":
            features = expit(features @ weights["input"] + weights["bias"])
        return np.asarray(expit(features @ weights["output"] + weights["output_bias"]), np.float64)

    def _compute_pooled_states(self, sequences: Sequences) -> Floats32:
        """Return each hidden unit's maximum over the sequence. The LSTM gates are in torch's order."""
        state, cell = np.zeros((2, len(sequences.lengths), HIDDEN_SIZE), np.float32)
        pooled = np.full_like(state, -1)
        for position in range(sequences.lengths.max(initial=0)):
            rows, inputs = sequences.get_step(position)
            gates = inputs @ self.weights["input"] + state[rows] @ self.weights["state"] + self.weights["bias"]
            if self.method == "lstm":
                input_gate, forget_gate, candidate, output_gate = np.split(gates, 4, axis=1)
                cell[rows] = expit(forget_gate) * cell[rows] + expit(input_gate) * np.tanh(candidate)
                state[rows] = expit(output_gate) * np.tanh(cell[rows])
            else:
                state[rows] = np.tanh(gates)
            pooled[rows] = np.maximum(pooled[rows], state[rows])
        return np.asarray(pooled)
