import random

import polars as pl
import pytest

from needstream.text.cleaning import clean_posts, clean_text


@pytest.mark.parametrize(
    ("raw", "cleaned"),
    [
        ("Great soap.  Smells nice! Worth it?", "Great soap.\nSmells nice!\nWorth it?"),
        ("It broke.The lid too.I gave up.", "It broke.\nThe lid too.\nI gave up."),
        ("Dr. Lee's 4.5 oz. jar vs. Acme Co. - both fine... but dear", None),
        ("**Razor:** the _old_ one\n\n* light\n2. cheap", "Razor: the old one\nlight\ncheap"),
        ("&gt; you said this\n\nI did not", "I did not"),
        ("<blockquote>theirs</blockquote>mine [quote=al]theirs[/quote]Too", "mine\nToo"),
        ("It was >!the butler!< all along", "It was the butler all along"),
        ("See [this brush](https://example.com/a_(b)), or www.example.com/x.", "See this brush, or."),
        ("@ann ask u/bobby in r/soap or bob@example.com", "ask in or"),
        ('<p>My <a href="https://example.com">#<span>vegan</span></a> balm<br />rocks</p>', "My vegan balm\nrocks"),
        ("#CrueltyFree and #1 for C# fans", "Cruelty Free and #1 for C# fans"),
        ("[h1]Pros[/h1][list][*][b]fast[/b][/list]", "Pros\nfast"),
        ("salt &amp;amp; pepper &amp;#x200B;&#39;n more", "salt & pepper 'n more"),
        ("\u201cIt\u2019s\u201d\u00a0\U0001d41a\U0001d425\U0001d425\u2014fine\u2026", '"It\'s" all - fine...'),
        ("good gas \rmileage and leg \nroom for the\nkids", "good gas mileage and leg room for the kids"),
        ("function play(id) {\n  var a = 1;\n  // go\n}\nSharp video", "Sharp video"),
        ("good story\nbad camera", None),
        ("Love it <3 at <$20, 5 > 4 \U0001f60d :)", None),
        ("~~awful~~ fine\x1b\x00 now", "fine now"),
    ],
)
def test_clean_text_returns_one_plain_sentence_per_line(raw, cleaned):
    assert clean_text(pl.Series([raw])).to_list() == [cleaned or raw]
    assert clean_text(pl.Series([cleaned or raw])).to_list() == [cleaned or raw]


def test_clean_text_accepts_null_and_empty_input():
    assert clean_text(pl.Series([None, " "])).to_list() == ["", ""]
    assert clean_text(pl.Series([], dtype=pl.String)).to_list() == []


def test_clean_posts_prepends_title_unless_it_is_prefix():
    posts = pl.DataFrame(
        {"title": ["Wow", "It works well ...", None], "text": ["Nice.", "It works well for me.", "Hi"]}
    )
    assert clean_posts(posts).to_list() == ["Wow\nNice.", "It works well for me.", "Hi"]


def test_clean_text_is_idempotent_and_independent_of_batch():
    fragments = ["soap", "The", "I", "the", "12", *".!", "...", *",-+>", "**", *"_[]()|#", "#NewSoap", "@ann"]
    fragments += ["<b>", "</p>", "&amp;", "&gt;", '"', "etc.", "vs.", "\u2019"]
    fragments += ["\n", "\r\n", "\n\n", "https://example.com/a", "[a](/b)", "\U0001f60d"]
    rng = random.Random(0)
    texts = pl.Series([" ".join(rng.choices(fragments, k=rng.randint(1, 12))) for _ in range(5000)])
    cleaned = clean_text(texts)
    assert clean_text(cleaned).to_list() == cleaned.to_list()
    assert [clean_text(texts[row : row + 1])[0] for row in range(100)] == cleaned[:100].to_list()
    assert not cleaned.str.contains(r"^\s|\s$|\s\s|[*\[\]\r]|https").any()
