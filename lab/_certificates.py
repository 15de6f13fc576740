"""The lab's certificate authority, which lives and dies with one lab."""

import ipaddress
import ssl
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from lab._layout import CA_CERTIFICATE, CA_KEY, SCRATCH


class Certificate(NamedTuple):
    """A server's certificate and key, as PEM files that every user of the lab can read."""

    certificate: Path
    key: Path

    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key)
        return context


def make_authority() -> None:
    key = ec.generate_private_key(ec.SECP256R1())
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    certificate = (
        _draft("Lab CA", key, expired=False)
        .issuer_name(_name("Lab CA"))
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
        .sign(key, hashes.SHA256())
    )
    _save(certificate, key, Certificate(CA_CERTIFICATE, CA_KEY))


def issue(names: Sequence[str], *, expired: bool = False, trusted: bool = True) -> Certificate:
    key = ec.generate_private_key(ec.SECP256R1())
    signer = serialization.load_pem_private_key(CA_KEY.read_bytes(), None) if trusted else key
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    certificate = (
        _draft("Lab server", key, expired=expired)
        .issuer_name(_name("Lab CA" if trusted else "Lab server"))
        .add_extension(x509.SubjectAlternativeName(map(_alternative_name, names)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
        .sign(signer, hashes.SHA256())
    )
    folder = Path(tempfile.mkdtemp(prefix="certificate-", dir=SCRATCH))
    folder.chmod(0o755)
    return _save(certificate, key, Certificate(folder / "certificate.pem", folder / "key.pem"))


def _draft(subject: str, key: ec.EllipticCurvePrivateKey, *, expired: bool) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(_name(subject))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=2))
        .not_valid_after(now + timedelta(days=-1 if expired else 30))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _alternative_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _save(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey, files: Certificate) -> Certificate:
    pem = serialization.Encoding.PEM
    files.certificate.write_bytes(certificate.public_bytes(pem))
    files.key.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return files
