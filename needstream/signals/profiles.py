"""The signal families and the tagger of each profile. Metadata, frequency and author series need no family."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec

from needstream.core.errors import NeedstreamError
from needstream.signals.family import Family
from needstream.signals.lexical import Grammar, Kansei, Subreddits, WritingStyle
from needstream.signals.model_families import ProductInformation, StaticEmbedding, Transformer
from needstream.signals.sentence_model import Emotions, Questions
from needstream.store.corrections import Correction
from needstream.text.tagging import PipelineTagger, Tagger, load_tagger

PROFILES = ("default", "paper")
# Bundled, but without a clear gain in the backtest. The default profile includes those that `signal_models` lists.
LIGHT_FAMILIES: dict[str, Callable[[], Family]] = {
    "question": Questions,
    "kansei": Kansei,
    "linguistic": WritingStyle,
    "embedding": lambda: StaticEmbedding(8),
    "community": Subreddits,
}
_PAPER_PIPELINE = "en_core_web_lg"
_PAPER_MODELS = {
    "embedding": "sentence-transformers/all-MiniLM-L6-v2",
    "emotions": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
}


def load_profile_tagger(profile: str | None, pipeline: str | None) -> Tagger:
    if profile != "paper":
        return load_tagger(pipeline)
    tagger = PipelineTagger(pipeline or _PAPER_PIPELINE) if pipeline or find_spec(_PAPER_PIPELINE) else None
    if not (tagger and tagger.has_parser):
        raise NeedstreamError(
            "The paper profile needs a spaCy pipeline with a parser. Install one with "
            f"`python -m spacy download {_PAPER_PIPELINE}`, or set pipeline (--pipeline) to another."
        )
    return tagger


def load_families(
    profile: str, intent_model: str | None, signal_models: Sequence[str], corrections: Sequence[Correction] = ()
) -> list[Family]:
    """Return the families of `profile`, followed by the Hugging Face models in `signal_models`, sorted by name."""
    if profile not in PROFILES:
        raise NeedstreamError(f"There is no profile {profile!r}. Choose {' or '.join(PROFILES)}.")
    families: list[Family] = [ProductInformation(intent_model, corrections), Emotions()]
    if profile == "paper":
        families += [Questions(), Kansei(), WritingStyle(), StaticEmbedding(48), Subreddits(), Grammar()]
        families += [Transformer(model, family) for family, model in _PAPER_MODELS.items()]
    else:
        families += [create_family() for name, create_family in LIGHT_FAMILIES.items() if name in signal_models]
    transformers = sorted(map(Transformer, set(signal_models) - set(LIGHT_FAMILIES)), key=lambda family: family.name)
    if len({family.name for family in transformers}) < len(transformers):
        raise NeedstreamError(
            f"Two of signal_models ({', '.join(signal_models)}) have the same last path component, so their columns "
            "would collide. Rename one."
        )
    return [*families, *transformers]
