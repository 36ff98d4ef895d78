"""Outgoing requests behind an HTTP proxy. The proxy is a mock on loopback that forwards nothing."""

import asyncio
import base64
import os

import pytest
from yarl import URL

from helpers.common import collect_tool_results
from helpers.external_tools import call_unlisted_tool, write_mcp_config, write_tool_policy
from helpers.fake_services import Service, Telegram
from helpers.trigger_fixtures import Site
from trillian_actors.exceptions import ConfigurationError, Denied, UnavailableError
from trillian_actors.features.notifications import apprise_sender, telegram_api
from trillian_actors.network import http, proxies

PROXY_SETTINGS = {"https": "proxy.test:3128", "no": ".direct.test, 10.0.0.0/8,port.test:8443"}
DNS_RECORDS = {
    "public.test": ["93.184.216.34"],
    "mixed.test": ["93.184.216.34", "10.0.0.1"],
    "alias.test": ["127.0.1.1"],
    "192.168.0.1": ["192.168.0.1"],
}


class Proxy(Service):
    def __init__(self):
        super().__init__()
        self.requests = []
        self._server.RequestHandlerClass.do_CONNECT = self._server.RequestHandlerClass.do_GET

    def handle_request(self, method, path, query, headers, body):
        self.requests.append((method, headers["Host"], headers["Proxy-Authorization"]))
        return (200, [{"id": "proxied"}], {}) if method != "CONNECT" else (407, "", {})


@pytest.fixture(autouse=True)
def clear_proxy_variables(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def proxy(monkeypatch):
    with Proxy() as server:
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://user:proxy-password@{server.address}")
        yield server


@pytest.fixture
def select_proxy(monkeypatch):
    monkeypatch.setattr(proxies, "_resolve_host", lambda host: DNS_RECORDS.get(host, []))
    return lambda host: proxies.select_proxy(URL(f"https://{host}/"), ["wiki.corp"], PROXY_SETTINGS)


def test_select_proxy_routes_by_destination(select_proxy):
    for host in ("public.test", "unresolved.test", "wiki.corp", "indirect.test", "port.test"):
        assert select_proxy(host) == URL("http://proxy.test:3128")
    for host in ("localhost", "127.0.0.2", "[::1]", "alias.test", "a.direct.test", "10.1.2.3", "port.test:8443"):
        assert select_proxy(host) is None


@pytest.mark.parametrize("host", ["192.168.0.1", "mixed.test", "intranet", "db.internal", "other.corp."])
def test_select_proxy_refuses_private_destination(select_proxy, host):
    with pytest.raises(Denied, match="private_hosts"):
        select_proxy(host)


def test_socks_proxy_is_reported():
    with pytest.raises(ConfigurationError, match="ALL_PROXY"):
        proxies.find_proxy(URL("https://public.test/"), {"all": "socks5://proxy.test"})


def test_trigger_and_tools_use_proxy(simulation, trillian, proxy):
    simulation.settings.private_hosts = ["service.test"]
    [poll_result] = trillian.triggers.test("name: t\nevery: 5m\ntask: x\nsources:\n- http: http://service.test/")[1]
    assert [item.key for item in poll_result.new_items] == ["proxied"]
    write_mcp_config(simulation.client, remote={"url": "https://service.test/mcp"})
    write_tool_policy(simulation.client, tools={"web_fetch": "allow", "remote__*": "allow"})
    page, error = collect_tool_results(
        simulation,
        trillian,
        call_unlisted_tool("web_fetch", url="http://service.test/"),
        call_unlisted_tool("remote__tool"),
    )
    assert "proxied" in page
    assert "407" in error
    assert "proxy-password" not in error
    credentials = "Basic " + base64.b64encode(b"user:proxy-password").decode()
    assert set(proxy.requests) == {("GET", "service.test", credentials), ("CONNECT", "service.test:443", credentials)}


def test_refused_tunnel_names_proxy(proxy):
    with pytest.raises(UnavailableError, match=r"^The proxy answered 407 to the request for service\.test\.$"):
        asyncio.run(http.send_request("https://service.test/", ["service.test"]))


def test_loopback_bypasses_proxy_and_stays_guarded(proxy):
    with Site() as site, Telegram() as telegram:
        assert asyncio.run(http.send_request(site.put("/", b"direct"), ["127.0.0.1"])).body == b"direct"
        assert asyncio.run(telegram_api.fetch_bot_identity(telegram.url, telegram.create_bot().token))[0] == 1000
        for url in (site.url, proxy.url):
            with pytest.raises(Denied):
                asyncio.run(http.send_request(url, []))
    with pytest.raises(UnavailableError, match="private_hosts"):
        apprise_sender.send_notification(f"json://{proxy.address}/", "Title", "Text", [])
    assert not proxy.requests


def test_channels_use_proxy(proxy):
    apprise_sender.send_notification("json://service.test/", "Title", "Text", ["service.test"])
    with pytest.raises(UnavailableError, match="407"):
        asyncio.run(telegram_api.fetch_bot_identity("https://telegram.test", "1:" + "a" * 30))
    assert [request[:2] for request in proxy.requests] == [("POST", "service.test"), ("CONNECT", "telegram.test:443")]
