import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pimatika import open_bim, sign_bim
from tests.pimatika_tests.samples import NOW


class Signer:
    def __init__(self, file, seed):
        key = Ed25519PrivateKey.from_private_bytes(seed)
        pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        file.write_bytes(key.private_bytes(*pem))
        self.file = file
        self.pubkey = key.public_key().public_bytes_raw().hex()

    def sign(self, text):
        return sign_bim(text.encode() if isinstance(text, str) else text, self.file)

    def open(self, raw, now=NOW):
        return open_bim(raw, signer=self.pubkey, now=now)


@pytest.fixture
def signer(tmp_path):
    """The key that signed the golden BIM."""
    return Signer(tmp_path / "signer.key", bytes(range(32)))


@pytest.fixture
def stranger(tmp_path):
    return Signer(tmp_path / "stranger.key", bytes(32))
