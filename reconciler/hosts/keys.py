"""The SSH key that a deployment's cloud machines accept, and the host keys that follow from it."""

import base64
import hmac
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from reconciler.errors import ReconcilerError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
    from cryptography.hazmat.primitives.serialization import SSHPrivateKeyTypes

VARIABLE = "RECONCILER_SSH_KEY"


class UnusableKey(ValueError):
    """Says why a key cannot be offered, and never quotes it."""

    def __init__(self, why: str = "is not an Ed25519, ECDSA or RSA private key", advice: str = "") -> None:
        super().__init__(f"{why}; {advice}" if advice else why)
        self.has_advice = bool(advice)


class HostKey(NamedTuple):
    public: str  # `<type> <base64>`
    private: str  # the text of its file

    def __repr__(self) -> str:
        return f"HostKey({self.public!r})"


class DeploymentKey:
    """Comes from the environment, or else is generated once and kept in the deployment's folder."""

    def __init__(self, home: Path, environ: Mapping[str, str]) -> None:
        self._file = home / "id_ed25519"
        self._given = environ.get(VARIABLE, "").strip()
        self.from_environment = bool(self._given)

    @property
    def file(self) -> Path:
        """Where `ssh` finds it. A key that is given as text has to be put there."""
        is_path = self._given and "PRIVATE KEY" not in self._given
        return Path(os.path.expanduser(self._given)) if is_path else self._file

    def private(self) -> str | None:
        """The key's text, or None if there is none yet."""
        if self._given:
            return _key_text(self._given)
        try:
            return self._file.read_text(errors="replace")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise ReconcilerError(
                f"cannot read the SSH key {self._file}: {error.strerror}; check the rights there"
            ) from None

    def public(self) -> str:
        """`<type> <base64>`. Generates the key if there is none."""
        if self.private() is None:
            self._generate()
        try:
            return _public_half(self.private() or "")
        except ValueError:
            source = VARIABLE if self._given else self._file
            raise ReconcilerError(
                f"{source} does not hold an SSH private key without a passphrase; "
                "make one with `ssh-keygen -t ed25519 -N ''`"
            ) from None

    def host_key(self, token: str, which: Literal["first", "lasting"]) -> HostKey:
        """Worked out and never stored, so a machine can be trusted again after the state is lost."""
        from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

        self.public()
        secret = load_private_key(self.private() or "").private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption())
        return ed25519_key(hmac.digest(secret, f"{which} host key of {token}".encode(), "sha256"))

    def _generate(self) -> None:
        import tempfile

        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

        text = Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
        try:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._file.parent) as draft:
                draft.write(text)
                draft.flush()
                os.fsync(draft.fileno())
                # A link appears whole and never replaces, so racing passes all end up with the first key.
                with suppress(FileExistsError):
                    os.link(draft.name, self._file)
        except OSError as error:
            raise ReconcilerError(
                f"cannot write the SSH key {self._file}: {error.strerror}; check the rights there"
            ) from None


def _key_text(given: str) -> str:
    if "PRIVATE KEY-----" in given:
        # Secret stores often flatten or convert line ends.
        return given.replace("\\n", "\n").replace("\r", "").strip() + "\n"
    try:
        return Path(os.path.expanduser(given)).read_text(errors="replace")
    except OSError as error:
        # The value may be a mangled key, so it is not repeated.
        raise ReconcilerError(
            f"{VARIABLE} is neither the text of a private key nor the path of a readable file ({error.strerror}); "
            "correct it, or unset it"
        ) from None


def public_keys_in(text: str) -> tuple[str, ...]:
    """Each as `<type> <base64>`. `ssh-keyscan` prints a line for each key, with the host's name in front."""
    return tuple(map(" ".join, re.findall(r"(?<!\S)((?:ssh|ecdsa|sk)-\S+)\s+(AAAA[A-Za-z0-9+/]+=*)", text)))


def load_private_key(text: str) -> "PrivateKeyTypes | SSHPrivateKeyTypes":
    """In OpenSSH's format, PKCS#8 or the older PEM ones. Raises UnusableKey."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization

    load = serialization.load_ssh_private_key if "BEGIN OPENSSH" in text else serialization.load_pem_private_key
    try:
        return load(text.replace("\r", "").strip().encode() + b"\n", password=None)
    except (TypeError, ValueError, UnsupportedAlgorithm) as error:
        if "password" in str(error).lower():
            raise UnusableKey("has a passphrase", "add it to the SSH agent") from None
        raise UnusableKey from None


def _public_half(text: str) -> str:
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    return load_private_key(text).public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def ed25519_key(seed: bytes) -> HostKey:
    """cryptography puts a random number in the file, and a launch that is sent again has to be the same request."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    def strings(*values: bytes) -> bytes:
        return b"".join(len(value).to_bytes(4) + value for value in values)

    point = Ed25519PrivateKey.from_private_bytes(seed).public_key().public_bytes_raw()
    public = strings(b"ssh-ed25519", point)
    private = bytes(8) + public + strings(seed + point, b"")
    private += bytes(range(1, -len(private) % 8 + 1))
    file = b"openssh-key-v1\0" + strings(b"none", b"none", b"") + (1).to_bytes(4) + strings(public, private)
    text = (
        f"-----BEGIN OPENSSH PRIVATE KEY-----\n{base64.encodebytes(file).decode()}-----END OPENSSH PRIVATE KEY-----\n"
    )
    return HostKey(f"ssh-ed25519 {base64.b64encode(public).decode()}", text)
