import os
import struct
import threading
import zipfile

import pytest

from tests.inspection.readers.binaries import library
from tests.inspection.readers.packing import metadata, wheel
from vllm_fleet.inspection.checks.records import Distribution, Link, Text, Tree
from vllm_fleet.inspection.readers import limits, wheels
from vllm_fleet.inspection.readers.errors import ScanError
from vllm_fleet.inspection.readers.local import scan_path

LIBRARY = library(soname="a")


def lay_out(top, files):
    """Text is a link's target."""
    for name, content in files.items():
        (path := top / name).parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(content) if isinstance(content, str) else path.write_bytes(content)
    return top


def test_a_tree_follows_links_as_the_kernel_does():
    links = {"/lib": Link("usr/lib"), "/usr/lib/b": Link("../../../../usr/a"), "/loop": Link("/loop")}
    tree = Tree(links | {"/usr/a": Text("")})
    assert tree.resolve("/lib/b") == tree.resolve("/lib/../a") == ("/usr/a", Text(""))
    assert tree.resolve("/loop/a") is tree.resolve("/lib") is None


def test_a_venv_with_links_into_an_installers_cache(tmp_path):
    cache = lay_out(
        tmp_path / "cache", {"a.so": LIBRARY, "M": metadata("a", "1"), "b/b.so": LIBRARY, "b/again": "."}
    )
    files = {
        "pyvenv.cfg": b"home = /usr/bin",
        "lib64": "lib",
        "lib/a.so": f"{cache}/a.so",
        "lib/a-1.dist-info/METADATA": f"{cache}/M",
        "lib/b": f"{cache}/b",
        "left-over-1-py3-none-any.whl": b"",
    }
    venv = lay_out(tmp_path / "venv", files)
    tree = scan_path(venv)
    assert [path for path, _ in tree.libraries()] == [f"{venv}/lib/a.so", f"{venv}/lib/b/b.so"]
    assert tree.resolve(f"{venv}/lib64/b/again/b.so")[0] == f"{venv}/lib/b/b.so"
    assert [found for _, found in tree.distributions()] == [Distribution("a", "1")]


def test_fifos_loops_and_dead_links_are_passed_over(tmp_path):
    files = {"a.so": LIBRARY, "loop.so": "loop.so", "up": "..", "dead.so": "../no", "piped.so": "../pipe"}
    site = lay_out(tmp_path / "site", files)
    os.mkfifo(site / "pipe.so")
    os.mkfifo(tmp_path / "pipe")
    assert [path for path, _ in scan_path(site).libraries()] == [f"{site}/a.so"]
    with pytest.raises(ScanError, match="not a regular file"):
        scan_path(tmp_path / "pipe")


def test_links_in_a_root_file_system_stay_in_it(tmp_path):
    outside = lay_out(tmp_path, {"host.so": LIBRARY}) / "host.so"
    files = {"etc/ld.so.conf": b"/lib", "usr/lib/a.so": LIBRARY, "lib": "/usr/lib", "b.so": str(outside)}
    tree = scan_path(lay_out(tmp_path / "root", files))
    assert tree.resolve("/lib/a.so")[0] == "/usr/lib/a.so"
    assert tree.resolve("/b.so") is None


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            b"\xef\xbb\xbfName: a\r\nVersion: 2\r\nRequires-Dist: b\r\n\r\nRequires-Dist: c",
            Distribution("a", "2", ("b",)),
        ),
        (b"\xff\0", Distribution("a", "1", damage="its metadata has no name or no version")),
    ],
)
def test_metadata(tmp_path, content, expected):
    tree = scan_path(lay_out(tmp_path, {"a-1.dist-info/METADATA": content}))
    assert list(tree.entries.values()) == [expected]


def test_wheels_are_laid_out_as_if_installed(tmp_path):
    wheel(tmp_path, "a", "1", {"a-1.data/platlib/a/a.so": LIBRARY, "a-1.data/purelib/p.so": LIBRARY})
    wheel(tmp_path, "b", "1", {"../../b.so": LIBRARY, "b-1.data/data/lib/d.so": LIBRARY})
    paths = {path for path, _ in scan_path(tmp_path).libraries()}
    assert paths == {"/site-packages/a/a.so", "/site-packages/p.so", "/site-packages/b.so", "/lib/d.so"}


def test_two_versions_of_a_package_are_refused(tmp_path):
    wheel(tmp_path, "a_b", "1")
    wheel(tmp_path, "A.b", "2")
    with pytest.raises(ScanError, match="two wheels of a-b"):
        scan_path(tmp_path)


def declare(content, offset, size):
    """Overwrites one size in every record of the zip directory."""
    head, *records = content.split(b"PK\1\2")
    edited = (each[: offset - 4] + struct.pack("<I", size) + each[offset:] for each in records)
    return b"PK\1\2".join([head, *edited])


DAMAGE = {
    "truncated or corrupt": lambda content: content[:-30],
    "Bad CRC": lambda content: content.replace(b"Name: a", b"Name: b"),
    "200 times its compressed size": lambda content: declare(content, 24, 2**32 - 2),
    "overlap": lambda content: declare(content, 20, len(content)),
    "no .dist-info/METADATA": lambda content: content.replace(b"METADATA", b"METADATE"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_wheel_is_refused_by_name(tmp_path, message):
    path = wheel(tmp_path, "a", "1", {"a.so": LIBRARY}, zipfile.ZIP_STORED)
    path.write_bytes(DAMAGE[message](path.read_bytes()))
    with pytest.raises(ScanError, match=f"{path.name}: .*{message}"):
        scan_path(tmp_path)


def test_nothing_to_read_is_an_error(tmp_path):
    with pytest.raises(ScanError, match="holds no wheels"):
        scan_path(tmp_path)
    with pytest.raises(ScanError, match="No such file"):
        scan_path(tmp_path / "absent")


def test_a_conda_prefix_is_marked_however_long_its_history(tmp_path):
    tree = scan_path(lay_out(tmp_path, {"conda-meta/history": bytes(2**17), "lib/a.so": LIBRARY}))
    assert tree.entries[f"{tmp_path}/conda-meta/history"] == Text("")


def test_too_many_files_are_refused_before_the_directory_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    path = wheel(tmp_path, "a", "1", {"b": b"", "c": b""})
    monkeypatch.setattr(limits, "ENTRIES", limits.Limit(3, "this test"))
    assert scan_path(path).entries
    monkeypatch.setattr(limits, "ENTRIES", limits.Limit(2, "this test"))
    monkeypatch.delattr(zipfile, "ZipFile")
    with pytest.raises(ScanError, match="limit of this test"):
        scan_path(path)


def test_an_interrupt_stops_the_wheels_that_are_being_read(tmp_path, monkeypatch):
    for name in "ab":
        wheel(tmp_path, name, "1", {f"{name}.so": bytes(2**16)}, zipfile.ZIP_STORED)
    begun, stop, outcome = threading.Event(), threading.Event(), []

    def read_entry(path, stream, size):
        if path.endswith("/a.so"):
            begun.wait(5)
            raise KeyboardInterrupt
        begun.set()
        stop.wait(5)
        outcome.append("resumed")
        outcome.append(len(stream.read(size)))

    monkeypatch.setattr(wheels, "read_entry", read_entry)
    monkeypatch.setattr(wheels, "Event", lambda: stop)
    with pytest.raises(KeyboardInterrupt):
        scan_path(tmp_path)
    assert outcome == ["resumed"]
