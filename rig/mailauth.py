"""Node's mailauth, as a judge of DKIM signatures and of who a message is from."""

import json
import shutil
import subprocess
import sys
from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

NODE_TOOLS = Path(sys.prefix) / "node"

# It reads a request on each line and answers on one. Keys come with the request, not from DNS.
_SCRIPT = """
const { dkimVerify } = require("mailauth/lib/dkim/verify");
(async () => {
  for await (const line of require("readline").createInterface({ input: process.stdin })) {
    const { message, records } = JSON.parse(line);
    const resolver = async (name) => [[records[name]]];
    const { headerFrom, results } = await dkimVerify(Buffer.from(message, "base64"), { resolver });
    const passed = results.filter((each) => each.status.result === "pass");
    console.log(JSON.stringify([headerFrom, passed.map((each) => each.signingDomain)]));
  }
})();
"""


def why_unavailable() -> str | None:
    installed = shutil.which("node") and (NODE_TOOLS / "node_modules/mailauth").is_dir()
    return None if installed else "it needs Node.js, and mailauth from scripts/setup --dev"


class Judgement(NamedTuple):
    authors: list[str]
    signed_by: list[str]  # the domains whose signatures verify


class Mailauth:
    def __enter__(self) -> Self:
        pipe = subprocess.PIPE
        command = ["node", "-e", _SCRIPT]
        self._process = subprocess.Popen(command, cwd=NODE_TOOLS, stdin=pipe, stdout=pipe)
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate(timeout=10)

    def judge(self, message: bytes, records: Mapping[str, str] | None = None) -> Judgement:
        assert self._process.stdin and self._process.stdout
        request = {"message": b64encode(message).decode(), "records": records or {}}
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        self._process.stdin.flush()
        return Judgement(*json.loads(self._process.stdout.readline()))
