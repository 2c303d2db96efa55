import subprocess
import tarfile

import zstandard

from tests.inspection.readers.binaries import library
from tests.inspection.readers.packing import file, folder, hardlink, layer, symlink, tar
from vllm_fleet.clients.registry.client import RegistryClient
from vllm_fleet.clients.registry.credentials import Keychain
from vllm_fleet.clients.registry.settings import RegistrySettings
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.inspection.readers.images import scan_image


def crane(*arguments):
    return subprocess.run(["crane", *arguments], check=True, capture_output=True, text=True).stdout.strip()


async def test_a_scan_finds_the_files_that_crane_exports(lab, tmp_path):
    old, new = library(soname="old"), library(soname="new")
    lower = layer(folder("lib"), file("lib/a.so", old), file("lib/b.so", old), file("opt/c.so", old))
    upper = tar(
        file("lib/a.so", new),
        file("lib/.wh.b.so"),
        file(".wh.opt"),
        hardlink("lib/d.so", "lib/a.so"),
        symlink("lib64", "lib"),
    )
    (tmp_path / "lower").write_bytes(lower)
    (tmp_path / "upper").write_bytes(zstandard.compress(upper))
    base, name = lab.registry.push("layers/base:v1").reference, f"{lab.registry.host}/layers/vllm:v1"
    crane("append", "-b", base, "-f", tmp_path / "lower", "-f", tmp_path / "upper", "-t", name)
    crane("export", name, tmp_path / "flat")
    access = ImageReference.parse(name), Keychain(), RegistrySettings()

    image = await scan_image(*access)

    with tarfile.open(tmp_path / "flat") as flat:
        assert set(image.tree.entries) == {f"/{member.name}" for member in flat if not member.isdir()}
    assert image.tree.resolve("/lib64/d.so")[1].soname == "new"
    assert image.digest == crane("digest", name)

    async with RegistryClient() as client:  # The range that a resumed download asks for.
        platform = await client.platform(*access, None)
        reply = await platform.repository.open_blob(platform.layers[1].digest, range(100, len(lower)))
        assert (reply.status, await reply.stream.read()) == (206, lower[100:])
