"""A long blotter, made by copying a deal in a stopped handset's ledger."""

from __future__ import annotations

import contextlib
import sqlite3

from .cli import Profile

COPY = """
WITH RECURSIVE number(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM number WHERE n < :count),
copy AS (
    SELECT printf('%032x:4', n) AS deal_id, printf('%064x', n) AS tid, :start + n / :together * :step AS at, deal
    FROM number, (SELECT deal FROM deal ORDER BY id LIMIT 1)
)
INSERT INTO deal (deal_id, tid, at, booked_at, pending, settling, deal)
SELECT deal_id, tid, at, at, 0, 0, json_set(deal, '$.deal_id', deal_id, '$.tid', tid, '$.at', at, '$.booked_at', at)
FROM copy
"""


async def clone_deals(profile: Profile, count: int, start_ms: int, step_ms: int, together: int = 1) -> None:
    """Copy `n`, from 1, has the `tid` n and the time `start_ms + n // together * step_ms`. It has no frames."""
    await profile.kill()
    with contextlib.closing(sqlite3.connect(profile.folder / "ledger.db")) as ledger, ledger:
        ledger.execute(COPY, {"count": count, "start": start_ms, "step": step_ms, "together": together})
