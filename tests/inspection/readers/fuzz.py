"""Feeds damaged libraries to the ELF and fatbin readers: make fuzz FUZZ_ARGS='CASES SEED'"""

import faulthandler
import io
import random
import resource
import struct
import sys
from collections import Counter
from unittest.mock import patch

from tests.inspection.readers.binaries import LINKED, fatbin, library
from vllm_fleet.inspection.checks.symbols import demangled
from vllm_fleet.inspection.readers import elf_stream
from vllm_fleet.inspection.readers.elf import MAGIC, read_library

CODE = fatbin(["80", "90a", "ptx80"], payload=bytes(8)) + fatbin(["100f"]) + fatbin(["120"], payload=b"")
SAMPLES = [
    library(
        soname="libsample.so.1",
        needed=["libcudart.so.13"],
        runpath=["$ORIGIN"],
        imports=["_ZN3c104cuda20getCurrentCUDAStreamEa", "aoti_torch_get_dim"],
        exports=["_ZN2at4_ops10add_Tensor4callERKNS_6TensorES4_RKN3c106ScalarE"],
        fatbins=[CODE],
        sections={"__nv_relfatbin": fatbin(["52"])},
        order=order,
    )
    for order in (LINKED, LINKED[::-1])
]
EDGES = (0, 1, 2, 16, 48, 64, 0x7F, 0xFF, 0xFFFF, 1 << 20, 1 << 31, (1 << 32) - 1, 1 << 63, (1 << 64) - 1)


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 4, 16))):
        width = rng.choice((1, 2, 4, 8))
        at, source = (rng.randrange(len(data) // width) * width for _ in range(2))
        old = int.from_bytes(data[at : at + width], "little")
        other = int.from_bytes(data[source : source + width], "little")
        nearby = old + rng.randint(-64, 64)
        new = rng.choice((rng.choice(EDGES), nearby, other, old ^ 1 << rng.randrange(8 * width)))
        data[at : at + width] = (new % 256**width).to_bytes(width, "little")
    return bytes(data)


def read(data, rng, size=None):
    with patch.object(elf_stream, "PAGE_SIZE", rng.choice((40, 64, 333, 4096))):
        return read_library(io.BytesIO(data), size or len(data))


def objects_in(code):
    """A second opinion, from a strict walk of the whole section. None if it is not well formed."""
    at, objects = 0, 0
    try:
        while at < len(code):
            *signature, size = struct.unpack_from("<IHHQ", code, at)
            at, end = at + 16, at + 16 + size
            while at < end:
                kind, header, payload, architecture = struct.unpack_from("<H2xIQ12xI16x", code, at)
                if header < 48 or architecture > 999:
                    return None
                at, objects = at + header + payload, objects + (kind in (1, 2))
            if signature != [0xBA55ED50, 1, 16] or at != end or end > len(code):
                return None
    except (struct.error, OverflowError):
        return None
    return objects


def any_bytes(rng):
    found = read(mutated(rng.choice(SAMPLES), rng), rng)
    for name in found.torch_imports + found.torch_exports if found else ():
        assert demangled(name)
    return found


def fatbin_bytes(rng):
    code = mutated(CODE, rng)
    found = read(rng.choice(SAMPLES).replace(CODE, code), rng)
    assert found.needed == ("libcudart.so.13",)
    assert objects_in(code) == (None if found.damage else sum(each.objects for each in found.device_code))
    return found


def truncation(rng):
    sample = rng.choice(SAMPLES)
    found = read(sample[: rng.randrange(len(MAGIC), len(sample))], rng, rng.choice((None, len(sample))))
    assert found.damage
    return found


def fuzz(cases):
    """Runs the cases with these numbers, each its own seed, and counts their outcomes."""
    outcomes = Counter()
    for case in cases:
        rng = random.Random(case)
        attempt = rng.choice((any_bytes, any_bytes, fatbin_bytes, fatbin_bytes, truncation))
        try:
            found = attempt(rng)
        except Exception as error:
            error.add_note(f"To repeat it: make fuzz FUZZ_ARGS='1 {case}'")
            raise
        outcomes["no library" if found is None else "damage" if found.damage else "read"] += 1
    return outcomes


def main(count=200_000, first=None):
    first = random.randrange(1 << 40) if first is None else first
    print(f"{count} cases from seed {first}", flush=True)
    resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))
    outcomes = Counter()
    for start in range(first, first + count, 1000):
        faulthandler.dump_traceback_later(60, exit=True)  # A hang.
        outcomes += fuzz(range(start, min(start + 1000, first + count)))
    print(dict(outcomes))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
