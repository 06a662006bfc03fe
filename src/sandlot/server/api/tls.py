"""The certificate with which the server itself answers https."""

import ssl
from pathlib import Path

from sandlot._local import SetupError


def context(certificate: Path, key: Path | None) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.set_alpn_protocols(["http/1.1"])
    try:
        tls.load_cert_chain(certificate, key, password="")  # or OpenSSL would prompt for one
    except OSError as error:
        raise SetupError(
            f"cannot use the certificate {certificate} with the key {key or certificate}: {error}",
            "tls_cert must be a PEM chain, and tls_key its key, with no passphrase.",
        ) from error
    return tls
