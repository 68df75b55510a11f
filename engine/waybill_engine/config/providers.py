"""The large mailbox providers, known by the names of their MX hosts."""

from collections.abc import Mapping

from waybill_engine.config.settings import DestinationSettings

OTHER = "Other"

_SUFFIXES = {
    "Google": "google.com googlemail.com",
    "Microsoft": "outlook.com hotmail.com mx.microsoft",
    "Yahoo": "yahoodns.net",
    "Apple": "icloud.com",
    "Fastmail": "messagingengine.com",
    "GMX": "gmx.net web.de",
    "Mimecast": "mimecast.com",
    "Proofpoint": "pphosted.com ppe-hosted.com",
    "Proton": "protonmail.ch",
    "Yandex": "yandex.net yandex.ru",
    "Zoho": "zoho.com zoho.eu",
}
KNOWN = {name.lower(): name for name in _SUFFIXES}


def provider_names(destinations: Mapping[str, DestinationSettings]) -> list[str]:
    """Return the known providers and the operator's own, in lower case."""
    own = (name for name, settings in destinations.items() if settings.mx_suffix)
    return list(dict.fromkeys([*KNOWN, *own]))


class Providers:
    def __init__(self, destinations: Mapping[str, DestinationSettings]) -> None:
        self._names = {suffix: name for name, text in _SUFFIXES.items() for suffix in text.split()}
        for name, settings in destinations.items():
            self._names |= dict.fromkeys(settings.mx_suffix, KNOWN.get(name, name))

    def of(self, host: str) -> str | None:
        """Return the provider of an MX host, if it is known. The longest matching suffix wins."""
        labels = host.split(".")
        suffixes = (".".join(labels[start:]) for start in range(len(labels)))
        return next((self._names[suffix] for suffix in suffixes if suffix in self._names), None)
