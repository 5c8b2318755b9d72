#!/usr/bin/env python3
"""A market maker on the handset's socket. It answers every call, and keeps a firm two-way price on each line.

    odw line start    # prints the socket's path
    python3 market_maker.py SOCKET 3345 0.5

The handset signs, confirms and checks every limit. It also pulls these quotes when this program ends.
"""

import argparse
import json
import socket
import time
from decimal import Decimal
from typing import Any

Json = dict[str, Any]

FIRM_S = 5
REQUOTE_S = 3
MAX_QTY = Decimal(10)


class HandsetError(Exception):
    """The request failed. A refusal by a limit is an ordinary reply instead."""


class Handset:
    def __init__(self, path: str) -> None:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(path)
        self._stream = connection.makefile("rw", encoding="utf-8")

    def ask(self, method: str, **params: object) -> Json:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        print(json.dumps(request, default=str), file=self._stream, flush=True)
        response = json.loads(self._stream.readline() or "null")
        if response is None:
            raise SystemExit("The handset has stopped.")
        if "error" in response:
            raise HandsetError(response["error"]["message"])
        reply: Json = response["result"]
        return reply


def serve(handset: Handset, line: Json, instrument: str, bid: Decimal, offer: Decimal) -> Json:
    """Takes the next step on a line."""
    if line["state"] != "RINGING":
        qty = min(Decimal(line["qty"] or 1), MAX_QTY)
        return handset.ask("quote", line=line["conv"], bid=bid, offer=offer, qty=qty, ttl_s=FIRM_S)
    # A callee starts from the caller's terms, and this price is only for the plain instrument.
    is_priced = line["instrument"] == instrument and "product" not in line.get("untrusted_text", {})
    return handset.ask("pickup" if is_priced else "decline", line=line["conv"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Make a two-way price to every caller.")
    parser.add_argument("socket")
    parser.add_argument("mid", type=Decimal)
    parser.add_argument("half_spread", type=Decimal)
    parser.add_argument("--instrument", default="XAU-USD")
    args = parser.parse_args()
    handset = Handset(args.socket)
    due: dict[str, float] = {}
    cursor = handset.ask("status")["cursor"]
    while True:
        lines = [line for line in handset.ask("status")["status"]["lines"] if line["incoming"] and "agent" not in line]
        due = {line["conv"]: due.get(line["conv"], 0) for line in lines}
        for line in lines:
            if line["state"] == "AGREED" or time.monotonic() < due[line["conv"]]:
                continue
            try:
                reply = serve(handset, line, args.instrument, args.mid - args.half_spread, args.mid + args.half_spread)
            except HandsetError as error:
                reply = {"outcome": "error", "message": str(error)}
            if reply["outcome"] != "ok":
                print(reply["message"], flush=True)
            if reply["outcome"] != "ok" or line["state"] != "RINGING":
                due[line["conv"]] = time.monotonic() + REQUOTE_S
        page = handset.ask("tail", since=cursor, wait_s=1)
        cursor = page["cursor"]
        for event in page["events"]:
            if event["kind"] == "deal":
                print(event["message"], flush=True)


if __name__ == "__main__":
    main()
