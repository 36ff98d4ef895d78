"""Parsing and validation of trigger files."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from trillian_actors import TrillianError
from trillian_actors.features.triggers import parser as trigger_parser
from trillian_actors.records.triggers import TriggerSpec

SCHEDULE_YAML = "name: tick\nevery: 5m\ntask: Save note tick\n"
HTTP_SOURCE_YAML = "name: tick\nevery: 5m\ntask: x\nsources:\n  - http: http://127.0.0.1:1/\n"


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("tick.yaml", "pass a pathlib.Path"),
        ("name: tick\ntask: x\nevery: often", "line 3: every: often is not a duration"),
        ("name: tick\ntask: x\nevery: 5", "line 3: every: 5 is not a duration"),
        ("name: tick\ntask: x\n", "line 1: every: this key is missing"),
        ("name: tick\nevery: 5m\n", "line 1: task: this key is missing"),
        ("name: tick\ntask: x\ncron: 0 25 * * *", "line 3: cron: bad hour"),
        ("name: tick\ntask: x\ncron: 0 0 9 * * *", "line 3: cron: give five fields"),
        ("name: tick\ntask: x\ncron: 0 9 * * *\nTimeZone: Berlin", "line 4: timezone: Berlin is not a time zone"),
        ("name: tick\ntask: x\n  every: 5m", "line 3: mapping values"),
        ("name: tick\nevery: 5m\ntask: Review {{ item.title }}", "line 3: task: it is not a template"),
        (SCHEDULE_YAML + "cron: 0 9 * * *", "line 4: cron: `every` is given too"),
        (SCHEDULE_YAML + "evry: 1m", "line 4: evry: unknown key"),
        (SCHEDULE_YAML + "filter: item.draft", "line 4: filter: there are no `sources`"),
        (SCHEDULE_YAML + "sources:\n  - https://example.org", "line 5: sources: write each source like"),
        (SCHEDULE_YAML + "sources:\n  - feed: example.org/feed", "line 5: feed: write an address"),
        (
            SCHEDULE_YAML + "sources:\n  - imap: imaps://h\n    user: me\n    password: plain",
            "line 7: password: store it",
        ),
        (
            SCHEDULE_YAML + "sources:\n  - webhook: github\n    secret: ${secret:S}",
            "line 2: every: a webhook fires at once",
        ),
        (HTTP_SOURCE_YAML + "    feed: http://127.0.0.1:1/", "line 5: sources: give each source one of"),
        (HTTP_SOURCE_YAML + "    headers:\n      Authorization: Bearer ${TOKEN}", "line 7: Authorization: store it"),
        (HTTP_SOURCE_YAML + "    headers: {x-api-key: plain}", "line 6: x-api-key: store it"),
        (
            SCHEDULE_YAML + "sources: {imap: 'imaps://h/${secret:F}', user: me, password: '${secret:P}'}",
            "line 4: imap: only",
        ),
        (HTTP_SOURCE_YAML + "    user: me", "line 6: user: it does not apply to `http`"),
        (HTTP_SOURCE_YAML + "key: {{ item.id }}", "line 6: .*quotes"),
        (HTTP_SOURCE_YAML + "key: '{{ number }}'", "line 6: key: it must be about `item`"),
        (HTTP_SOURCE_YAML + "filter: item.a ==", "line 6: filter: unexpected"),
        (HTTP_SOURCE_YAML + "filter: item.a is shiny", "line 6: filter: No test named 'shiny'"),
        (HTTP_SOURCE_YAML + "filter: item.a > 9**9**9", r"line 6: filter: .*\*\* are not allowed"),
    ],
    ids=lambda value: value[-25:],
)
def test_parser_invalid_file_reports_line_and_keeps_trigger(simulation, trillian, text, expected_error):
    original_trigger = trillian.triggers.apply(SCHEDULE_YAML)
    with pytest.raises(TrillianError, match=expected_error):
        trillian.triggers.apply(text)
    assert trillian.triggers.list() == [original_trigger]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_parser_accepts_bom_crlf_and_any_case(simulation, trillian, tmp_path, encoding):
    text = "\r\nName: Tick \r\nEvery: 1 Hour 30 min\r\n\r\nmax-tasks-per-day: 3\r\n"
    text += "Sources:\r\n#  - http: x\r\nTask: Grüße\r\n"
    (tmp_path / "t.yaml").write_bytes(text.encode(encoding))
    trigger = trillian.triggers.apply(tmp_path / "t.yaml")
    assert (trigger.name, trigger.spec.task, round(trigger.run_at - trigger.created)) == ("tick", "Grüße", 5400)


_KEYWORDS = st.sampled_from(
    [*TriggerSpec.model_fields, "http", "imap", "webhook", "5m", "github", "http://[", "{{", "* * * * *"]
)
_VALUES = st.recursive(
    _KEYWORDS | st.integers() | st.text(max_size=5) | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYWORDS | st.integers(), inner, max_size=3),
)


@given(st.dictionaries(_KEYWORDS | st.integers(), _VALUES, max_size=3))
def test_parser_arbitrary_input_parses_or_raises_trillian_error(changes):
    text = yaml.safe_dump({"name": "x", "every": "5m", "task": "x"} | changes, sort_keys=False)
    try:
        assert trigger_parser.parse_trigger(text.encode(), "t.yaml", lambda: "UTC").name
    except TrillianError as error:
        assert str(error).startswith("t.yaml")


def test_parser_filter_with_too_many_terms_is_rejected(trillian):
    terms = " or ".join(["item.n == 0"] * 210)
    with pytest.raises(TrillianError, match="correct the expression"):
        trillian.triggers.apply(f"name: a\nevery: 5m\ntask: x\nsources: [http: https://example.org]\nfilter: {terms}")
