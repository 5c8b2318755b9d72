"""An ODW client in Python, and a harness that runs a real relay on loopback. It shares no code with the relay."""

from .encoding import Json, canonical, new_conv, now, sha256, tid, verify
from .keys import Key, seal, unseal
from .line import TERMS, Line, confirmation, deal, firm
from .relay import Relay, odw_binary

__all__ = [
    "TERMS",
    "Json",
    "Key",
    "Line",
    "Relay",
    "canonical",
    "confirmation",
    "deal",
    "firm",
    "new_conv",
    "now",
    "odw_binary",
    "seal",
    "sha256",
    "tid",
    "unseal",
    "verify",
]
