"""The wire's encodings, hashes and signature checks."""

import hashlib
import json
import os
import time
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

Json = dict[str, Any]

UNRECEIPTED = {"QUOTE", "CHAT", "CHECKING"}


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def now() -> int:
    return time.time_ns() // 1_000_000


def new_conv() -> str:
    return os.urandom(8).hex()


def tid(conv: str, done_seq: int, transcript_hash: str) -> str:
    return sha256(f"{conv}:{done_seq}:{transcript_hash}")


def verify(pk: str, sig: str, text: str) -> None:
    """Raises unless `pk` signed `text`."""
    Ed25519PublicKey.from_public_bytes(bytes.fromhex(pk)).verify(bytes.fromhex(sig), text.encode())


def kind(message: Json) -> str:
    """A frame's verb, or any other message's `op`."""
    return str(json.loads(message["body"])["type"] if "body" in message else message["op"])


def body(frame: Json) -> Json:
    """What a frame's verb carries."""
    said: Json = json.loads(frame["body"])["body"]
    return said


def check_signatures(relay_pk: str, message: Json) -> None:
    """Checks a frame's signature, and the receipt of a frame or a sync."""
    if message["op"] == "frame":
        verify(message["pk"], message["sig"], message["body"])
        if "receipt" not in message and kind(message) in UNRECEIPTED:
            return
    if message["op"] in ("frame", "sync"):
        verify(relay_pk, message["receipt"], "odw-receipt1|{conv}|{seq}|{chain}|{rts}".format_map(message))
