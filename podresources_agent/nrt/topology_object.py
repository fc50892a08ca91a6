"""Reads and writes this node's NodeResourceTopology, and remembers what the API server last stored."""

from http import HTTPStatus
from urllib.parse import quote

from podresources_agent.kube.client import ApiClient
from podresources_agent.kube.errors import ApiError, BadReplyError
from podresources_agent.model.causes import CauseType
from podresources_agent.model.json_fields import find
from podresources_agent.nrt.resource_topology import API_VERSION, Json

_COLLECTION = f"/apis/{API_VERSION}/noderesourcetopologies"
_NO_CRD = "the CRD noderesourcetopologies.topology.node.k8s.io is not installed, or does not serve v1alpha2"


class OutdatedError(ApiError):
    """Someone else has made, changed or deleted the object since we read it."""


class TopologyObject:
    """Every failure is an ApiError."""

    def __init__(self, node_name: str, client: ApiClient) -> None:
        self._node_name = node_name
        self._name_in_path = quote(node_name, safe="")
        self._client = client
        self._owner: Json | None = None
        self._stored: Json | None = None

    async def read(self) -> None:
        self._stored = await self._get(f"{_COLLECTION}/{self._name_in_path}")
        # A Node that registers again has a new UID, and the object is garbage-collected with the old Node.
        if self._owner not in _owners(self._stored):
            self._owner = await self._read_owner()

    def matches(self, wanted: Json) -> bool:
        return self._merged(wanted) == self._stored

    async def write(self, wanted: Json) -> None:
        is_new = self._stored is None
        method, path = ("POST", _COLLECTION) if is_new else ("PUT", f"{_COLLECTION}/{self._name_in_path}")
        try:
            self._stored = await self._client.request(method, path, body=self._merged(wanted))
        except ApiError as error:
            if is_new and error.status == HTTPStatus.NOT_FOUND:
                raise ApiError(_NO_CRD, CauseType.CRD_MISSING) from None
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise OutdatedError(
                    "another program keeps changing the NodeResourceTopology: check that no other exporter runs on "
                    "this node"
                ) from None
            raise
        if not self.matches(wanted):
            raise BadReplyError(
                "the API server alters the NodeResourceTopology that the agent writes: check the CRD and admission "
                "webhooks"
            )

    def _merged(self, wanted: Json) -> Json:
        """Replaces the content, but keeps the labels, annotations and owners that others have added."""
        owners = _owners(self._stored)
        if self._owner not in owners:
            owners = [*(owner for owner in owners if owner.get("kind") != "Node"), self._owner or {}]
        metadata = find(self._stored, dict, "metadata") | {"name": self._node_name, "ownerReferences": owners}
        return {**wanted, "metadata": metadata}

    async def _read_owner(self) -> Json:
        node = await self._get(f"/api/v1/nodes/{self._name_in_path}")
        if node is None:
            raise ApiError(
                f"there is no Node named {self._node_name}: check the setting node-name", CauseType.NODE_MISSING
            )
        if not (uid := find(node, str, "metadata", "uid")):
            raise BadReplyError("the server's reply is not a Node")
        return {"apiVersion": "v1", "kind": "Node", "name": self._node_name, "uid": uid}

    async def _get(self, path: str) -> Json | None:
        found = await self._client.first_found([path])
        return found[1] if found else None


def _owners(document: Json | None) -> list[Json]:
    return [owner for owner in find(document, list, "metadata", "ownerReferences") if isinstance(owner, dict)]
