"""Loads a Hugging Face text classifier or encoder by name or directory. Requires the extra `deep`.

The shape of a text's batch depends only on that text's length, because the summation order of a matrix product
depends on its shape. So on one machine, a text's output is independent of the other texts.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from needstream.core.arrays import Floats32
from needstream.core.errors import NeedstreamError
from needstream.ml.vectors import normalize_vectors

MAX_TOKENS = 512  # longer texts are truncated
_BATCH_TOKENS_BY_DEVICE = {"cpu": 256, "cuda": 8192, "mps": 2048}


@contextmanager
def _import_transformers(name: str) -> Iterator[Any]:
    """Yield the `transformers` module, and convert errors from loading the model `name` to NeedstreamError."""
    try:
        import torch  # noqa: F401 (transformers imports without it, and fails later)
        import transformers
    except ImportError as error:
        raise NeedstreamError(
            f"The model {name!r} needs torch and transformers: pip install 'needstream[deep]'"
        ) from error
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise NeedstreamError(
            f"{name!r} is not the name or directory of a loadable Hugging Face text model: {cause}"
        ) from error


def is_classifier(name: str) -> bool:
    with _import_transformers(name) as transformers:
        architectures = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).architectures
    return any(architecture.endswith("ForSequenceClassification") for architecture in architectures or ())


class _TextModel:
    def __init__(self, name: str, auto_class_name: str) -> None:
        with _import_transformers(name) as transformers:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            model, loading_info = getattr(transformers, auto_class_name).from_pretrained(
                name, trust_remote_code=False, output_loading_info=True
            )
        # Missing weights would be initialized randomly, and differently in each process.
        if missing_keys := sorted(key for key in loading_info["missing_keys"] if not key.startswith("pooler.")):
            raise NeedstreamError(f"{name!r} is not trained for this task: it has no weights for {missing_keys[0]}.")
        import torch

        self.name, self._missing_keys = name, set(loading_info["missing_keys"])
        self.device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        self._model = model.float().eval().to(self.device)
        if self._tokenizer.pad_token is None:
            self._tokenizer.pad_token = self._tokenizer.eos_token
            model.config.pad_token_id = self._tokenizer.pad_token_id
        max_positions = getattr(model.config, "max_position_embeddings", MAX_TOKENS)
        self._max_length = min(MAX_TOKENS, self._tokenizer.model_max_length, max_positions)

    @cached_property
    def version(self) -> str:
        """A digest of the weights, which is the same whether the model was loaded by name or from a directory."""
        digest = hashlib.sha256()
        for key, weights in sorted(self._model.state_dict().items()):
            if key not in self._missing_keys:
                digest.update(weights.cpu().contiguous().numpy())
        return digest.hexdigest()[:12]

    def _run_batches(self, texts: list[str], width: int) -> Floats32:
        """Return outputs of shape (texts, `width`), batching the texts by padded length."""
        import torch

        outputs = np.zeros((len(texts), width), np.float32)
        tokens = self._tokenizer(texts, truncation=True, max_length=self._max_length)["input_ids"] if texts else []
        rows_by_length = defaultdict(list)
        for row, ids in enumerate(tokens):
            length_step = max(8, 1 << len(ids).bit_length() >> 3)
            rows_by_length[min(-(-len(ids) // length_step) * length_step, self._max_length)].append(row)
        rows_by_length.pop(0, None)
        for length, rows in rows_by_length.items():
            batch_size = max(1, _BATCH_TOKENS_BY_DEVICE[self.device] // length)
            for start in range(0, len(rows), batch_size):
                batch = rows[start : start + batch_size]
                full_batch = {"input_ids": [tokens[row] for row in (batch * batch_size)[:batch_size]]}
                inputs = self._tokenizer.pad(
                    full_batch, padding="max_length", max_length=length, padding_side="right", return_tensors="pt"
                )
                with torch.inference_mode():
                    outputs[batch] = self._compute_output(inputs.to(self.device))[: len(batch)].cpu().numpy()
        return outputs

    def _compute_output(self, inputs: Any) -> Any:
        raise NotImplementedError


class TextClassifier(_TextModel):
    def __init__(self, name: str) -> None:
        super().__init__(name, "AutoModelForSequenceClassification")
        config = self._model.config
        self.labels: list[str] = [config.id2label[index] for index in range(config.num_labels)]
        self._is_multi_label = config.problem_type == "multi_label_classification" or config.num_labels == 1

    def predict_probabilities(self, texts: list[str]) -> Floats32:
        """Return shape (texts, labels). Each row sums to 1 unless the model is multi-label."""
        logits = self._run_batches(texts, len(self.labels))
        probabilities: Floats32 = expit(logits) if self._is_multi_label else softmax(logits, axis=1)
        return probabilities

    def _compute_output(self, inputs: Any) -> Any:
        return self._model(**inputs).logits


class TextEncoder(_TextModel):
    def __init__(self, name: str) -> None:
        super().__init__(name, "AutoModel")
        self.width: int = self._model.config.hidden_size

    def embed(self, texts: list[str]) -> Floats32:
        """Return shape (texts, width): the L2-normalized mean of the last hidden layer over each text's tokens."""
        return normalize_vectors(self._run_batches(texts, self.width))

    def _compute_output(self, inputs: Any) -> Any:
        encoder = self._model.get_encoder() if self._model.config.is_encoder_decoder else self._model
        return (encoder(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(dim=1)
