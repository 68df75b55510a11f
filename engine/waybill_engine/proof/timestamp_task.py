"""Having new checkpoints time-stamped. It runs apart from signing, so mail never waits for it."""

from pathlib import Path

import httpx
import structlog
import trio
from cryptography import x509
from rfc3161_client import HashAlgorithm, TimestampRequestBuilder

from waybill_engine import metrics
from waybill_engine.config.settings import ProofSettings
from waybill_engine.proof.signatures import checkpoint_json
from waybill_engine.proof.timestamps import check_response, leaf_of, tree_of
from waybill_storage.db.database import Database
from waybill_storage.ledger import timestamps

log = structlog.get_logger()

MAX_CHECKPOINTS = 2000
MAX_RESPONSE_BYTES = 64 << 10
REQUEST_SECONDS = 20


async def stamp_checkpoints(database: Database, settings: ProofSettings) -> None:
    """Make one request for the checkpoints of all accounts. If two nodes do, the first is kept."""
    if not (waiting := await timestamps.unstamped(database, MAX_CHECKPOINTS)):
        metrics.TIMESTAMP_FAILING.set(0)  # another node may have got through
        return

    def ask() -> tuple[bytes, list[bytes]]:
        root, paths = tree_of([leaf_of(checkpoint_json(owner.id, c)) for owner, c in waiting])
        return _response_for(root, settings), paths

    try:
        with trio.fail_after(REQUEST_SECONDS):
            response, paths = await trio.to_thread.run_sync(ask, abandon_on_cancel=True)
    except (httpx.HTTPError, trio.TooSlowError, ValueError, OSError) as error:
        metrics.TIMESTAMP_FAILING.set(1)
        # An HTTP error may quote the URL, which may hold a password.
        why = str(error) if isinstance(error, ValueError) else type(error).__name__
        log.warning("timestamp.failed", error=why)
        return
    metrics.TIMESTAMP_FAILING.set(0)
    keys = ((owner.number, each.seq, each.signature) for owner, each in waiting)
    await timestamps.add(database, response, [(*k, p) for k, p in zip(keys, paths, strict=True)])


def _response_for(root: bytes, settings: ProofSettings) -> bytes:
    request = TimestampRequestBuilder().data(root).hash_algorithm(HashAlgorithm.SHA256).build()
    headers, data = {"Content-Type": "application/timestamp-query"}, b""
    with httpx.stream(
        "POST",
        str(settings.timestamp_url),
        content=request.as_bytes(),
        headers=headers,
        timeout=REQUEST_SECONDS / 2,
    ) as response:
        if response.status_code != 200:
            raise ValueError(f"the authority answered HTTP {response.status_code}")
        for piece in response.iter_bytes():
            if len(data := data + piece) > MAX_RESPONSE_BYTES:
                raise ValueError("the authority's answer is too long")
    file = settings.timestamp_root
    trusted = x509.load_pem_x509_certificates(Path(file).read_bytes()) if file else []
    check_response(data, root, trusted, request.nonce)
    return data
