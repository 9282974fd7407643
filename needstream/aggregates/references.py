"""Maps ids, URLs and handles, as each source shows them, to the values that stored rows contain.

A form that implies a source maps to that source only, so `t1_abc` never matches the submission `abc`, and `u/jane`
never matches `jane` on X. A scope is a lower-case source name, `mastodon/HOST`, or None for every source.
"""

import re

import polars as pl

Scoped = tuple[str, str | None]  # a value and its scope

REDDIT_SOURCES = {"t1": "reddit-comments", "t3": "reddit-submissions"}
_SOURCE_ALIASES = {"reddit": tuple(REDDIT_SOURCES.values()), "twitter": ("x",), "bsky": ("bluesky",)}
CASE_INSENSITIVE_SOURCES = ("reddit", *REDDIT_SOURCES.values(), "x", "twitter", "mastodon", "bluesky", "youtube")

# The permalink patterns must be valid for both `re` and polars.
_SCHEME = r"(?i)^(?:https?://)?"
_END = r"/?(?:[?#].*)?$"
_REDDIT = rf"{_SCHEME}(?:(?:\w+\.)?reddit\.com)?/?"
_REDDIT_THREAD = rf"{_REDDIT}(?:(?:r|u|user)/[^/]+/)?comments/"
_X = rf"{_SCHEME}(?:\w+\.)?(?:x|twitter)\.com/"
_YOUTUBE = rf"{_SCHEME}(?:\w+\.)?(?:youtube\.com|youtu\.be)/"
_BLUESKY = r"(?i)^(?:at://|(?:https?://)?bsky\.app/profile/)"
_HOST = r"([\w-]+(?:\.[\w-]+)+)"

# By source: URLs that identify one post. A Reddit submission's URL is absent, as exports give it to its comments too.
_PERMALINKS = {
    "reddit-comments": rf"{_REDDIT_THREAD}\w+/[^/]*/([a-z0-9]+){_END}",
    "x": rf"{_X}(?:i/web|\w+)/status(?:es)?/(\d+)(?:[/?#].*)?$",
    "bluesky": rf"{_BLUESKY}([^/]+)/(?:post|app\.bsky\.feed\.post)/([\w.:~-]+){_END}",
    "mastodon": rf"{_SCHEME}{_HOST}/(?:@[\w.-]+|(?:ap/)?users/[\w.-]+/statuses)/(\d+){_END}",
    "youtube": rf"{_YOUTUBE}[^?]*\?(?:.*&)?lc=([\w.-]+)(?:[&#].*)?$",
}
_REDDIT_SUBMISSIONS = (rf"{_REDDIT_THREAD}([a-z0-9]+)(?:/[^/?#]*)?{_END}", rf"{_SCHEME}redd\.it/([a-z0-9]+){_END}")
_PROFILES = {
    "reddit": rf"{_REDDIT}(?:u|user)/([\w-]+){_END}",
    "x": rf"{_X}@?(\w+){_END}",
    "bluesky": rf"{_BLUESKY}([^/?#]+){_END}",
    "youtube": rf"{_YOUTUBE}(?:channel/)?(@?[\w.-]+){_END}",
}
_MASTODON_HANDLE = rf"^@?([\w.-]+)@{_HOST}$"
_MASTODON_PROFILE = rf"{_SCHEME}{_HOST}/(?:@|users/)([\w.-]+)(?:@{_HOST})?{_END}"


def expand_scope(scope: str | None) -> set[str | None]:
    """'Reddit' -> {'reddit', 'reddit-comments', 'reddit-submissions'}."""
    return {None} if scope is None else {scope.lower(), *_SOURCE_ALIASES.get(scope.lower(), ())}


def expand_post_id(reference: str, source: str | None) -> set[Scoped]:
    """Return the stored ids that `reference` refers to, itself included.

    A bare id in the source `reddit` stays as it is: a comment and a submission may share it.
    """
    scopes = expand_scope(source)
    ids = {(reference, source)} | {(reference, scope) for scope in scopes - {*REDDIT_SOURCES.values(), None}}
    if (parsed := _parse_post(reference)) and not scopes.isdisjoint({None, parsed[0]}):
        native_source, post_id = parsed
        ids.add((post_id, native_source))
        ids |= {
            (f"{kind}_{post_id}", scope)  # exports that keep the fullname as the id
            for kind, reddit_source in REDDIT_SOURCES.items()
            if reddit_source == native_source
            for scope in ("reddit", reddit_source)
        }
    return ids


def expand_permalink(reference: str, source: str | None) -> set[Scoped]:
    """Return the values of `build_permalink_key` that `reference` refers to. Empty unless it is a permalink."""
    parsed = _parse_permalink(reference)
    return {("/".join(parsed), scope) for scope in expand_scope(source)} if parsed else set()


def build_permalink_key(url: pl.Expr) -> pl.Expr:
    """'https://twitter.com/jane/status/12?s=20' -> 'x/12'. Null for a URL that is no permalink."""
    keys = []
    for source, pattern in _PERMALINKS.items():
        text = url if source == "youtube" else url.str.to_lowercase()
        groups = (text.str.extract(pattern, index + 1) for index in range(re.compile(pattern).groups))
        keys.append(pl.concat_str(pl.lit(source), *groups, separator="/"))
    return pl.coalesce(keys)


def expand_author(reference: str, source: str | None) -> set[Scoped]:
    """Return the stored names that `reference` refers to, itself included."""
    scope = source and source.lower()
    names = {(reference, scope)}
    for platform, pattern in _PROFILES.items():
        if match := re.match(pattern, reference):
            if scope in CASE_INSENSITIVE_SOURCES and expand_scope(scope).isdisjoint(expand_scope(platform)):
                return names
            return names | {(name, scope or platform) for name in (match[1], match[1].removeprefix("@"))}
    if (account := _parse_mastodon_account(reference)) and scope in (None, "mastodon"):
        user, host = account
        # `acct` has no host for the accounts of the server that was read.
        return names | {(f"{user}@{host}", "mastodon"), (user, f"mastodon/{host}")}
    if reference.startswith("@") and len(reference) > 1:
        names.add((reference[1:], scope or ("bluesky" if "." in reference else "x")))
    return names


def _parse_permalink(reference: str) -> tuple[str, str] | None:
    for source, pattern in _PERMALINKS.items():
        if "/" in reference and (match := re.match(pattern, reference if source == "youtube" else reference.lower())):
            return source, "/".join(match.groups())
    return None


def _parse_post(reference: str) -> tuple[str, str] | None:
    """Return the source and the stored id. A Mastodon id is a URI that cannot be derived from the post's URL."""
    if match := re.fullmatch(r"(t[13])_([a-z0-9]+)", reference.lower()):
        return REDDIT_SOURCES[match[1]], match[2]
    if parsed := _parse_permalink(reference):
        return None if parsed[0] == "mastodon" else parsed
    for pattern in _REDDIT_SUBMISSIONS:
        if match := re.match(pattern, reference.lower()):
            return REDDIT_SOURCES["t3"], match[1]
    return None


def _parse_mastodon_account(reference: str) -> tuple[str, str] | None:
    if match := re.match(_MASTODON_HANDLE, reference):
        return match[1], match[2].lower()
    match = re.match(_MASTODON_PROFILE, reference)
    return (match[2], (match[3] or match[1]).lower()) if match else None
