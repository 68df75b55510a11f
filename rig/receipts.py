"""Getting receipts, and verifying them as their holder would."""

import io
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rig.node import WAYBILL
from rig.sender import Json, Sender
from rig.waiting import TIMEOUT
from waybill_engine.proof import verify_file


def receipt_of(sender: Sender, id: str) -> Json:
    receipt: Json = sender.request("GET", f"/v1/messages/{id}/receipt").raise_for_status().json()
    return receipt


def key_of(sender: Sender) -> str:
    return str(sender.request("GET", "/v1/audit/checkpoints").json()["publicKey"])


def story_of(receipt: Json) -> str:
    result = verify_file.verify(io.StringIO(json.dumps(receipt)))
    assert result.intact, result.problem
    return "\n".join(result.story)


def run_verify(file: Path, *options: str | Path) -> subprocess.CompletedProcess[str]:
    command = [WAYBILL, "verify", file, *options]
    return subprocess.run(command, env={}, capture_output=True, text=True, timeout=TIMEOUT)


def changes(value: Any) -> Iterator[Any]:
    """Every copy of a JSON value with one leaf changed, or one member dropped."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield {k: v for k, v in value.items() if k != key}
            yield from (value | {key: changed} for changed in changes(member))
    elif isinstance(value, list):
        for i, member in enumerate(value):
            yield value[:i] + value[i + 1 :]
            yield from ([*value[:i], changed, *value[i + 1 :]] for changed in changes(member))
    elif isinstance(value, str):
        yield value[:-1] + ("1" if value.endswith("0") else "0")
    else:
        yield not value if isinstance(value, bool) else (value or 0) + 1
