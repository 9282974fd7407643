"""Regular expressions for cues: statements that the author wants a product, has bought it, or has given up on it."""

from collections.abc import Sequence

import polars as pl

_ADVERBS = (
    r"(?:(?:just|finally|really|so|also|still|now|actually|recently|already|definitely|probably|seriously|totally"
    r"|desperately|kinda|very|even|only|then|both|do|been|currently|today|yesterday|went (?:ahead )?and|think i) )*"
)
# The author is the subject, or there is none, as in "Just bought a camera".
_AUTHOR = rf"(?:^\W*|[,;:(-] ?|\b(?:and|but|so) |\b(?:i|we|im|ive)(?:'ve|'m|'re|'ll|'d| have| am| are)? ){_ADVERBS}"
_BUY = r"(?:buy|own|purchase|(?:pre-?)?order|upgrade|invest in|pick (?:\w+ )?up|pull the trigger|grab|get(?: myself)?)"
_BUYING = r"(?:buying|purchasing|(?:pre-?)?ordering|upgrading|investing in|picking (?:\w+ )?up|getting)"
_OBJECT = r"(?:an?|the|this|that|these|one|another|some|more|it|new|myself|my (?:own|first|new|hands on))\b"
_ACQUIRE = rf"(?:(?:go )?buy\b|purchase\b|(?:pre-?)?order\b|upgrade\b|{_BUY} {_OBJECT})"

_WANT = "|".join(
    (
        rf"{_AUTHOR}(?:want to|wanna|need to|have to|got to|gotta|going to|gonna|about to|ready to|plan(?:ning)? to"
        rf"|hop(?:e|ing) to|looking to|tempted to|wanting to|decided to|(?:would )?(?:like|love) to|can't wait to"
        rf"|(?:will|might|may|should|must)(?: have to| need to)?) {_ADVERBS}{_ACQUIRE}",
        rf"\b(?:i|we)'ll {_ADVERBS}(?:be {_BUYING} {_OBJECT}|{_ACQUIRE})",
        rf"{_AUTHOR}(?:think(?:ing)? (?:of|about)|considering|contemplating|debating|planning on|will be) {_BUYING}\b",
        rf"{_AUTHOR}(?:want|wanting|need|could use|(?:would )?love) (?:a new|a better|an upgrade|one\b|another\b)",
        rf"{_AUTHOR}(?:want|wanting) (?:an?|this|that|the new)\b",
        rf"{_AUTHOR}(?:looking for|shopping for|in the market for|saving (?:up )?for|eyeing|in need of) {_OBJECT}",
        rf"{_AUTHOR}(?:looking (?:at|into) (?:{_BUYING}|one)\b|considering (?:an?|the)\b|tempted by|shopping around)",
        rf"{_AUTHOR}(?:saving (?:up )?to buy|wish i (?:had|owned|could afford) (?:an?|one)\b)",
        rf"\bshould i {_BUY}\b|\btime (?:for a new|to (?:buy|upgrade))\b|\bon my (?:\w+ )?(?:wish ?)?list\b",
        r"\bmy next (?:\w+ ){1,3}will be\b|\bmy next (?:\w+ )*purchase\b|\bmy eyes? on (?:an?|the|this|one)\b",
        r"\b(?:any|anyone have) (?:recommendations|suggestions)\b|\bcan (?:any|some)one recommend\b",
    )
)
_NOT_WANT = (
    r"\bif you\b|\b(?:was|were|had been) (?:looking|considering|thinking)"
    r"|\byou(?:'re| are)? (?:\w+ )?(?:want|need|looking)"
)

_BOUGHT_VERB = r"(?:bought|purchased|(?:pre-?)?ordered)"
_BOUGHT = "|".join(
    (
        rf"{_AUTHOR}(?:{_BOUGHT_VERB}\b|picked (?:one up|up (?:an?|this|some|another|the new))\b|snagged\b)",
        rf"{_AUTHOR}(?:pulled the trigger|splurged on|proud (?:new )?owner of|upgraded my|order placed|unboxing my)",
        rf"{_AUTHOR}(?:treated myself to|upgraded to|placed (?:an|my|the) order|got (?:myself|a new|my new)\b)",
        rf"{_AUTHOR}(?:just|finally) got (?:an?|the|this|my|one|it|mine)\b",
        r"\bmy (?:new [\w -]{1,30}?|order )(?:has |just |finally )*(?:arrived|came|shipped|is here|was delivered)\b",
    )
)
_BOUGHT_IT = rf"{_AUTHOR}(?:{_BOUGHT_VERB} (?:it|one)\b|pulled the trigger)"
_NOT_BOUGHT = (
    r"\?\W*$|\b(?:if|wish|unless|until) (?:i|we)\b|\b(?:years?|months) (?:ago|back)\b|\blast year\b"
    r"|\bin (?:19|20)\d\d\b|\b(?:bought|got|ordered) me\b"
    r"|\b(?:from my|for my birthday|for christmas from|won|borrowed|stolen)\b"
    r"|\bgot\b.*\b(?:gift|present|fixed|repaired|back|working|wet|dirty|out|ready|to|from a friend)\b"
)
_GAVE_UP = (
    r"\b(?:not|never|won't|no longer|don't|can't|cannot)(?: (?:going to|gonna|be|want to|need to))? "
    r"(?:buy|buying|purchase|upgrade|upgrading|afford|justify|(?:getting|need|want) (?:a new|one|it|another))\b"
    r"|\b(?:changed my mind|decided (?:against|not to)|never ?mind|(?:gave|giving) up on|too (?:expensive|pricey))\b"
    r"|\b(?:(?:keep|keeping|stick with|sticking with) my (?:old|current)|holding off|out of my budget)\b"
)


def find_cues(target_text: pl.Series, full_text: pl.Series | None = None, phrases: Sequence[str] = ()) -> pl.DataFrame:
    """Return want, bought and gave_up for each cleaned text. bought overrides gave_up, which overrides want.

    `target_text` has a post's sentences about the product. In its `full_text`, only "I bought it" is matched. The
    product's `phrases` exclude accessories, as in "I bought a case for my camera".
    """
    not_bought = _NOT_BOUGHT
    if phrases:
        product = "|".join(pl.escape_regex(phrase.lower()) for phrase in phrases)
        not_bought += rf"|\bfor (?:my|the|this|our) (?:\w+ )?(?:{product})"
    bought = _match_any_sentence(target_text, _BOUGHT, not_bought)
    if full_text is not None:
        bought |= _match_any_sentence(full_text, _BOUGHT_IT, not_bought)
    gave_up = (
        _match_any_sentence(target_text, _GAVE_UP, r"\bif\b|\byou\b|(?:^|\W |and )(?:do not|don't|never) buy") & ~bought
    )
    want = _match_any_sentence(target_text, _WANT, _NOT_WANT) & ~bought & ~gave_up
    is_original = ~(target_text if full_text is None else full_text).str.contains(
        r"^RT\b"
    )  # a repost quotes another author
    return pl.DataFrame({"want": want & is_original, "bought": bought & is_original, "gave_up": gave_up & is_original})


def _match_any_sentence(texts: pl.Series, pattern: str, exclusion_pattern: str) -> pl.Series:
    # ASCII word boundaries keep the search fast on texts with emoji.
    is_match, is_excluded = (
        pl.element().str.contains(regex.replace(r"\b", r"(?-u:\b)")) for regex in (pattern, exclusion_pattern)
    )
    return texts.str.to_lowercase().str.split("\n").list.eval(is_match & ~is_excluded).list.any()
