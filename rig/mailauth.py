"""Node's mailauth, as a judge of SPF, DKIM and DMARC, and of who a message is from."""

import json
import shutil
import subprocess
import sys
from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

NODE_TOOLS = Path(sys.prefix) / "node"

# It reads a request on each line and answers on one. Keys come with the request, unless that
# names a DNS server.
_SCRIPT = """
const { dkimVerify } = require("mailauth/lib/dkim/verify");
const { authenticate } = require("mailauth");
async function judgeByDns(message, { server, ...session }) {
  const dns = new (require("dns").promises.Resolver)();
  dns.setServers([server]);
  const options = { resolver: dns.resolve.bind(dns), disableArc: true, disableBimi: true };
  const { spf, dkim, dmarc } = await authenticate(message, { ...session, ...options });
  const results = [spf, dkim.results[0], dmarc].map((each) => each.status.result);
  const aligned = ["spf", "dkim"].map((name) => Boolean(dmarc.alignment?.[name].result));
  return [...results, dmarc.policy ?? null, ...aligned];
}
(async () => {
  for await (const line of require("readline").createInterface({ input: process.stdin })) {
    const { message, records, session } = JSON.parse(line);
    if (session) {
      console.log(JSON.stringify(await judgeByDns(Buffer.from(message, "base64"), session)));
      continue;
    }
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


class Authentication(NamedTuple):
    spf: str
    dkim: str
    dmarc: str
    policy: str | None
    spf_aligned: bool
    dkim_aligned: bool


class Mailauth:
    def __enter__(self) -> Self:
        pipe = subprocess.PIPE
        command = ["node", "-e", _SCRIPT]
        self._process = subprocess.Popen(command, cwd=NODE_TOOLS, stdin=pipe, stdout=pipe)
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate(timeout=10)

    def judge(self, message: bytes, records: Mapping[str, str] | None = None) -> Judgement:
        return Judgement(*self._ask(message, records=records or {}))

    def authenticate(
        self, message: bytes, ip: str, helo: str, sender: str, dns_server: str
    ) -> Authentication:
        session = {"ip": ip, "helo": helo, "sender": sender, "server": dns_server}
        return Authentication(*self._ask(message, session=session))

    def _ask(self, message: bytes, **more: object) -> Any:
        assert self._process.stdin and self._process.stdout
        request = {"message": b64encode(message).decode(), **more}
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        self._process.stdin.flush()
        return json.loads(self._process.stdout.readline())
