"""What a shared store holds: a line naming the format, a line of JSON with the lease, and the gzipped database."""

import gzip
import re
import zlib
from dataclasses import dataclass

from reconciler.state.codec import decode, encode
from reconciler.state.errors import damaged, too_new
from reconciler.state.holder import Holder

FORMAT = 1


@dataclass(frozen=True, slots=True)
class Claim:
    holder: Holder
    renewed_at: float  # by the holder's clock
    seconds: float


@dataclass(frozen=True, slots=True)
class Header:
    # These two make every write's bytes unique. Stores tell versions apart by content, and so does reading back.
    serial: int
    writer: str
    lease: Claim | None = None


@dataclass(frozen=True, slots=True)
class Envelope:
    header: Header
    packed: bytes

    @classmethod
    def parse(cls, data: bytes, where: str) -> "Envelope":
        start = re.match(rb"reconciler-state (\d{1,9})\n", data)
        if not start:
            raise damaged(where, "it is some other file")
        if int(start[1]) > FORMAT:
            raise too_new(where, int(start[1]), FORMAT)
        header, _, packed = data[start.end() :].partition(b"\n")
        try:
            return cls(decode(Header, [header.decode()])[0], packed)
        except ValueError:
            raise damaged(where, "its header cannot be read") from None

    def to_bytes(self) -> bytes:
        return f"reconciler-state {FORMAT}\n{encode(self.header)}\n".encode() + self.packed

    def database(self, where: str) -> bytes:
        try:
            return gzip.decompress(self.packed)
        except (OSError, EOFError, zlib.error):
            raise damaged(where, "it is cut short or fails its checksum") from None


def pack(database: bytes) -> bytes:
    return gzip.compress(database, compresslevel=3, mtime=0)
