"""Views of explanations, for a terminal, a notebook and a page, and statistics over many of them."""

from hf_han.explanation.html import render_fragment
from hf_han.explanation.page.rendering import render_page
from hf_han.explanation.page.rows import RowSource
from hf_han.explanation.terminal import print_explanation, print_top_words
from hf_han.explanation.word_statistics import TopWord, top_words
from hf_han.inference.explanation import Explanation, Sentence, Word

__all__ = [
    "Explanation",
    "RowSource",
    "Sentence",
    "TopWord",
    "Word",
    "print_explanation",
    "print_top_words",
    "render_fragment",
    "render_page",
    "top_words",
]
