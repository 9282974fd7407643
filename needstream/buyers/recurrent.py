"""Train the RNN and the LSTM with torch, and export their weights as numpy arrays, so that inference needs no torch."""

from typing import Any

import numpy as np
import torch
from sklearn.metrics import log_loss

from needstream.buyers.networks import HIDDEN_SIZE, Network, Sequences
from needstream.buyers.training import MAX_EPOCHS, PATIENCE
from needstream.core.arrays import Indices, Mask

_BATCH_SIZE, _MAX_BATCHES_PER_EPOCH = 32, 60  # an epoch samples a large training set
_DROPOUT = 0.25


def fit_recurrent(
    method: str, sequences: Sequences, labels: Mask, train_rows: Indices, validation_rows: Indices
) -> Network:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    layer, output = create_layers(method, sequences)
    optimizer = torch.optim.RMSprop([*layer.parameters(), *output.parameters()], lr=0.003, alpha=0.9)
    validation_sequences = sequences.select_rows(validation_rows)
    best_network, best_loss, best_epoch = export_network(method, layer, output), np.inf, 0
    for epoch in range(MAX_EPOCHS):
        order = rng.permutation(train_rows)[: _BATCH_SIZE * _MAX_BATCHES_PER_EPOCH]
        for batch in np.array_split(order, -(-len(order) // _BATCH_SIZE)):
            logits = compute_logits(layer, output, sequences.select_rows(batch), _DROPOUT)
            targets = torch.from_numpy(labels[batch].astype(np.float32))
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(logits, targets).backward()
            torch.nn.utils.clip_grad_norm_(layer.parameters(), 1.0)
            optimizer.step()
        network = export_network(method, layer, output)
        if (
            loss := log_loss(labels[validation_rows], network.predict(validation_sequences), labels=[False, True])
        ) < best_loss - 1e-3:
            best_network, best_loss, best_epoch = network, loss, epoch
        if epoch - best_epoch >= PATIENCE:
            break
    return best_network


def create_layers(method: str, sequences: Sequences) -> tuple[Any, Any]:
    layer_class = torch.nn.LSTM if method == "lstm" else torch.nn.RNN
    input_size = sequences.items.shape[1] + sequences.sequence_features.shape[1]
    return layer_class(input_size, HIDDEN_SIZE, batch_first=True), torch.nn.Linear(HIDDEN_SIZE, 1)


def compute_logits(layer: Any, output: Any, sequences: Sequences, dropout: float = 0) -> Any:
    inputs = np.zeros((len(sequences.lengths), sequences.lengths.max(initial=1), layer.input_size), np.float32)
    for position in range(inputs.shape[1]):
        rows, values = sequences.get_step(position)
        inputs[rows, position] = values
    padding = torch.from_numpy(np.arange(inputs.shape[1]) >= sequences.lengths[:, None])
    pooled = layer(torch.from_numpy(inputs))[0].masked_fill(padding[:, :, None], -1).amax(dim=1)
    return output(torch.nn.functional.dropout(pooled, dropout))[:, 0]


def export_network(method: str, layer: Any, output: Any) -> Network:
    weights = {
        "input": layer.weight_ih_l0.T,
        "state": layer.weight_hh_l0.T,
        "bias": layer.bias_ih_l0 + layer.bias_hh_l0,
        "output": output.weight[0],
        "output_bias": output.bias,
    }
    return Network(method, {name: value.detach().numpy().copy() for name, value in weights.items()})
