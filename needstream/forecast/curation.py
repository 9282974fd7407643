"""A workspace's user settings for its lists: merged phrases, hidden phrases and the selected ranker."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import msgspec
import polars as pl
from msgspec.structs import replace

from needstream.core.errors import NeedstreamError
from needstream.store.keys import CURATION_KEY
from needstream.store.protocol import Store, update_blob
from needstream.text.lemmas import compute_keyphrase_keys

MAX_PHRASE_LENGTH = 200  # characters
MAX_EDIT_COUNT = 10_000  # per call of `apply_edits`


class Curation(msgspec.Struct, frozen=True):
    """The stored edits and ranker selection. A phrase matches every spelling of its keyphrase.

    Attributes:
        aliases: Maps each merged phrase to the phrase that it is counted and displayed as.
        ignored: The hidden phrases, sorted.
        ranker: The name of a built-in ranker or of a trained one in the store. None selects the default.
    """

    aliases: dict[str, str] = {}
    ignored: tuple[str, ...] = ()
    ranker: str | None = None

    def with_alias(self, phrase: str, into: str) -> "Curation":
        """Return a copy that merges `phrase` into `into`. Flatten alias chains, and drop the reverse alias."""
        aliases = {
            alias: into if target == phrase else target
            for alias, target in self.aliases.items()
            if alias != into or target != phrase
        }
        return replace(self, aliases=aliases | {phrase: aliases.get(into, into)})

    def with_hidden_phrase(self, phrase: str) -> "Curation":
        return replace(self, ignored=tuple(sorted({*self.ignored, phrase})))

    def without_edits(self, phrase: str) -> "Curation":
        """Return a copy in which `phrase` is neither merged nor hidden."""
        aliases = {alias: target for alias, target in self.aliases.items() if alias != phrase}
        return replace(self, aliases=aliases, ignored=tuple(hidden for hidden in self.ignored if hidden != phrase))


def read_curation(store: Store) -> Curation:
    return _decode_curation(store.get(CURATION_KEY))


def update_curation(store: Store, change: Callable[[Curation], Curation]) -> Curation:
    """Apply `change` atomically. A changed curation makes every stored forecast due; no post is extracted again."""
    return update_blob(store, CURATION_KEY, _decode_curation, change, partial(msgspec.json.encode, order="sorted"))


def _decode_curation(blob: bytes | None) -> Curation:
    return msgspec.json.decode(blob, type=Curation) if blob else Curation()


def apply_edits(
    curation: Curation, merge: Sequence[tuple[str, str]] = (), hide: Sequence[str] = (), restore: Sequence[str] = ()
) -> Curation:
    """Return `curation` with the edits applied. `restore` goes first, so that one call can revert to a prior state."""
    if (edit_count := len(merge) + len(hide) + len(restore)) > MAX_EDIT_COUNT:
        raise NeedstreamError(
            f"Give at most {MAX_EDIT_COUNT:,} merges and hidden phrases at once; got {edit_count:,}. "
            "Apply them in smaller batches."
        )
    input_phrases = [*(phrase for pair in merge for phrase in pair), *hide, *restore]
    # Stored spellings come last, so each keyphrase keeps the spelling that it was first stored under.
    spelling_by_key = index_phrases_by_key(
        [*map(normalize_phrase, input_phrases), *curation.aliases.values(), *curation.ignored, *curation.aliases]
    )
    canonical = _map_to_canonical_spellings(input_phrases, spelling_by_key)
    curation = _unify_spellings(curation, spelling_by_key)
    for phrase in restore:
        if canonical[phrase] not in (*curation.aliases, *curation.ignored):
            raise NeedstreamError(f"{phrase!r} is neither merged into another phrase nor hidden.")
        curation = curation.without_edits(canonical[phrase])
    for phrase, target in merge:
        if canonical[phrase] == canonical[target]:
            raise NeedstreamError(f"{phrase!r} and {target!r} are spellings of one phrase, and already count together.")
        curation = curation.with_alias(canonical[phrase], canonical[target])
    for phrase in hide:
        curation = curation.with_hidden_phrase(canonical[phrase])
    return curation


def normalize_phrase(text: str) -> str:
    """Return user input as it is stored and displayed: NFKC, lower case, single spaces, no enclosing quotes."""
    if len(text) > MAX_PHRASE_LENGTH:
        raise NeedstreamError(
            f"A phrase may have up to {MAX_PHRASE_LENGTH} characters, and this one has {len(text):,}."
        )
    normalized = unicodedata.normalize("NFKC", text.encode(errors="ignore").decode()).replace("\u2019", "'")
    phrase = " ".join(normalized.lower().split()).strip('"\u201c\u201d ')
    if not any(map(str.isalnum, phrase)):
        raise NeedstreamError(f"{text!r} is not a phrase: it has no letter or digit.")
    return phrase


def compute_phrase_keys(phrases: Sequence[str]) -> list[str]:
    return compute_keyphrase_keys(pl.Series(phrases, dtype=pl.String)).to_list()


def index_phrases_by_key(phrases: Iterable[str]) -> dict[str, str]:
    """Map each keyphrase key to its last spelling in `phrases`."""
    spellings = list(phrases)
    return dict(zip(compute_phrase_keys(spellings), spellings, strict=True)) if spellings else {}


def _map_to_canonical_spellings(phrases: Sequence[str], spelling_by_key: Mapping[str, str]) -> dict[str, str]:
    return {phrase: spelling_by_key[key] for phrase, key in zip(phrases, compute_phrase_keys(phrases), strict=True)}


def _unify_spellings(curation: Curation, spelling_by_key: Mapping[str, str]) -> Curation:
    """Store each keyphrase under one spelling. `Workspace` of release 0.1.0 stored each spelling as it was typed."""
    phrases = [*curation.aliases, *curation.aliases.values(), *curation.ignored]
    canonical = _map_to_canonical_spellings(phrases, spelling_by_key)
    aliases = {canonical[phrase]: canonical[target] for phrase, target in curation.aliases.items()}
    ignored = tuple(sorted({canonical[phrase] for phrase in curation.ignored}))
    return replace(curation, aliases=aliases, ignored=ignored)
