"""The HTML templates, and one explanation as a fragment for a notebook or the demo."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from hf_han.explanation import highlights
from hf_han.inference.explanation import Explanation

if TYPE_CHECKING:
    import jinja2

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


@functools.cache
def get_environment() -> "jinja2.Environment":
    import jinja2  # The terminal view must not wait for it.

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["highlights"] = highlights
    environment.filters.update(format_label=highlights.format_label, format_count="{:,}".format)
    return environment


def render_fragment(explanation: Explanation) -> str:
    """Return one document with its own styles and no script, to embed in another page."""
    return get_environment().get_template("fragment.html").render(explanation=explanation)
