"""Past these, a scan is refused. All are far above what an image of 30 GB needs."""

from dataclasses import dataclass

from vllm_fleet.inspection.readers.errors import ScanError

MIB, GIB = 2**20, 2**30


@dataclass(frozen=True)
class Limit:
    most: int
    what: str

    def check(self, found: int) -> None:
        if found > self.most:
            raise ScanError(f"it is over the limit of {self.what}")


LAYERS = Limit(500, "500 layers")
COMPRESSED = Limit(200 * GIB, "200 GiB compressed")
UNPACKED = Limit(500 * GIB, "500 GiB unpacked")
ENTRIES = Limit(2_000_000, "2,000,000 files and folders")
RECORDS = Limit(GIB, "1 GiB of names, symbols and metadata")
NAME = Limit(4096, "4,096 characters in a name")
HEADER = Limit(MIB, "1 MiB of tar headers for one file")
ZSTD_WINDOW_BYTES = 128 * MIB  # The most that `zstd -d` accepts unasked.


def expansion(compressed_bytes: int) -> Limit:
    """Stops a small archive long before UNPACKED would. Real ones grow less than tenfold."""
    return Limit(4 * GIB + 200 * compressed_bytes, "4 GiB unpacked plus 200 times its compressed size")


def crowding(compressed_bytes: int) -> Limit:
    """Likewise for ENTRIES. An empty file takes a few compressed bytes, and real ones average thousands."""
    return Limit(300_000 + compressed_bytes // 500, "300,000 files plus one for every 500 compressed bytes")
