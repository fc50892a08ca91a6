"""Writes and reads an informer's saved state. Every later release must read version 1.

The state is one JSON object, such as tests/client/saved-v1.json. Messages are in protobuf's binary form, in base64.

    format, version   "podresources-agent/informer" and 1
    crc32             The CRC-32 of `state` as ASCII JSON, with sorted keys and no spaces
    state.request     A WatchRequest with the filters and the version to resume from. Version 0 means listing again.
    state.pods        Each Pod, as of the last event that was yielded
    state.queue       The events up to that version that are not yielded yet, each with whether it tells anything new
    state.kept        The namespace and name of each pod that a stale list lacked
    state.latest      A WatchEvent with the latest `time`, `stale` and `metadata_problem`. Its `earliest_time` is when
                      the pods were last known to be right.
    state.refiltered  True if the filters have changed, and no complete list has arrived since
"""

import json
import zlib
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError, Message

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.errors import SavedStateError

_FORMAT = "podresources-agent/informer"
_VERSION = 1


@dataclass(frozen=True)
class SavedState:
    """The fields are those of Tracker. `request` has its filters and its version."""

    request: pb.WatchRequest
    pods: list[pb.Pod]
    queue: list[tuple[pb.WatchEvent, bool]]
    kept: list[tuple[str, str]]
    latest: pb.WatchEvent
    is_refiltered: bool


def encode(saved: SavedState) -> str:
    state = {
        "request": _text(saved.request),
        "pods": list(map(_text, saved.pods)),
        "queue": [(_text(event), is_news) for event, is_news in saved.queue],
        "kept": saved.kept,
        "latest": _text(saved.latest),
        "refiltered": saved.is_refiltered,
    }
    return json.dumps({"format": _FORMAT, "version": _VERSION, "crc32": _checksum(state), "state": state})


def decode(text: str | bytes) -> SavedState:
    try:
        return _decode_state(_unwrap(json.loads(text)))
    except KeyError as error:
        raise SavedStateError(f"the informer's saved state is damaged: it lacks {error}") from None
    except (ValueError, TypeError, RecursionError, DecodeError) as error:
        cause = error if text else "it is empty"
        raise SavedStateError(f"the informer's saved state is damaged: {cause}") from None


def _unwrap(document: Any) -> Any:
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise SavedStateError(f'this is not an informer\'s saved state, which has "format": "{_FORMAT}"')
    version = document["version"]
    if isinstance(version, int) and version > _VERSION:
        raise SavedStateError(
            f"the informer's saved state has format version {version}, and this client reads up to {_VERSION}: "
            "a later release of podresources-agent wrote it"
        )
    if version != _VERSION:
        raise ValueError(f"there is no format version {version!r}")
    if document["crc32"] != _checksum(document["state"]):
        raise ValueError("its checksum does not match")
    return document["state"]


def _decode_state(state: Any) -> SavedState:
    return SavedState(
        request=pb.WatchRequest.FromString(b64decode(state["request"])),
        pods=[pb.Pod.FromString(b64decode(pod)) for pod in state["pods"]],
        queue=[(pb.WatchEvent.FromString(b64decode(event)), is_news) for event, is_news in state["queue"]],
        kept=[(namespace, name) for namespace, name in state["kept"]],
        latest=pb.WatchEvent.FromString(b64decode(state["latest"])),
        is_refiltered=state["refiltered"],
    )


def _text(message: Message) -> str:
    """Unlike protobuf's JSON, its binary form keeps the fields of a daemon that is newer than this client."""
    return b64encode(message.SerializeToString(deterministic=True)).decode()


def _checksum(state: object) -> int:
    """It covers the values and not their layout, so the document may be reformatted or embedded in another."""
    return zlib.crc32(json.dumps(state, sort_keys=True, separators=(",", ":")).encode())
