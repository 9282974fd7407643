"""The paper's CNN, RNN and LSTM over a post's lemmas. Requires the `deep` extra."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from needstream.core.arrays import Floats, Mask

EMBEDDING_SIZE, HIDDEN_SIZE = 50, 32
_MAX_LEMMAS = 400  # the end of a longer post is used, since reviews usually conclude there
_BATCH_SIZE, _EPOCHS, _MIN_STEPS = 32, 8, 150


def fit_network(method: str, posts: Sequence[list[int]], word_count: int, targets: Mask) -> dict[str, Any]:
    """Train a network and return its weights as arrays. `posts` hold ids from 1 to `word_count`, or 0 if unknown."""
    torch.manual_seed(0)
    layers, rng = _build_layers(method, word_count), np.random.default_rng(0)
    optimizer = torch.optim.Adam(layers.parameters(), lr=0.005)
    by_length = np.argsort([len(post) for post in posts], kind="stable")
    batches = np.array_split(by_length, -(-len(posts) // _BATCH_SIZE))
    for _ in range(max(_EPOCHS, _MIN_STEPS // len(batches))):
        for index in rng.permutation(len(batches)):
            logits = _compute_batch_logits(method, layers, [posts[row] for row in batches[index]])
            batch_targets = torch.from_numpy(targets[batches[index]]).float()
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(logits, batch_targets).backward()
            torch.nn.utils.clip_grad_norm_(layers.parameters(), 1.0)
            optimizer.step()
    return {name: value.numpy() for name, value in layers.state_dict().items()}


def compute_network_logits(method: str, weights: Mapping[str, Any], posts: Sequence[list[int]]) -> Floats:
    layers = _build_layers(method, len(weights["words.weight"]) - 1).eval()
    layers.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
    with torch.no_grad():  # one at a time, so that a score does not depend on its batch
        return np.array([_compute_batch_logits(method, layers, [post]).item() for post in posts])


def _build_layers(method: str, word_count: int) -> Any:
    if method == "cnn":
        encoder = torch.nn.Conv1d(EMBEDDING_SIZE, HIDDEN_SIZE, 5, padding="same")
    else:
        encoder = (torch.nn.LSTM if method == "lstm" else torch.nn.RNN)(EMBEDDING_SIZE, HIDDEN_SIZE, batch_first=True)
    embedding = torch.nn.Embedding(word_count + 1, EMBEDDING_SIZE, padding_idx=0)
    embedding.weight.data *= 0.1
    dropout = torch.nn.Dropout(0.1 if method == "cnn" else 0.5)
    head = torch.nn.Sequential(torch.nn.ReLU(), dropout, torch.nn.Linear(HIDDEN_SIZE, 1))
    return torch.nn.ModuleDict({"words": embedding, "reader": encoder, "head": head})


def _compute_batch_logits(method: str, layers: Any, posts: Sequence[list[int]]) -> Any:
    rows = [torch.tensor(post[-_MAX_LEMMAS:] or [0]) for post in posts]
    vectors = layers["words"](torch.nn.utils.rnn.pad_sequence(rows, batch_first=True))
    states = layers["reader"](vectors.mT).mT if method == "cnn" else layers["reader"](vectors)[0]
    padding = (torch.arange(vectors.shape[1]) >= torch.tensor([len(row) for row in rows])[:, None])[:, :, None]
    return layers["head"](states.masked_fill(padding, -torch.inf).amax(dim=1))[:, 0]
