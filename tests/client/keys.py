"""A dealing key, the documents that it signs, and the cipher of sealed lines."""

from __future__ import annotations

import base64
import json
import os
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from .encoding import Json, canonical, now


class Key:
    def __init__(self, seed: bytes | None = None) -> None:
        self.seed = seed or os.urandom(32)
        self._key = Ed25519PrivateKey.from_private_bytes(self.seed)
        self.pk = self._key.public_key().public_bytes_raw().hex()
        secret = HKDF(SHA256(), 32, None, b"cdp-seal-x25519-v1").derive(self.seed)
        self._x25519 = X25519PrivateKey.from_private_bytes(secret)
        self.x25519_pk = self._x25519.public_key().public_bytes_raw().hex()
        self._last_ts = 0

    @classmethod
    def read(cls, path: Path) -> Key:
        """The key in one of the product's key files, if it is not encrypted."""
        return cls(bytes.fromhex(json.loads(path.read_text())["seed"]))

    def sign(self, text: str) -> str:
        return self._key.sign(text.encode()).hex()

    def wrap(self, text: str) -> Json:
        """The frame that carries `text` as its signed string."""
        return {"pk": self.pk, "sig": self.sign(text), "body": text}

    def signed(self, document: Json) -> Json:
        return document | {"sig": self.sign(canonical(document))}

    def document(self, v: str, **fields: Any) -> Json:
        """A registry document, naming this key as its signer and dated after the last one."""
        self._last_ts = max(now(), self._last_ts + 1)
        signer = "agent_pk" if v == "agent1" else "operator_pk"
        return self.signed({"v": v, signer: self.pk, "ts": self._last_ts} | fields)

    def mandate(self, agent: Key, **fields: Any) -> Json:
        limits = {"instruments": ["XAU-USD"], "max_notional_usd": 100000, "valid_until": now() + 3_600_000}
        names = {"v": "mandate1", "operator_pk": self.pk, "agent_pk": agent.pk, "nonce": os.urandom(8).hex()}
        return self.signed(names | limits | fields)

    def conversation_key(self, their_x25519_pk: str, conv: str) -> bytes:
        shared = self._x25519.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(their_x25519_pk)))
        return HKDF(SHA256(), 32, conv.encode(), b"cdp-seal-1").derive(shared)


def seal(key: bytes, conv: str, verb: str, sender: str, body: Json) -> Json:
    nonce = os.urandom(12)
    ct = ChaCha20Poly1305(key).encrypt(nonce, canonical(body).encode(), f"{conv}|{verb}|{sender}".encode())
    return {"sealed": 1, "n": nonce.hex(), "ct": base64.b64encode(ct).decode()}


def unseal(key: bytes, frame: Json) -> Json:
    """The plaintext body of a sealed frame."""
    envelope = json.loads(frame["body"])
    nonce, ct = bytes.fromhex(envelope["body"]["n"]), base64.b64decode(envelope["body"]["ct"])
    aad = "{conv}|{type}|{from}".format_map(envelope)
    body: Json = json.loads(ChaCha20Poly1305(key).decrypt(nonce, ct, aad.encode()))
    return body


def axe(key: Key, instrument: str = "XAU-USD", **fields: Any) -> Json:
    shown = {"side": "BUY", "qty_band": "1-10", "valid_until": now() + 600_000, "nonce": os.urandom(8).hex()}
    return key.document("axe1", instrument=instrument, **shown | fields)
