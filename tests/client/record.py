"""Reads a relay's record behind its back, on whichever database it is."""

from __future__ import annotations

import contextlib
import sqlite3
from typing import Any

from .postgres import query
from .relay import Relay
from .waiting import PATIENCE_S


def recorded(relay: Relay, sql: str) -> list[tuple[Any, ...]]:
    named = dict(zip(relay.stores[::2], relay.stores[1::2], strict=True))
    if url := named.get("--record") or named.get("--journal"):
        return query(url, sql, "odw_record")
    with contextlib.closing(
        sqlite3.connect(f"file:{relay.data}/record.db?mode=ro", uri=True, timeout=PATIENCE_S)
    ) as record:
        return record.execute(sql).fetchall()
