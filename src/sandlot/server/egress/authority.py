"""The certificate authority that guests trust, so that hosts with a rule can be intercepted."""

import os
import ssl
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from sandlot._local import SetupError
from sandlot.server.folder import DataFolder

_PEM = serialization.Encoding.PEM


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _with_key(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> bytes:
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return certificate.public_bytes(_PEM) + key.private_bytes(_PEM, *plain)


def _new_authority() -> bytes:
    key, name = ec.generate_private_key(ec.SECP256R1()), _named(f"Sandlot {os.urandom(4).hex()}")
    signs_only = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    draft = _draft(name, key, 30 * 365).issuer_name(name).add_extension(signs_only, critical=True)
    draft = draft.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    return _with_key(draft.sign(key, hashes.SHA256()), key)


class Authority:
    def __init__(self, folder: DataFolder) -> None:
        if not folder.authority.exists():
            folder.write(folder.authority, _new_authority())
        content = folder.authority.read_bytes()
        try:
            self._certificate = x509.load_pem_x509_certificate(content)
            key = serialization.load_pem_private_key(content, None)
        except ValueError as error:
            hint = "Delete it. Sandboxes that are running will then distrust hosts with a rule."
            raise SetupError(f"{folder.authority} is damaged", hint) from error
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._key = key
        self._leaf_key = ec.generate_private_key(ec.SECP256R1())
        self._context = lru_cache(maxsize=256)(self._make_context)

    @property
    def certificate(self) -> bytes:
        return self._certificate.public_bytes(_PEM)

    def impersonating(self, name: str) -> ssl.SSLContext:
        return self._context(name, datetime.now(UTC).toordinal())

    def _make_context(self, name: str, _day: int) -> ssl.SSLContext:
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        certificate = (
            _draft(_named(name[-64:]), self._leaf_key, 7)
            .issuer_name(self._certificate.subject)
            .add_extension(issuer, critical=False)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with os.fdopen(os.memfd_create("leaf"), "wb") as file:  # ssl loads keys only from files
            file.write(_with_key(certificate, self._leaf_key))
            file.flush()
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context


def trusted_by_host() -> bytes:
    """The authorities that the server itself trusts, as PEM."""
    paths = ssl.get_default_verify_paths()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    files = [Path(paths.cafile)] if paths.cafile else []
    for file in files + (sorted(Path(paths.capath).glob("????????.[0-9]")) if paths.capath else []):
        try:
            context.load_verify_locations(file)
        except OSError:
            continue
    return "".join(map(ssl.DER_cert_to_PEM_cert, sorted(context.get_ca_certs(True)))).encode()
