"""Sending a request with the user's settings, and following redirects without handing credentials to another site."""

from __future__ import annotations

import base64
import netrc
import os
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
import fsspec
from fsspec.asyn import sync
from yarl import URL

from pzkm._core.errors import PzkmError

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10
# The settings that may hold a secret. Any header may, such as GitLab's PRIVATE-TOKEN.
_PRIVATE = ("headers", "auth", "cookies", "params")


def _basic(user: str, password: str) -> dict[str, str]:
    return {"authorization": f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"}


def _from_netrc(host: str) -> dict[str, str]:
    try:
        entry = netrc.netrc(os.environ.get("NETRC")).authenticators(host)
    except (OSError, ValueError, netrc.NetrcParseError):
        return {}
    return _basic(entry[0], entry[2]) if entry else {}


class Client:
    """The session of fsspec's HTTP file system, for one URL.

    aiohttp's own redirects keep every header but Authorization and Cookie, and it refuses an Authorization header
    beside a .netrc entry. So redirects, .netrc and proxies are handled here.
    """

    def __init__(self, url: URL) -> None:
        settings = fsspec.config.conf.get("http", {}) | fsspec.config.conf.get("https", {})
        session = dict(settings.pop("client_kwargs", {}))
        self._trusts_environment = session.pop("trust_env", True)
        self._has_proxy = "proxy" in session | settings
        given = [{key: each.pop(key) for key in _PRIVATE if key in each} for each in (session, settings)]
        self._headers = {key.lower(): value for each in given for key, value in each.pop("headers", {}).items()}
        if url.user is not None or url.password is not None:
            self._headers |= _basic(url.user or "", url.password or "")
        self._private, self._url = given[0] | given[1], url.with_user(None)
        self._store = fsspec.filesystem("http", **settings, client_kwargs=session)
        self.loop = self._store.loop

    def _is_own(self, url: URL) -> bool:
        """Whether it has the origin of the user's URL, or is that site's move from http to https."""
        own, other = ((each.scheme, each.port) for each in (self._url, url))
        return url.host == self._url.host and (own == other or (own, other) == (("http", 80), ("https", 443)))

    def _options(self, url: URL, headers: dict[str, str]) -> dict[str, Any]:
        options = {key: value for key, value in self._store.kwargs.items() if key not in _PRIVATE}  # fsspec adds them
        if self._is_own(url):
            options |= {key: value for key, value in self._private.items() if key != "params" or url is self._url}
            headers = self._headers | headers
        if self._trusts_environment and url.host:
            if "auth" not in options and url.user is None:
                headers = _from_netrc(url.host) | headers
            if not self._has_proxy and (proxy := getproxies().get(url.scheme)) and not proxy_bypass(url.host):
                options["proxy"] = proxy
        return options | {"headers": headers, "allow_redirects": False}

    def get(self, headers: dict[str, str], timeout: aiohttp.ClientTimeout) -> aiohttp.ClientResponse:
        """Return the final answer, whose body is still to be read. Header names are in lower case."""

        async def send(url: URL, options: dict[str, Any]) -> Any:
            return await (await self._store.set_session()).get(url, **options)

        url = self._url
        for _ in range(_MOST_REDIRECTS):
            answer: aiohttp.ClientResponse
            answer = sync(self.loop, send, url, self._options(url, headers) | {"timeout": timeout})
            if answer.status not in _REDIRECTS or "Location" not in answer.headers:
                return answer
            self.loop.call_soon_threadsafe(answer.release)
            try:
                url = url.join(URL(answer.headers["Location"], encoded=True))  # quoting anew would break a signature
            except ValueError:
                raise PzkmError("the server redirects to something that is no URL") from None
        raise PzkmError("the server redirects without end")
