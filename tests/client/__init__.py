"""An ODW client in Python, and harnesses that run the real relay and command line. It shares no code with them."""

from .cli import Home, Profile, Run
from .encoding import Json, canonical, new_conv, now, sha256, tid, verify
from .keys import Key, seal, unseal
from .line import TERMS, Line, confirmation, deal, firm
from .proxy import Proxy, kind
from .relay import Relay, odw_binary

__all__ = [
    "TERMS",
    "Home",
    "Json",
    "Key",
    "Line",
    "Profile",
    "Proxy",
    "Relay",
    "Run",
    "canonical",
    "confirmation",
    "deal",
    "firm",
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
