"""Sends queries to the HTTP API of Prometheus, and turns every failure into an error that gives the fix."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from podresources_agent.client import UnavailableError
from podresources_agent.kube.address import environment_proxy
from podresources_agent.kube.errors import ApiError, summary
from podresources_agent.kube.failures import explain

TOKEN_VARIABLE = "PODRESOURCES_PROMETHEUS_TOKEN"
# By default, Prometheus itself gives up on a query after two minutes, and says why.
_TIMEOUT = aiohttp.ClientTimeout(total=130, sock_connect=10)
_CHECK_URL = "Give the address of Prometheus' web page, such as http://localhost:9090, without /graph or /api/v1"
_LOG_IN = f"Put USER:PASSWORD@ in the URL, or a bearer token in ${TOKEN_VARIABLE}"


class Samples(NamedTuple):
    labels: dict[str, str]
    # Each is a time and a value.
    points: list[tuple[float, float]]


def parse_url(text: str) -> URL:
    with suppress(ValueError):
        if (url := URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise ValueError("expected a URL such as http://localhost:9090")


def public_name(url: URL) -> str:
    """The URL without what may be secret."""
    return str(url.with_user(None).with_query(None).with_fragment(None))


@asynccontextmanager
async def connect(url: URL) -> AsyncIterator["PrometheusApi"]:
    token = "" if url.user or url.password else os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise UnavailableError(f"${TOKEN_VARIABLE} is not a token: it must be one line of ASCII")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        proxy = environment_proxy(url)
    except ApiError as error:
        raise UnavailableError(str(error)) from None
    async with aiohttp.ClientSession(headers=headers, timeout=_TIMEOUT, proxy=proxy) as session:
        yield PrometheusApi(url, session)


class PrometheusApi:
    def __init__(self, url: URL, session: aiohttp.ClientSession) -> None:
        self._url, self._session, self.name = url, session, public_name(url)
        # Prometheus sends a warning when it answers without some of its data, as when a remote store is down.
        self.warnings: set[str] = set()

    async def now(self) -> float:
        data = await self._call("POST", "query", {"query": "time()"})
        with suppress(LookupError, TypeError, ValueError):
            return float(data["result"][1])
        raise self._not_prometheus()

    async def label_values(self, label: str, selector: str, **period: float) -> list[str]:
        """This reads only the index, so it is quick, and may include series from a little outside the period."""
        data = await self._call("GET", f"label/{label}/values", {"match[]": selector, **period})
        return list(map(str, data or ()))

    async def raw(self, selector: str, since: float, until: float) -> list[Samples]:
        return await self.at(f"{selector}[{round(until - since)}s]", until)

    async def at(self, query: str, time: float) -> list[Samples]:
        return await self._samples("query", {"query": query, "time": time})

    async def steps(self, query: str, first: float, last: float, step: int) -> list[Samples]:
        return await self._samples("query_range", {"query": query, "start": first, "end": last, "step": step})

    async def _samples(self, path: str, parameters: dict[str, str | float]) -> list[Samples]:
        data = await self._call("POST", path, parameters)
        with suppress(LookupError, TypeError, ValueError):
            return [
                Samples(dict(each["metric"]), [(float(time), float(value)) for time, value in points])
                for each in data["result"] or ()
                for points in [each["values"] if "values" in each else [each["value"]]]
            ]
        raise self._not_prometheus()

    async def _call(self, method: str, path: str, parameters: dict[str, str | float]) -> Any:
        url = (self._url / "api/v1" / path).with_query(self._url.query)
        fields = {name: str(value) for name, value in parameters.items()}
        # A list of nodes can be too long for a URL, so queries go in the body.
        query, form = (fields, None) if method == "GET" else (None, fields)
        try:
            async with self._session.request(method, url, params=query, data=form, allow_redirects=False) as response:
                body = await response.read()
        except TimeoutError:
            raise UnavailableError(f"no answer from Prometheus at {self.name} in time") from None
        except aiohttp.ClientError as error:
            raise UnavailableError(f"cannot reach Prometheus at {self.name}: {explain(error)}") from None
        reply: dict[str, Any] = {}
        with suppress(ValueError, TypeError, RecursionError):
            reply = dict(json.loads(body))
        if response.status != HTTPStatus.OK:
            refusal = f"Prometheus at {self.name} answered {response.status}"
            if reply.get("errorType"):
                raise UnavailableError(f"{refusal}: {summary(str(reply.get('error')))}")
            fix = _LOG_IN if response.status in (401, 403) else "Try again" if response.status >= 429 else _CHECK_URL
            raise UnavailableError(f"{refusal} {response.reason}. Fix: {fix}")
        if reply.get("status") != "success":
            raise self._not_prometheus()
        self.warnings.update(summary(str(each)) for each in reply.get("warnings") or ())
        return reply.get("data")

    def _not_prometheus(self) -> UnavailableError:
        return UnavailableError(f"{self.name} does not answer as Prometheus does. Fix: {_CHECK_URL}")
