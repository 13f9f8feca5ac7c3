"""Texts and vocabularies that exercise the edge cases of the tokenizer's rules."""

import numpy as np

from hf_han.tokenization.rules import MAX_REPEAT

FRAGMENTS = [
    *"aAiIxéÉжЖİıΣςß_019٣.,!?…'’\"”)]<>/ \t\r\n\0\x85\xa0\u2029\u200b\ufeff。！？」中文かーก\u0e31-*&;#=ﬁＷ™´½ｶﾞ",
    *"\u0301\u0307\u0338\u200d\xad\ufe0f\U0001f3fd👩👧Ⓐ🇫🇷\u1112\u1161\u11ab\u212a\u212b\ud800\u32ff",
    *(". ", "\n\n", "\r\n", "<br>", "<BR />", "<br", "<sssss>", "<SSSSS", "<pad>", "<unk>", "Mr", "approx", "3.5"),
    *("&amp;", "&#39;", "&#x3B;", "&lt;", "&shy;", "&Eacute;", "&hellip;", "&#10;", "&#99999;", "amp;", "&#", "##"),
    *("<p>", "</P>", "<b>", "<a href='x'>", "<img src=x>", "<a", ' x="', "<!--", "-->", "<style>", "</style>"),
    *("，", "）", "．", "３", "＜", "＞", "＆", "ｂｒ", "\u3000", "ㄱ", "ㅏ", "ſ", "Sixteenlettersxy", "＇", "}"),
    *(fragment * MAX_REPEAT for fragment in ("a", " ", "\u0301", "\u200d👩")),
]


def generate_texts(count, seed):
    """Return random texts. Each has few distinct fragments, so that every ordering of those occurs."""
    rng, texts = np.random.default_rng(seed), []
    for _ in range(count):
        fragments = [FRAGMENTS[index] for index in rng.choice(len(FRAGMENTS), 6)] + [".", " ", "a"]
        texts.append("".join(fragments[index] for index in rng.integers(len(fragments), size=rng.integers(30))))
    return texts


def list_sample_pieces(words):
    """Return tokens under which some of `words` are whole, most are split, and a few cannot be split."""
    words = sorted(words)
    characters = sorted(set("".join(words)))
    bodies = [character for index, character in enumerate(characters) if index % 10 != 9]
    bodies += [word[start : start + 3] for word in words[::2] for start in (0, 2) if len(word) > start]
    return list(dict.fromkeys([*words[::3], *(prefix + body for body in bodies for prefix in ("", "##"))]))
