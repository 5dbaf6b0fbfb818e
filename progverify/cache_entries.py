"""Checksummed files in the cache directory. A damaged or unwritable entry is a cache miss."""

from contextlib import suppress
from hashlib import sha256

from progverify.errors import InputError
from progverify.files import get_cache_directory, write_atomically


class CacheEntry:
    """One file in the subdirectory `category`. `repr(key)` must determine the payload."""

    def __init__(self, category: str, key: object) -> None:
        self._key_digest = sha256(repr(key).encode()).hexdigest()
        self._path = get_cache_directory() / category / self._key_digest

    def _compute_checksum(self, payload: bytes) -> bytes:
        """The checksum covers the key, so an intact file under another entry's name fails too."""
        return sha256(self._key_digest.encode() + payload).hexdigest().encode()

    def read_payload(self) -> bytes | None:
        """Return the payload, or None if the file is missing, unreadable or damaged."""
        try:
            checksum, _, payload = self._path.read_bytes().partition(b"\n")
        except OSError:
            return None
        return payload if checksum == self._compute_checksum(payload) else None

    def write_payload(self, payload: bytes) -> None:
        """Replace the file atomically, or do nothing if it cannot be written."""
        with suppress(OSError, InputError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, self._compute_checksum(payload) + b"\n" + payload)
