"""A secret in a URL reaches no item, step, cursor or error, however the URL is re-encoded."""

import json
from urllib.parse import quote

import pytest
from yarl import URL

from helpers.common import collect_tool_results, dump_database
from helpers.external_tools import call_unlisted_tool, write_tool_policy
from helpers.trigger_fixtures import list_received_items
from trillian_actors.records.secrets import redact_secret_values

SECRETS = ["MARKER+ab/cd==", "MARKER%2Fab%2Bcd%3D", "MARKER&a|b", "MARKER=a^b ü", "MARKER#abc"]


def get_request_path(path):
    return URL(path.replace("#", "%23")).raw_path_qs


@pytest.mark.parametrize("secret", SECRETS)
def test_redaction_covers_reencoded_secret(secret):
    request_path = get_request_path(f"/?key={secret}")
    for text in (
        request_path,
        quote(request_path),
        request_path.replace("&", "&amp;"),
        json.dumps(request_path).replace("/", "\\/"),
    ):
        assert "MARKER" not in redact_secret_values(text, {"KEY": secret})


def test_redaction_covers_query_value_of_secret_url():
    assert (
        redact_secret_values("/2?k=0123456789/abcdef", {"FEED": "https://site.test/1?k=0123456789%2Fabcdef"})
        == "/2?k=[secret:FEED]"
    )


@pytest.mark.parametrize("secret", SECRETS[1:3] + SECRETS[4:])
def test_sources_carry_unexpanded_url(simulation, trillian, site, secret):
    def publish_version(version):
        entry = f"<item><title>{version}</title><link>post</link></item>"
        site.put(get_request_path(f"/{secret}/feed"), f'<rss version="2.0"><channel>{entry}</channel></rss>'.encode())
        site.put(get_request_path(f"/{secret}/moved"), b"", 302, Location="page")
        site.put(get_request_path(f"/{secret}/page"), f'<a href="next">{version}</a>'.encode())
        site.put(get_request_path(f"/{secret}/list"), [], Link='<list2>; rel="next"')
        site.put(get_request_path(f"/{secret}/list2"), [{"id": version}])
        simulation.poll(300)

    simulation.client.secrets.set("default", "KEY", secret)
    base_url = site.url + "/${secret:KEY}"
    sources = [{"feed": f"{base_url}/feed"}, {"page": f"{base_url}/moved"}, {"http": f"{base_url}/list"}]
    trillian.triggers.apply(
        json.dumps({"name": "watch", "every": "5m", "task": "Look.", "sources": sources, "digest": True})
    )
    for version in (1, 1, 2):
        publish_version(version)
    entry, change, row = list_received_items(simulation)
    assert entry["link"] == f"{base_url}/post"
    assert row == {"id": 2}
    assert change["url"] == f"{base_url}/moved"
    assert change["links"][0]["url"] == f"{base_url}/next"
    assert "MARKER" not in dump_database(simulation)


def test_web_fetch_keeps_pinned_secret_out_of_links(simulation, trillian, site):
    simulation.client.secrets.set("default", "KEY", SECRETS[1])
    site.put(get_request_path(f"/{SECRETS[1]}/page"), b'<a href="next">Next</a>', Content_Type="text/html")
    write_tool_policy(
        simulation.client, tools={"web_fetch": {"action": "allow", "pin": {"url": site.url + "/${secret:KEY}/page"}}}
    )
    assert collect_tool_results(simulation, trillian, call_unlisted_tool("web_fetch")) == [
        f"[Next]({site.url}/[secret:KEY]/next)"
    ]
    assert "MARKER" not in dump_database(simulation)
