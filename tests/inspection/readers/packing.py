"""Small layers, images and wheels."""

import gzip
import io
import tarfile
import zipfile

from tests.clients.registry.mock import CONFIG_TYPE


def member(name, kind=tarfile.REGTYPE, content=b"", target=""):
    header = tarfile.TarInfo(name)
    header.type, header.size, header.linkname = kind, len(content), target
    return header, content


def file(name, content=b""):
    return member(name, content=content)


def folder(name):
    return member(name, tarfile.DIRTYPE)


def symlink(name, target):
    return member(name, tarfile.SYMTYPE, target=target)


def hardlink(name, target):
    return member(name, tarfile.LNKTYPE, target=target)


def tar(*members, dialect=tarfile.PAX_FORMAT):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=dialect) as archive:
        for header, content in members:
            archive.addfile(header, io.BytesIO(content))
    return output.getvalue()


def layer(*members):
    return gzip.compress(tar(*members), 1, mtime=0)


def push(registry, *blobs, tag="v1", cpu="amd64", env=(), **descriptor):
    """Every layer claims to be gzip. `descriptor` overrides what the manifest says of each."""
    claimed = {"mediaType": "application/vnd.oci.image.layer.v1.tar+gzip"}
    layers = [claimed | {"digest": registry.store(blob), "size": len(blob)} | descriptor for blob in blobs]
    config = registry.store({"architecture": cpu, "os": "linux", "config": {"Env": list(env)}})
    manifest = {"schemaVersion": 2, "config": {"mediaType": CONFIG_TYPE, "digest": config}, "layers": layers}
    return registry.store(manifest, tag)


def metadata(name, version):
    return f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode()


def wheel(parent, name, version, files=None, compression=zipfile.ZIP_DEFLATED):
    path = parent / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", compression) as archive:
        for inner, content in (files or {}).items():
            archive.writestr(inner, content)
        archive.writestr(f"{name}-{version}.dist-info/METADATA", metadata(name, version))
    return path
