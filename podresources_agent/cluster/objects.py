"""Reads Kubernetes objects. Where it is enough, a list is the table that `kubectl get` prints, which is far smaller."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus

from podresources_agent.cluster.apiserver import ApiServer, RequestError
from podresources_agent.errors import ClusterCause, ClusterError, InvalidArgumentError, NotFoundError
from podresources_agent.kube.client import Document, Query
from podresources_agent.kube.errors import BadReplyError

PAGE_SIZE = 500
_TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"
_BIND_ROLE = "Ask an administrator to add you to forwarding.role.subjects in the agent's chart"


@dataclass(frozen=True, slots=True)
class Row:
    # These four are the columns of the same names, where the table has them.
    name: str
    status: str
    node: str
    # This reads "0", or for example "2 (5m ago)".
    restarts: str
    labels: dict[str, str]
    annotations: dict[str, str]
    created: datetime | None


def checked_name(name: str, kind: str) -> str:
    """A name goes into a path or a selector, where other characters would change the request."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,252}", name):
        raise InvalidArgumentError(f"{name!r} is not a valid name for a {kind}")
    return name


def forbidden(verbs: str, resource: str, namespace: str, *, is_in_role: bool = True) -> ClusterError:
    scope = f"in the namespace {namespace}" if namespace else "across the cluster"
    fix = _BIND_ROLE if is_in_role else "Ask an administrator for it"
    return ClusterError(ClusterCause.FORBIDDEN, f"the permission to {verbs} {resource} {scope} is missing", fix)


class Objects:
    def __init__(self, api: ApiServer, timeout: float) -> None:
        self._api = api
        self._timeout = timeout

    def pod(self, namespace: str, name: str) -> Document:
        path = f"{resource_path('pods', checked_name(namespace, 'namespace'))}/{checked_name(name, 'pod')}"
        try:
            with self._asking(forbidden("get", "pods", namespace, is_in_role=False)):
                return self._get(path, {}, "application/json")
        except RequestError as failure:
            if failure.error.status == HTTPStatus.NOT_FOUND:
                raise NotFoundError(f"no pod {namespace}/{name} in the cluster") from None
            raise

    def items(self, resource: str, namespace: str, query: Query) -> list[Document]:
        """Returns whole objects."""
        with self._asking(forbidden("list", resource, namespace, is_in_role=resource != "pods")):
            pages = self._pages(resource, namespace, query, "application/json")
            return [item for page in pages for item in page["items"] or ()]

    def rows(self, resource: str, namespace: str, query: Query) -> Iterator[Row]:
        """Like kubectl, this gets each row's metadata even if it is not needed, because proxies filter rows by it."""
        with self._asking(forbidden("list", resource, namespace)):
            for page in self._pages(resource, namespace, query, _TABLE):
                columns = [column["name"] for column in page["columnDefinitions"] or ()]
                for row in page["rows"] or ():
                    found = (row.get("object") or {}).get("metadata", {})
                    cells = dict(zip(columns, map(str, row["cells"]), strict=False))
                    marks = found.get("labels") or {}, found.get("annotations") or {}
                    status, node, restarts = (cells.get(name, "") for name in ("Status", "Node", "Restarts"))
                    yield Row(cells["Name"], status, node, restarts, *marks, _time(found.get("creationTimestamp")))

    def _pages(self, resource: str, namespace: str, query: Query, accept: str) -> Iterator[Document]:
        query = {"limit": PAGE_SIZE, **query}
        while True:
            page = self._get(resource_path(resource, namespace), query, accept)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    def _get(self, path: str, query: Query, accept: str) -> Document:
        return self._api.run(self._api.client.request("GET", path, query, accept=accept, timeout=self._timeout))

    @contextmanager
    def _asking(self, if_forbidden: ClusterError) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError, AttributeError):
            raise RequestError(BadReplyError(f"{self._api.client.server} does not answer as an API server")) from None
        except RequestError as failure:
            if failure.error.status == HTTPStatus.FORBIDDEN:
                raise if_forbidden from None
            raise


def _time(text: str | None) -> datetime | None:
    try:
        return datetime.fromisoformat(text or "")
    except ValueError:
        return None


def resource_path(resource: str, namespace: str) -> str:
    """A resource outside the core group comes with its group and version, as in apps/v1/deployments."""
    group, _, name = resource.rpartition("/")
    scope = f"namespaces/{checked_name(namespace, 'namespace')}/" if namespace else ""
    return f"apis/{group}/{scope}{name}" if group else f"api/v1/{scope}{name}"
