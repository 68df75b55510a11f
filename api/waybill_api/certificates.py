"""The listeners' TLS certificates, which can be replaced while the node runs."""

import os
import ssl
from pathlib import Path
from typing import NamedTuple

import structlog
import trio
from cryptography import x509

from waybill_engine import metrics
from waybill_engine.config.load import BadSetting
from waybill_engine.config.settings import Settings

log = structlog.get_logger()

WATCH_SECONDS = 2


class CertificateFiles(NamedTuple):
    setting: str  # that of the certificate
    certificate: str
    key: str | None  # None if it is in the certificate's file

    def load(self) -> tuple[ssl.SSLContext, float]:
        """Return a context, and the time at which its certificate expires. This blocks."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2  # Debian leaves this to openssl.cnf
        try:
            context.load_cert_chain(self.certificate, self.key, password="")
            leaf = x509.load_pem_x509_certificate(Path(self.certificate).read_bytes())
        except (OSError, ValueError):
            key = self.setting.replace("_cert", "_key")
            problem = f"must be a readable PEM certificate, and {key} must be its PEM key"
            raise BadSetting(f"{self.setting}: {problem}") from None
        return context, leaf.not_valid_after_utc.timestamp()

    def version(self) -> object:
        """Return a value that changes when either file does, or a link that leads to one."""
        try:
            found = [os.stat(path) for path in (self.certificate, self.key) if path]  # noqa: PTH116
        except OSError:
            return self, None
        return self, [(each.st_ino, each.st_size, each.st_ctime_ns) for each in found]


def certificate_files(settings: Settings) -> list[CertificateFiles]:
    http, smtp = settings.http, settings.smtp
    named = {
        "http.tls_cert": (http.tls_cert, http.tls_key),
        "http.public_tls_cert": (http.public_tls_cert, http.public_tls_key),
        "smtp.tls_cert": (smtp.tls_cert, smtp.tls_key),
    }
    return [CertificateFiles(name, file, key) for name, (file, key) in named.items() if file]


class ServedCertificate:
    """A listener reads `context` for each new connection. Open ones keep what they have."""

    def __init__(self, files: CertificateFiles) -> None:
        self.files = files
        self._version = files.version()
        self._use(*files.load())

    async def refresh(self) -> None:
        """Load the files if they have changed. While they are unusable, the old ones serve."""
        files = self.files
        if (version := files.version()) == self._version:
            return
        self._version = version
        try:
            loaded = await trio.to_thread.run_sync(files.load)
        except BadSetting as error:  # a renewal may be halfway, and its next write is seen too
            log.warning("certificate.not_loaded", error=str(error))
        else:
            if self._version is version:  # or else a later call has read later files
                self._use(*loaded)
                log.info("certificate.loaded", setting=files.setting)

    def _use(self, context: ssl.SSLContext, expires_at: float) -> None:
        self.context = context
        metrics.CERTIFICATES.labels(self.files.setting).set(expires_at)


class Certificates:
    def __init__(self, settings: Settings) -> None:
        self._served = {
            each.setting: ServedCertificate(each) for each in certificate_files(settings)
        }

    def of(self, setting: str) -> ServedCertificate | None:
        return self._served.get(setting)

    async def reconfigure(self, settings: Settings) -> None:
        for files in certificate_files(settings):
            self._served[files.setting].files = files
        await self.refresh()

    async def refresh(self) -> None:
        for certificate in self._served.values():
            await certificate.refresh()
