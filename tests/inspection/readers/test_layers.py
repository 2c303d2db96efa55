import gzip
import hashlib
import lzma
import random
import struct
import tarfile

import pytest
import zstandard

from tests.inspection.readers.binaries import library
from tests.inspection.readers.packing import file, folder, hardlink, member, symlink, tar
from vllm_fleet.clients.registry.documents import Layer
from vllm_fleet.inspection.checks.records import Link
from vllm_fleet.inspection.readers import limits
from vllm_fleet.inspection.readers.errors import ScanError
from vllm_fleet.inspection.readers.layers import Budget, changes_in, read_layer
from vllm_fleet.inspection.readers.overlay import Overlay

OLD, NEW = library(soname="old"), library(soname="new")
ARCHIVE = tar(file("a.so", OLD), file("readme", bytes(range(256)) * 8), file("b.so", NEW))


def applied(*blobs, chunk=1000):
    """Each library's soname and each link, by path."""
    overlay, budget = Overlay(), Budget()
    for blob in blobs:
        layer = Layer(f"sha256:{hashlib.sha256(blob).hexdigest()}", len(blob), "")
        chunks = (blob[at : at + chunk] for at in range(0, len(blob), chunk))
        overlay.apply(changes_in(read_layer(layer, chunks, budget)))
    return {path: getattr(entry, "soname", entry) for path, entry in overlay.entries().items()}


def skippable(content):
    return struct.pack("<II", 0x184D2A50, len(content)) + content


FORMATS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "gzip members": lambda data: gzip.compress(data[:700]) + gzip.compress(data[700:]),
    "zstd": zstandard.compress,
    "zstd with checksum": lambda data: zstandard.ZstdCompressor(write_checksum=True).compress(
        data + bytes(2**19)
    ),
    "zstd:chunked": lambda data: skippable(b"a").join(
        [b"", zstandard.compress(data[:700]), zstandard.compress(data[700:]), b""]
    ),
}


@pytest.mark.parametrize("chunk", [3, 10**6])
@pytest.mark.parametrize("name", FORMATS)
def test_a_layer_is_unpacked_by_its_content(name, chunk):
    assert applied(FORMATS[name](ARCHIVE), chunk=chunk) == {"/a.so": "old", "/b.so": "new"}


USR_MERGE = [file("usr/lib/a.so", OLD), symlink("lib", "usr/lib")]
MERGED = {"/usr/lib/a.so": "old", "/lib": Link("usr/lib")}
OVERLAYS = {
    "a file is replaced": ([file("a.so", OLD)], [file("./a.so", NEW)], {"/a.so": "new"}),
    "by one that is not kept": ([file("a.so", OLD)], [file("a.so", b"INPUT(b.so)")], {}),
    "by a FIFO": ([symlink("a", "b")], [member("a", tarfile.FIFOTYPE)], {}),
    "whiteout": ([file("a.so", OLD), file("b.so", OLD)], [file(".wh.a.so")], {"/b.so": "old"}),
    "whiteout of a folder": ([file("d/e/a.so", OLD)], [file(".wh.d")], {}),
    "whiteout of a link": (USR_MERGE, [file(".wh.lib")], {"/usr/lib/a.so": "old"}),
    "whiteout through a link": (USR_MERGE, [file("lib/.wh.a.so")], {"/lib": Link("usr/lib")}),
    "whiteout spares its layer": (
        [file("d/a.so", OLD)],
        [file("d/b.so", NEW), file(".wh.d")],
        {"/d/b.so": "new"},
    ),
    "opaque, even when late": (
        [file("d/e/a.so", OLD), file("d/a.so", OLD), file("dd/a.so", OLD)],
        [file("d/e/b.so", NEW), file("d/.wh..wh..opq")],
        {"/d/e/b.so": "new", "/dd/a.so": "old"},
    ),
    "opaque root": ([file("a.so", OLD)], [file(".wh..wh..opq")], {}),
    "folders merge": ([file("d/a.so", OLD)], [folder("./"), folder("d")], {"/d/a.so": "old"}),
    "a link replaces a folder": ([file("d/a.so", OLD)], [symlink("d", "e")], {"/d": Link("e")}),
    "a file replaces a folder": ([file("d/a.so", OLD)], [file("d")], {}),
    "a folder replaces a link": (
        USR_MERGE,
        [folder("lib"), file("lib/.wh..wh..opq"), file("lib/b.so", NEW)],
        {"/usr/lib/a.so": "old", "/lib/b.so": "new"},
    ),
    "writing through a link": (USR_MERGE, [file("lib/b.so", NEW)], MERGED | {"/usr/lib/b.so": "new"}),
    "a hard link outlives its target": (
        USR_MERGE,
        [hardlink("b.so", "lib/a.so"), file("usr/lib/a.so", NEW)],
        MERGED | {"/usr/lib/a.so": "new", "/b.so": "old"},
    ),
    "a hard link into a store": (
        [file("store/1f3a", OLD)],
        [hardlink("a.so", "store/1f3a")],
        {"/a.so": "old"},
    ),
    "nothing gets above the root": (
        [symlink("up", "../../.."), file("../../a.so", OLD)],
        [file("up/b.so", NEW)],
        {"/up": Link("../../.."), "/a.so": "old", "/b.so": "new"},
    ),
}


@pytest.mark.parametrize("case", OVERLAYS)
def test_layers_apply_as_in_a_runtime(case):
    lower, upper, expected = OVERLAYS[case]
    assert applied(tar(*lower), tar(*upper)) == expected


@pytest.mark.parametrize("dialect", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_long_names(dialect):
    name = "/" + "é" * 200 + "/a.so"
    assert applied(tar(file(name, OLD), symlink("b", name), dialect=dialect)) == {
        name: "old",
        "/b": Link(name),
    }


def test_empty_layers_and_a_missing_end_marker_are_accepted():
    assert applied(b"", gzip.compress(b""), tar(), tar(file("a.so", OLD))[: 512 + len(OLD)]) == {
        "/a.so": "old"
    }


def declaring(kind, size):
    header = tarfile.TarInfo("a")
    header.type, header.size = kind, size
    return header.tobuf(tarfile.GNU_FORMAT)


FIRST = ARCHIVE[: 512 + len(OLD) + -len(OLD) % 512]
BAD = {
    "gzip stream ends early": gzip.compress(ARCHIVE)[:-4],
    "gzip stream is corrupt": gzip.compress(ARCHIVE)[:-8] + bytes(8),
    "zstd stream is corrupt": zstandard.compress(ARCHIVE)[:4] + b"\xff" * 99,
    "zstd stream ends early": zstandard.compress(ARCHIVE)[:-20],
    "tar archive ends early": ARCHIVE[:600],
    "bad checksum": FIRST + b"X" + ARCHIVE[len(FIRST) + 1 :],
    "a header is blank": FIRST + bytes(512) + FIRST,
    "not a tar archive": b"<html>Sign in</html>",
    "compressed with xz": lzma.compress(ARCHIVE, preset=0),
    "size is negative": declaring(tarfile.REGTYPE, -512),
    "extended header is malformed": declaring(tarfile.XHDTYPE, 512) + b"0" * 512,
    "1 MiB of tar headers": declaring(tarfile.GNUTYPE_LONGNAME, 2**33),
    "headers for one file": declaring(tarfile.XHDTYPE, 0) * 2100,
    "500 GiB unpacked": declaring(tarfile.REGTYPE, 2**50),
    "200 times its compressed size": declaring(tarfile.REGTYPE, 2**36),
    "4,096 characters": tar(file("a" * 5000)),
    "form a loop": tar(symlink("a", "b"), symlink("b", "a"), file("a/c")),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_layer_is_refused_with_its_cause(message):
    with pytest.raises(ScanError, match=message):
        applied(BAD[message])


@pytest.mark.parametrize(
    ("name", "most", "layers"),
    [
        ("ENTRIES", 5, [ARCHIVE] * 2),
        ("ENTRIES", 5, [tar(file("a/" * 9))]),
        ("UNPACKED", 15000, [ARCHIVE] * 2),
        ("RECORDS", 1000, [ARCHIVE] * 9),
    ],
    ids=["entries", "implied folders", "bytes", "records"],
)
def test_limits_hold_over_all_layers(monkeypatch, name, most, layers):
    monkeypatch.setattr(limits, name, limits.Limit(most, "this test"))
    assert applied(ARCHIVE)
    with pytest.raises(ScanError, match="limit of this test"):
        applied(*layers)


@pytest.mark.parametrize("name", FORMATS)
def test_random_damage_is_read_or_refused(name):
    chance, refused = random.Random(1), 0
    intact = FORMATS[name](
        tar(symlink("l" * 120, "d"), file("d/x.pth", b"/a"), file("x-1.dist-info/METADATA"))
    )
    for _ in range(60):
        blob = bytearray(intact)
        blob[chance.randrange(min(len(blob), 3000))] ^= 1 << chance.randrange(8)
        try:
            applied(bytes(blob))
        except ScanError:
            refused += 1
    assert refused > 10


def test_a_small_layer_of_countless_files_is_refused_long_before_the_images_limit(monkeypatch):
    assert limits.crowding(20_000_000).most < limits.ENTRIES.most / 5
    monkeypatch.setattr(limits, "crowding", lambda _: limits.Limit(2, "this test"))
    assert applied(tar(file("a"), file("b"))) == {}
    with pytest.raises(ScanError, match="limit of this test"):
        applied(tar(file("a"), file("b"), file("c")))
