"""Signal families that use word lists, patterns and tags instead of a trained model."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from needstream.core.arrays import Indices
from needstream.signals.family import TaggedBatch, build_rounded_columns
from needstream.text.tagging import TAGS

# The paper's list of 100 large subreddits is not available, so this one is our own.
SUBREDDITS = """
    adviceanimals amitheasshole android anime apple art askmen askreddit askscience askwomen aww baking beauty books
    buildapc buyitforlife camping cars cats coffee cooking dataisbeautiful diy documentaries dogs earthporn
    eatcheapandhealthy explainlikeimfive femalefashionadvice fitness food foodporn frugal funny futurology gadgets
    games gaming gardening getmotivated gifs history homeimprovement iama interestingasfuck internetisbeautiful
    investing jokes leagueoflegends lifehacks lifeprotips listentothis loseit makeupaddiction malefashionadvice memes
    mildlyinfuriating mildlyinteresting minecraft movies music nba news nfl nintendoswitch nostupidquestions
    nottheonion nutrition oddlysatisfying oldschoolcool outoftheloop parenting pcgaming pcmasterrace personalfinance
    philosophy photography pics politics programming ps4 recipes relationship_advice relationships science
    showerthoughts skincareaddiction soccer space sports technology television tifu todayilearned travel
    twoxchromosomes upliftingnews videos worldnews youshouldknow
""".split()  # noqa: SIM905

# One pole per line, named after its first word. Lines 2i and 2i + 1 are opposites.
POLES = """
beautiful gorgeous elegant attractive stylish handsome sleek lovely stunning classy sexy
ugly unattractive hideous tacky unsightly homely frumpy gaudy drab
modern futuristic contemporary innovative advanced trendy fashionable updated
outdated dated obsolete archaic antiquated primitive retro vintage traditional
unique distinctive rare unusual exotic special personalized personalised customizable quirky
ordinary common generic typical mediocre conventional commonplace unremarkable derivative
reliable dependable durable sturdy solid robust rugged trustworthy consistent stable
unreliable flimsy fragile faulty defective buggy glitchy brittle shoddy inconsistent unstable
comfortable comfy cozy cosy ergonomic plush relaxing supportive soothing
uncomfortable painful cramped tiring fatiguing irritating itchy sore
easy simple intuitive straightforward effortless foolproof uncomplicated
difficult complicated confusing tricky unintuitive fiddly clunky awkward convoluted
useful practical handy convenient versatile functional helpful effective
useless impractical pointless inconvenient worthless gimmicky ineffective unusable
exciting fun interesting engaging thrilling entertaining addictive enjoyable lively sporty
boring dull tedious repetitive bland monotonous uninteresting lifeless uninspired
luxurious luxury premium upscale refined posh lavish sophisticated fancy
basic spartan plain plasticky cheesy chintzy crude utilitarian barebones
affordable inexpensive economical bargain cheap thrifty frugal budget
expensive overpriced pricey pricy costly exorbitant unaffordable
compact small tiny lightweight portable slim petite miniature
bulky large huge heavy massive hefty oversized enormous cumbersome
powerful fast quick strong responsive peppy speedy snappy potent zippy
weak slow sluggish underpowered laggy feeble gutless unresponsive anemic
smooth soft gentle silky creamy velvety mild mellow slick
rough harsh coarse stiff bumpy scratchy jerky abrasive gritty choppy
quiet silent calm peaceful serene hushed tranquil
noisy loud rattly squeaky whiny deafening creaky buzzy
fresh clean natural pure crisp organic refreshing hygienic wholesome
stale dirty artificial synthetic musty smelly greasy fake moldy rancid
safe secure protective harmless reassuring healthy
dangerous unsafe risky hazardous toxic harmful insecure unhealthy
"""
_POLE_WORDS = [line.split() for line in POLES.strip().splitlines()]
_POLE_BIT_BY_WORD = {word: 1 << index for index, words in enumerate(_POLE_WORDS) for word in words}
_EVEN_BITS = np.uint32(0x55555555)
_NEGATION_PATTERN = r"^(?:not|never|hardly|nor|nothing|[a-z]+n't)$"
# Words that may separate a negation from its pole word, two at most.
_FILLER_WORDS = ["a", "an", "all", "as", "at", "be", "feel", "look", "really", "so", "that", "too", "very"]

_TOKEN_PATTERNS = {
    "first_person": r"^(?i:i|me|my|mine|we|our|us)$",
    "second_person": r"^(?i:you|your|yours)$",
    "capitals": r"^\p{Lu}{2,}$",
    "exclamation": r"^!$",
    "long_word": r"^\p{L}{8}",
}
_SPACY_LABELS = {
    "pos": "ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X",
    "dep": "ROOT acl acomp advcl advmod agent amod appos attr aux auxpass case cc ccomp compound conj csubj csubjpass "
    "dative dep det dobj expl intj mark meta neg nmod npadvmod nsubj nsubjpass nummod oprd parataxis pcomp pobj poss "
    "preconj predet prep prt punct quantmod relcl xcomp",
}


class Subreddits:
    """Whether a post's community is each of SUBREDDITS."""

    name = "community"
    version = "1"

    def measure(self, batch: TaggedBatch) -> pl.DataFrame:
        names = batch.rows.select(pl.col("community").str.to_lowercase().str.replace("^/?r/", ""))
        return names.select(pl.col("community").eq(name).alias(f"community.in_{name}") for name in SUBREDDITS)


class Kansei:
    """Whether a post contains a word from each pole of 16 pairs of product impressions. Negation flips the pole."""

    name = "kansei"
    version = "1"

    def measure(self, batch: TaggedBatch) -> pl.DataFrame:
        sentences, word = batch.sentences, pl.col("word")
        type_features = sentences.lowercase_types.to_frame("word").select(
            bits=word.replace_strict(_POLE_BIT_BY_WORD, default=0, return_dtype=pl.UInt32),
            is_negation=word.str.contains(_NEGATION_PATTERN),
            is_filler=word.is_in(_FILLER_WORDS),
        )
        bits, is_negation, is_filler = (column.to_numpy()[sentences.type_indices] for column in type_features)
        for _ in range(2):
            is_negation |= sentences.get_previous(is_negation) & is_filler
        word_indices = np.flatnonzero(bits)
        bits, is_negated = bits[word_indices], sentences.get_previous(is_negation)[word_indices]
        bits = np.where(is_negated, (bits & _EVEN_BITS) << 1 | bits >> 1 & _EVEN_BITS, bits)  # "not very reliable"
        poles = np.zeros(batch.rows.height, np.uint32)
        np.bitwise_or.at(poles, sentences.get_text_indices(word_indices), bits)
        return pl.DataFrame(
            [pl.Series(f"kansei.{words[0]}", poles >> index & 1 > 0) for index, words in enumerate(_POLE_WORDS)]
        )


class WritingStyle:
    """A post's sentence count, and the share of its tokens with each tag and matching each of _TOKEN_PATTERNS."""

    name = "linguistic"
    version = "1"

    def measure(self, batch: TaggedBatch) -> pl.DataFrame:
        tokens, row_count = batch.tokens, batch.rows.height
        text_indices_by_pattern = [
            tokens.text_indices[tokens.evaluate_per_type(pl.col("word").str.contains(pattern))]
            for pattern in _TOKEN_PATTERNS.values()
        ]
        tag_counts = _count_labels(tokens.text_indices, batch.tags, row_count, len(TAGS))[:, 1:]
        counts = np.column_stack(
            [tag_counts, *(np.bincount(text_indices, minlength=row_count) for text_indices in text_indices_by_pattern)]
        )
        shares = counts / np.maximum(np.diff(tokens.starts), 1)[:, None]
        sentence_counts = pl.Series("linguistic.sentences", np.diff(batch.sentences.text_starts), pl.Float32)
        return build_rounded_columns("linguistic.", [*map(str.lower, TAGS[1:]), *_TOKEN_PATTERNS], shares).with_columns(
            sentence_counts
        )


class Grammar:
    """The share of a post's tokens with each part-of-speech and dependency label of spaCy's English pipelines."""

    name = "grammar"
    version = "1"

    def measure(self, batch: TaggedBatch) -> pl.DataFrame:
        assert batch.parse is not None  # load_profile_tagger rejects a pipeline without a parser
        frames = []
        for column, labels in _SPACY_LABELS.items():
            names, lengths = labels.lower().split(), batch.parse[column].list.len().to_numpy()
            token_labels = batch.parse[column].explode(empty_as_null=False).str.to_lowercase()
            label_indices = (
                token_labels.cast(pl.Enum(names), strict=False).to_physical().fill_null(len(names)).to_numpy()
            )
            counts = _count_labels(
                np.repeat(np.arange(len(lengths)), lengths), label_indices, len(lengths), len(names) + 1
            )
            frames.append(
                build_rounded_columns(f"linguistic.{column}_", names, counts / np.maximum(lengths, 1)[:, None])
            )
        return pl.concat(frames, how="horizontal")


def _count_labels(
    text_indices: NDArray[np.integer], label_indices: NDArray[np.integer], row_count: int, label_count: int
) -> Indices:
    return np.bincount(
        text_indices.astype(np.int64) * label_count + label_indices, minlength=row_count * label_count
    ).reshape(row_count, label_count)
