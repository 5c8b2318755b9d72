"""An ODW client in Python, and harnesses that run the real relay and command line. It shares no code with them."""

from .cli import Home, Profile, Run
from .encoding import Json, body, canonical, kind, new_conv, now, sha256, tid, verify
from .keys import Key, seal, unseal
from .line import TERMS, Line, confirmation, deal, firm
from .process import ROOT, free_address, odw_binary
from .proxy import Proxy
from .relay import Relay
from .waiting import PATIENCE_S, POLL_S, eventually

__all__ = [
    "PATIENCE_S",
    "POLL_S",
    "ROOT",
    "TERMS",
    "Home",
    "Json",
    "Key",
    "Line",
    "Profile",
    "Proxy",
    "Relay",
    "Run",
    "body",
    "canonical",
    "confirmation",
    "deal",
    "eventually",
    "firm",
    "free_address",
    "kind",
    "new_conv",
    "now",
    "odw_binary",
    "seal",
    "sha256",
    "tid",
    "unseal",
    "verify",
]
