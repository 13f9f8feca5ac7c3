"""Text as it comes: markup, entities, invisible characters and compatibility forms."""

import html

import pytest

from hf_han.tokenization.encoder_numba import NumbaEncoder
from hf_han.tokenization.encoder_tokenizers import TokenizersEncoder
from hf_han.tokenization.formats import FORMATS
from hf_han.tokenization.rules import SPECIAL_TOKENS, build_backend

PUNCTUATION = '"Isn\'t" <it> £5 & ½ café – ÇOĞU; #1… $2?'
EMAIL = """<!DOCTYPE html><HTML><head><meta charset="utf-8"><style type="text/css">p > a { color: red }</style>
<script>if (a<b) send("<p>")</script></head><body><!--[if mso]><b>Old client</b><![endif]-->
<table><tr><td nowrap class=x>Hello<o:p></o:p></td></tr></table>
<div>See <a href="https://example.com/?a=1&amp;b=2" title='a > b'>this</a><img src="x.png"/>page</div></body></HTML>"""


def encode_with_both(text, vocabulary_text, spans=False):
    """Return `text` as each encoder gives it, with the vocabulary: the words of `vocabulary_text`."""
    words = TokenizersEncoder(build_backend([*SPECIAL_TOKENS])).count_words([[vocabulary_text] * 2])
    backend = build_backend([*SPECIAL_TOKENS, *words])
    encoders = NumbaEncoder(backend, FORMATS[1]), TokenizersEncoder(backend)
    return [encoder.encode([text], spans) for encoder in encoders], [*SPECIAL_TOKENS, *words]


def format_sentences(tokens, sentence_lengths):
    iterator = iter(tokens)
    return " | ".join(" ".join(next(iterator) for _ in range(length)) for length in sentence_lengths)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("aw\xadful b\u200bad \ufeffd\u2060u\u200dl\u200el", "awful bad dull"),
        ("\ufb01ne ＴＶ ４２ 𝐛𝐨𝐥𝐝 Acme™", "fine tv 42 bold acme tm"),
        ("ILIK ılık İyi i\u0307yi ΟΔΟΣ οδος", "ilik ilik iyi iyi οδοσ οδοσ"),
        ("don´t ❤\ufe0f 👩\u200d👧", "don't ❤ 👩\u200d👧"),
        ("好！ok？！「好」", "好 ! | ok ? ! | 「 好 」"),
        ("can&#39;t can&#x27;t can&#039;t can&rsquo;t can&#146;t", "can't can't can't can't can't"),
        ("R&amp;D&nbsp;&Eacute;t&#233; aw&shy;ful", "r & d été awful"),
        ("&amp;lt; &lt;b&gt; &nosuch; &#1087;", "& lt ; < b > & nosuch ; \ufffd"),
        ("<h1>First</h1><P>Second<br clear=all>a<b>wf</b>ul</P>", "first | second | awful"),
        (EMAIL, "hello | see this page"),
        ('<div data-root>One<a href="x"target="y">.</a></div><table border cellspacing="0">Two', "one . | two"),
        ('<span style="font-family:"Arial",serif">Hi</span> you</my-tag><td style="a:b";>all', "hi you | all"),
        ("for k <m step=3 and j> 0", "for k < m step = 3 and j > 0"),
        ("Well . . . I liked it! :) Yes", "well . . . | i liked it ! : ) yes"),
        ("a < b, x<y, a<b and c>d", "a < b , x < y , a < b and c > d"),
        ("List<String> <me@example.com> <3", "list < string > < me @ example . com > < 3"),
        ("a <script> tag <!-- here", "a tag < ! - - here"),
    ],
    ids=lambda value: ascii(value)[1:16],
)
def test_words_and_sentences(text, expected):
    batches, tokens = encode_with_both(text, text)
    for batch in batches:
        assert format_sentences([tokens[token_id] for token_id in batch.ids], batch.sentence_lengths) == expected


@pytest.mark.parametrize(
    "escaped",
    [
        html.escape(PUNCTUATION),
        "".join(
            character if character.isascii() and character.isalnum() else f"&#{ord(character)};"
            for character in PUNCTUATION
        ),
        "".join(
            character if character.isascii() and character.isalnum() else f"&#x{ord(character):X};"
            for character in PUNCTUATION
        ),
    ],
    ids=["named", "decimal", "hexadecimal"],
)
def test_entities_have_the_ids_of_their_characters(escaped):
    (expected, _), _ = encode_with_both(PUNCTUATION, PUNCTUATION)
    for batch in encode_with_both(escaped, PUNCTUATION)[0]:
        assert batch.ids.tolist() == expected.ids.tolist()


def test_spans_point_into_the_original_text():
    words = ["aw\xadful", "\ufb01ne", "&Eacute;t&eacute;", "&amp;", "can&#39;t", "a<i>b</i>c", "ｶﾞ", "❤\ufe0f"]
    text = f"<p>{' '.join(words)}</p>"
    for batch in encode_with_both(text, text, spans=True)[0]:
        assert [text[start:end] for start, end in batch.spans] == words
