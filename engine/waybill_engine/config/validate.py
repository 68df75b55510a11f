"""Checks on settings that refer to one another."""

from collections.abc import Iterator

from waybill_engine.config.providers import KNOWN, provider_names
from waybill_engine.config.settings import DIRECT, Settings


def contradictions(settings: Settings) -> Iterator[str]:
    if (postmaster := settings.smtp.postmaster) and postmaster.endswith(
        f"@{settings.bounce_domain}"
    ):
        yield "smtp.postmaster: mail forwarded to the bounce domain would only come back"
    claimed: dict[str, str] = {}
    for name, destination in settings.destinations.items():
        path = f"destinations.{name}"
        if name == "default" and destination.mx_suffix:
            yield f"{path}.mx_suffix: the default cannot be a provider"
        if not ("." in name or name == "default" or name in KNOWN or destination.mx_suffix):
            known = ", ".join(KNOWN)
            yield f"{path}: it is not a domain, has no mx_suffix, and is not one of {known}"
        for suffix in destination.mx_suffix:
            if claimed.setdefault(suffix, name) != name:
                yield f"{path}.mx_suffix: {suffix} is also that of {claimed[suffix]}"
        if destination.smarthost not in (None, DIRECT, *settings.smarthosts):
            yield f"{path}.smarthost: there is no [smarthosts.{destination.smarthost}]"
    providers = provider_names(settings.destinations)
    for name, rule in settings.rules.items():
        if rule.provider not in (None, *providers):
            yield f"rules.{name}.provider: it is not one of {', '.join(providers)}"
    for name, pool in settings.pools.items():
        for source in pool.sources:
            if source not in settings.sources:
                yield f"pools.{name}.sources: there is no [sources.{source}]"
    owners: dict[str, str] = {}
    for name, source_settings in settings.sources.items():
        for ip in source_settings.address:
            if owners.setdefault(ip, name) != name:
                yield f"sources.{name}.address: {ip} is also that of {owners[ip]}"
        if source_settings.overflow not in (None, "default", *settings.pools):
            yield f"sources.{name}.overflow: there is no [pools.{source_settings.overflow}]"
        for provider in source_settings.ramp.keys() - {"default", "other", *providers}:
            known = ", ".join(["default", "other", *providers])
            yield f"sources.{name}.ramp.{provider}: it is not one of {known}"
