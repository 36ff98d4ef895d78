"""Edits that preserve a text's format."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trillian_actors.exceptions import InvalidArgumentError
from trillian_actors.utils.editing import append_text, decode_losslessly, match_format, replace_text


@pytest.mark.parametrize(
    ("content", "old_text", "new_text", "expected"),
    [
        ("@echo off\r\nset A=1\r\n", "set A=1", "set A=1\nset B=2", "@echo off\r\nset A=1\r\nset B=2\r\n"),
        ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
        ("a\r\nb\r\n", "\nb", "\nc", "a\r\nc\r\n"),
        ("a\rb\r", "a\nb", "a\nx\nb", "a\rx\rb\r"),
        ("a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nb\nx\nd", "a\r\nb\nx\r\nd\n"),
        ("We’re open on Monday.\n", "We're open on Monday.", "Closed.", "Closed.\n"),
        ("On Monday we’re “open”.", 'On Monday we\'re "open".', 'On Friday we\'re "shut".', "On Friday we’re “shut”."),
        ("it’s, it's", "it's", "x", "it’s, x"),
        ("caf\udce9 = 1", "caf\ufffd = 1", "caf\ufffd = 2", "caf\udce9 = 2"),
        ("cafe\u0301 1", "café 1", "café 2", "cafe\u0301 2"),
        ("\ufeffa", "\ufeffa", "b", "\ufeffb"),
    ],
)
def test_replacement_preserves_format(content, old_text, new_text, expected):
    assert replace_text(content, old_text, new_text, replace_all=False) == (expected, 1)


@given(st.text("ab\n", min_size=1), st.text("ab\n", min_size=1, max_size=3), st.text("bc\n", max_size=4))
def test_crlf_edit_equals_lf_edit(text, old_text, new_text):
    text = f"{text}{old_text}\n"
    if old_text != new_text:
        edited, count = replace_text(text.replace("\n", "\r\n"), old_text, new_text, replace_all=True)
        assert edited == text.replace(old_text, new_text).replace("\n", "\r\n")
        assert count == text.count(old_text)


def test_failed_edit_shows_nearest_match():
    content = "".join(f"def get_{name}():\n\treturn load('{name}')\n\n" for name in ("user", "order", "item"))
    with pytest.raises(InvalidArgumentError) as error:
        replace_text(content, "def get_order():\n    return load('order')", "", replace_all=False)
    assert str(error.value).endswith("line 4:\ndef get_order():\n\treturn load('order')")
    with pytest.raises(InvalidArgumentError, match="3 times, first at lines 2, 5, 8"):
        replace_text(content, "return", "yield", replace_all=False)
    with pytest.raises(InvalidArgumentError, match="nothing is similar"):
        replace_text(content, "SELECT 1", "", replace_all=False)


def test_overwrite_and_append_preserve_format():
    assert match_format("a\r\nb\n", "\ufeffx\r\n") == "\ufeffa\r\nb\r\n"
    assert match_format('h\n"one\ntwo"\nnew\n', 'h\r\n"one\ntwo"\r\n') == 'h\r\n"one\ntwo"\r\nnew\r\n'
    assert append_text("a\r\n", "b\n") == "a\r\nb\r\n"


def test_lossy_encoding_is_refused():
    with pytest.raises(InvalidArgumentError, match="cp932"):
        decode_losslessly(b"\x87\x90", "cp932")  # cp932 has two codes for this character
