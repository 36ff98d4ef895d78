"""Decoding bytes to text."""

import random

import pytest

from trillian_actors.utils.decoding import decode_text, is_binary


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(("\ufeffGrüße\r\n", encoding) for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le")),
        ("café", "cp1252"),
        ("name;city\nMüller;Köln\nJosé;São Paulo\n", "cp1252"),
        ("We’re “open” – £5", "cp1252"),
        ("имя;город\nИван;Москва\n", "cp1251"),
        ("会議は月曜日です。よろしくお願いします。", "cp932"),
        ("会议在星期一，请准时参加。", "gbk"),
    ],
)
def test_undeclared_encoding_is_detected(text, encoding):
    data = text.encode(encoding)
    assert decode_text(data) == text.removeprefix("\ufeff")
    assert not is_binary(data)


@pytest.mark.parametrize(
    ("charset", "text", "encoding"),
    [
        ("gb2312", "請準時", "gbk"),
        ("Shift_JIS", "会議①", "cp932"),
        ("ISO-8859-1", "5 €", "cp1252"),
        ("ks_c_5601-1987", "똠방", "cp949"),
        ("iso-2022-jp", "会議", "iso-2022-jp"),
        ("us-ascii", "Grüße", "utf-8"),
        ("base64", "Grüße", "utf-8"),
        ("unknown\0", "Grüße", "utf-8"),
    ],
)
def test_declared_charset_is_read_as_in_browsers(charset, text, encoding):
    assert decode_text(text.encode(encoding), charset) == text
    markup = f'<meta charset="{charset}">{text}'
    assert decode_text(markup.encode(encoding), is_markup=True) == markup


def test_invalid_byte_does_not_garble_utf8():
    assert decode_text("Müller ".encode() + b"caf\xe9\n") == "Müller caf\ufffd\n"


def test_stray_nul_is_not_binary():
    assert not is_binary("Müller\0\n".encode())
    assert is_binary(random.Random(0).randbytes(1000))
