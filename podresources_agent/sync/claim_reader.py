"""Gets ResourceClaims by name. No field selects a node's claims, so a watch would bring those of the whole cluster."""

from urllib.parse import quote

from podresources_agent.kube.client import ApiClient
from podresources_agent.kube.errors import BadReplyError
from podresources_agent.model.resource_claims import Allocated
from podresources_agent.sources.apiserver.claims import parse_claim
from podresources_agent.sources.apiserver.slices import DRA_APIS


class ClaimReader:
    def __init__(self, client: ApiClient) -> None:
        self._client = client
        self._apis = list(DRA_APIS)

    async def read(self, claim: str, uids: frozenset[str]) -> tuple[Allocated, ...] | None:
        """Takes a claim's namespace/name and its pods' UIDs. Raises ApiError, or ValueError for a malformed claim."""
        namespace, _, name = (quote(part, safe="", errors="replace") for part in claim.partition("/"))
        if {namespace, name} & {"", ".", ".."}:  # These would turn the path into that of a list.
            return None
        # A 404 means no such claim or no such API version, so a claim is missing only if every version says so.
        apis = {f"{api}/namespaces/{namespace}/resourceclaims/{name}": api for api in self._apis}
        if not (found := await self._client.first_found(apis)):
            return None
        path, reply = found
        if reply.get("kind") != "ResourceClaim":
            raise BadReplyError("the server's reply is not a ResourceClaim")
        self._apis.sort(key=lambda api: api != apis[path])  # The next request begins with the version that is served.
        return parse_claim(reply, uids)
