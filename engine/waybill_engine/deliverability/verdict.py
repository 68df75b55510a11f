"""What a check means for a domain: its status, its return path, and who is warned. No I/O."""

from datetime import datetime, timedelta

from waybill_storage.accounts.domain_health import DomainVerdict
from waybill_storage.accounts.domains import Domain
from waybill_storage.accounts.health_document import DomainHealth, RecordCheck
from waybill_storage.ids import show_time
from waybill_storage.ledger.chain import Detail


def decide(domain: Domain, checks: list[RecordCheck], now: datetime, grace: float) -> DomainVerdict:
    """A record is *lost* if it once worked and no longer does. A failed look-up changes nothing."""
    before, was_verified = domain.health, domain.verified_at is not None
    # The first check of each kind is that of the record in use.
    judged: dict[str, RecordCheck] = {check.record: check for check in reversed(checks)}
    # A new return path takes over only once it works. The one in use comes after it.
    if paths := [check for check in checks if check.record == "return_path"]:
        judged["return_path"] = next((check for check in paths if check.works), paths[-1])
    judged = {kind: check for kind, check in judged.items() if check.conclusive}
    working = {*before.working, *(["dkim"] if was_verified else [])} - before.lost.keys()
    lost = dict(before.lost)
    if (spf := judged.get("spf")) and spf.importance == "optional":  # no envelope depends on it
        working.discard("spf")
        lost.pop("spf", None)
        del judged["spf"]
    good = {kind for kind, check in judged.items() if check.works}
    newly_lost = sorted(working & judged.keys() - good)
    recovered = sorted(lost.keys() & good)
    working = working - judged.keys() | good
    lost = {kind: at for kind, at in lost.items() if kind not in good}
    lost |= dict.fromkeys(newly_lost, now)

    def is_overdue(kind: str) -> bool:
        return kind in judged and now >= lost[kind] + timedelta(seconds=grace)

    # The other records may have been removed on purpose, so their warnings end.
    lost = {kind: at for kind, at in lost.items() if kind == "dkim" or not is_overdue(kind)}
    verified = None
    if "dkim" in judged:
        verified = "dkim" in good or (was_verified and not is_overdue("dkim"))

    events: dict[str, Detail] = {}
    if newly_lost and was_verified:
        events["domain.degraded"] = {
            "records": [*newly_lost],
            "problems": [judged[kind].detail for kind in newly_lost],
            "sendsUntil": show_time(until) if (until := sends_until(lost, grace)) else None,
        }
    if recovered:
        events["domain.recovered"] = {"records": [*recovered]}
    if verified and not was_verified:
        events["domain.verified"] = {}
    if verified is False and (was_verified or domain.checked_at is None):
        events["domain.failed"] = {"problem": judged["dkim"].detail}

    envelope_domain = domain.envelope_domain
    if return_path := judged.get("return_path"):
        envelope_domain = return_path.name if return_path.works else None
    health = DomainHealth(_keeping_advice(checks, before.checks), sorted(working), lost)
    return DomainVerdict(verified, envelope_domain, health, events)


def sends_until(lost: dict[str, datetime], grace: float) -> datetime | None:
    return lost["dkim"] + timedelta(seconds=grace) if "dkim" in lost else None


def _keeping_advice(checks: list[RecordCheck], earlier: list[RecordCheck]) -> list[RecordCheck]:
    """Without the last advice, a failed look-up would bring back a DMARC policy of `none`."""
    advice = {check.record: check for check in earlier if check.publish}
    for check in checks:
        if not check.conclusive and check.record == "dmarc" and (last := advice.get("dmarc")):
            check.name, check.publish = last.name, last.publish
    return checks
