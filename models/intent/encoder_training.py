"""Fine-tune MiniLM on passages while pruning its feed-forward layers. Requires the `deep` extra."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import binary_cross_entropy_with_logits, gelu, scaled_dot_product_attention
from transformers import AutoModel, AutoTokenizer

from needstream.store.corrections import LABELS

BASE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
VOCABULARY_SIZE = 10_000
EMBEDDING_LEVELS = 15
BATCH_SIZE, EPOCHS, LEARNING_RATE = 32, 4, 1.5e-4
PRUNING_SCHEDULE = {0.1: 1216, 0.17: 960, 0.24: 768, 0.31: 640, 0.38: 512}  # training progress -> units, of 1,536


def build_pruned_vocabulary(texts: list[str]) -> dict[str, int]:
    """Map the most frequent tokens of `texts`, and all single ASCII characters, to their ids in the base model."""
    tokenizer = AutoTokenizer.from_pretrained(BASE_MODEL)
    token_ids = tokenizer.get_vocab()
    counts = Counter(token_id for row in tokenizer(texts)["input_ids"] for token_id in row)
    required = {
        *tokenizer.all_special_tokens,
        *(p for p in token_ids if p.isascii() and len(p.removeprefix("##")) == 1),
    }
    # Base token ids are ordered by frequency, which gives a prior for tokens that `texts` lack.
    priorities = {
        token: counts[token_id] / counts.total() + 0.02 / (token_id + 1) for token, token_id in token_ids.items()
    }
    usable = (token for token in token_ids if token.isascii() and not token.startswith("[unused"))
    selected = sorted(usable, key=lambda token: (token not in required, -priorities[token]))[:VOCABULARY_SIZE]
    return {token: token_ids[token] for token in sorted(selected, key=token_ids.__getitem__)}


def quantize_rows(weights: NDArray[np.float32], levels: int) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Quantize each row to integers in [-levels, levels], and return them with each row's scale."""
    scales = np.abs(weights).max(axis=1).clip(1e-9) / levels
    return np.round(weights / scales[:, None]).astype(np.int8), scales


class Network(torch.nn.Module):
    """Only the first token is classified, so the last layer is computed for that token only."""

    def __init__(self, token_ids: Iterable[int]) -> None:
        super().__init__()
        torch.manual_seed(0)
        bert = AutoModel.from_pretrained(BASE_MODEL)
        self.embeddings, self.layers = bert.embeddings.requires_grad_(False), bert.encoder.layer
        table, scales = quantize_rows(self.embeddings.word_embeddings.weight.numpy()[list(token_ids)], EMBEDDING_LEVELS)
        self.embeddings.word_embeddings = torch.nn.Embedding.from_pretrained(torch.from_numpy(table * scales[:, None]))
        self.heads = bert.config.num_attention_heads
        self.head = torch.nn.Linear(bert.config.hidden_size, len(LABELS))
        torch.nn.init.constant_(self.head.bias, -2.0)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        states, attention_mask = self.embeddings(input_ids=tokens), (tokens != 0)[:, None, None, :]
        for layer in self.layers:
            query_states, attention = states[:, :1] if layer is self.layers[-1] else states, layer.attention.self
            parts = attention.query(query_states), attention.key(states), attention.value(states)
            by_head = [part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts]
            attended = scaled_dot_product_attention(*by_head, attn_mask=attention_mask).transpose(1, 2).flatten(2)
            states = layer.attention.output(attended, query_states)
            states = layer.output(gelu(layer.intermediate.dense(states)), states)
        return self.head(states[:, 0])


def fine_tune(network: Network, tokens: Sequence[list[int]], targets: NDArray[np.float32]) -> None:
    """Train `network` in place. `targets` has shape (passages, LABELS); NaN entries are excluded from the loss."""
    rng = random.Random(0)
    batches = [batch for _ in range(EPOCHS) for batch in _iter_batches(tokens, rng)]
    widths = {round(progress * len(batches)): width for progress, width in PRUNING_SCHEDULE.items()}
    groups = [{"params": network.layers.parameters()}, {"params": network.head.parameters()}]
    optimizer = torch.optim.AdamW(groups, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer,
        [LEARNING_RATE, LEARNING_RATE * 10],
        len(batches),
        pct_start=0.06,
        anneal_strategy="linear",
        cycle_momentum=False,
    )
    network.train()
    for step, batch in enumerate(batches):
        batch_targets = torch.from_numpy(targets[batch])
        logits = network(torch.nn.utils.rnn.pad_sequence([torch.tensor(tokens[i]) for i in batch], batch_first=True))
        smoothed = batch_targets.nan_to_num() * 0.98 + 0.003
        binary_cross_entropy_with_logits(logits, smoothed, (~batch_targets.isnan()).float()).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if step in widths:
            for layer in network.layers:
                _prune_layer(layer, optimizer, widths[step])
    network.eval()


def _prune_layer(layer: Any, optimizer: Any, width: int) -> None:
    """Keep the `width` units whose removal would raise the loss most, estimated from Adam's squared gradients."""
    input_layer, output_layer = layer.intermediate.dense, layer.output.dense
    importance = (output_layer.weight.detach() ** 2 * optimizer.state[output_layer.weight]["exp_avg_sq"]).sum(dim=0)
    unit_indices = importance.topk(width).indices.sort().values
    parameters = optimizer.param_groups[0]["params"]
    for module, name, axis in ((input_layer, "weight", 0), (input_layer, "bias", 0), (output_layer, "weight", 1)):
        old = getattr(module, name)
        new = torch.nn.Parameter(old.detach().index_select(axis, unit_indices))
        state = optimizer.state.pop(old)
        optimizer.state[new] = {key: v.index_select(axis, unit_indices) if v.dim() else v for key, v in state.items()}
        parameters[:] = [new if parameter is old else parameter for parameter in parameters]
        setattr(module, name, new)


def _iter_batches(tokens: Sequence[list[int]], rng: random.Random) -> Iterator[list[int]]:
    """Yield shuffled batches of indices. Passages of similar length share a batch, to reduce padding."""
    order = sorted(range(len(tokens)), key=lambda index: len(tokens[index]) * rng.uniform(0.9, 1.1))
    for start in rng.sample(range(0, len(order), BATCH_SIZE), -(-len(order) // BATCH_SIZE)):
        yield order[start : start + BATCH_SIZE]
