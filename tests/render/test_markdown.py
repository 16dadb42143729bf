"""Read back with a real CommonMark parser, the one that rich depends on."""

import html
import re

from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from samples import HOSTILE, filled_with, rendered

from opcheck.render.markdown import escape

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@settings(max_examples=300)
@given(st.text("ab1 \\`*_[]()<>&;#!|~$-+=.:/@\"'", min_size=1, max_size=12).filter(str.strip))
@example("1. a")
@example("@a@b `@c`")
def test_escaped_text_shows_as_itself(text):
    page = re.sub("</?code>", "", PARSER.render(escape(text)))
    assert re.fullmatch("<p>[^<]*</p>\n", page)
    assert html.unescape(page[3:-5]) == text.strip()


def test_hostile_text_makes_no_elements():
    def elements(text):
        page = PARSER.render(rendered(filled_with(text), "markdown"))
        return [tag for tag in re.findall(r"<(\w+)", page) if tag not in ("br", "code")]

    assert elements(HOSTILE) == elements("plain")


def test_names_stay_readable_and_notify_nobody():
    assert escape("size_t in a_b.cc") == "size_t in a_b.cc"
    assert escape("use @tf.function") == "use `@tf`.function"
