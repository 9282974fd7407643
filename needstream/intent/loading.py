"""Loading of an intent model by name."""

from functools import cache
from pathlib import Path

import polars as pl

from needstream.core.errors import NeedstreamError
from needstream.intent.cascade import Cascade
from needstream.intent.labels import IntentModel
from needstream.intent.settings import MODEL_KIND, ModelSettings
from needstream.ml.model_files import BUNDLED_MODELS_DIRECTORY, compute_model_version, load_model


def load_intent_model(name: str | None = None) -> IntentModel:
    """Load model `name`, once per process.

    `name` is a directory saved by `train_intent`, the name or directory of a Hugging Face classifier, or None for the
    bundled model.
    """
    return _load_cached_model(name or str(BUNDLED_MODELS_DIRECTORY / "intent"))


@cache
def _load_cached_model(name: str) -> IntentModel:
    return _LastBatchCache(_load_model(name))


def _load_model(name: str) -> IntentModel:
    directory = Path(name).expanduser()
    if not (directory / "model.json").is_file():
        source = name.partition("#")[0]
        if source.startswith((".", "/", "~")) and not (Path(source) / "config.json").is_file():
            raise NeedstreamError(
                f"There is no intent model in {source}: it has neither model.json nor config.json. "
                "Create one with train_intent(save=...) or `needstream intent-train --save`."
            )
        from needstream.intent.pretrained import PretrainedModel

        return PretrainedModel(name)
    settings, arrays = load_model(directory, MODEL_KIND, ModelSettings)
    version = f"intent-{compute_model_version(directory)}"
    if not settings.paper:
        return Cascade.restore(arrays, version)
    from needstream.intent.paper.model import PaperModel

    return PaperModel.restore(settings, arrays, version)


class _LastBatchCache:
    """Caches the last batch's labels: a worker labels each batch twice, for the aggregates and the intents topic."""

    def __init__(self, model: IntentModel) -> None:
        self.version, self._model = model.version, model
        self._last: tuple[pl.Series, pl.DataFrame] | None = None

    def label(self, cleaned: pl.Series) -> pl.DataFrame:
        last = self._last
        if last is None or not cleaned.equals(last[0]):
            last = self._last = (cleaned.clone(), self._model.label(cleaned))
        return last[1].clone()
