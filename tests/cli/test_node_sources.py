import pytest

from tests.compat.samples import labels, node

HEADER = "name, driver_version, compute_cap\n"
ROWS = "NVIDIA H100 80GB HBM3, 580.65.06, 9.0\n" * 2 + "Tesla T4, 535.104.05, 7.5\n"
SLICE = {
    "kind": "ResourceSlice",
    "metadata": {"name": "n-gpu"},
    "spec": {
        "driver": "gpu.nvidia.com",
        "nodeName": "n",
        "pool": {"generation": 1},
        "devices": [
            {"attributes": {"productName": {"string": "NVIDIA L4"}, "driverVersion": {"version": "580.65.6"}}}
        ],
    },
}
BARE = {"kind": "Node", "metadata": {"name": "n", "labels": {"kubernetes.io/arch": "amd64"}}}


def facts(result):
    keys = ("card", "driver", "cuda", "computeCapability", "gpus")
    return [tuple(entry[key] for key in keys) for entry in result.json["nodes"]]


@pytest.mark.parametrize(
    "content",
    [
        (HEADER + ROWS).encode(),
        ROWS.encode(),
        f"```\n\x1b[1m{HEADER}\x1b[0m{ROWS}```\n".encode(),
        f"$ nvidia-smi --query-gpu=name,driver_version,compute_cap --format=csv\n{HEADER}\n{ROWS}".encode(),
        (HEADER + ROWS).replace(", ", ";").replace("9.0", "9").replace("7.5", "7,5").encode(),
        (HEADER + ROWS).replace("\n", "\r\n").encode("utf-16"),
        "".join(HEADER + row for row in ROWS.splitlines(keepends=True)).encode(),
        b"index, driver_version, name\n0, 580.65.06, H100\n1, 580.65.06, H100\n0, 535.104.05, T4\n",
        (HEADER.replace("\n", ", memory.total [MiB]\n") + ROWS.replace("\n", ", 15360 MiB\n")).encode(),
        (HEADER + ROWS).replace("7.5", "[N/A]").encode(),
    ],
)
def test_the_csv_of_nvidia_smi(cli, save, content):
    assert facts(cli("inventory", "--nodes", save(content), "-o", "json")) == [
        ("H100", "580.65.06", "13.0", "9.0", 2),
        ("T4", "535.104.05", "12.2", "7.5", 1),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER, "lists no GPU"),
        ("name, compute_cap\nTesla T4, 7.5\n", "lacks the column name or driver_version"),
        (HEADER + "Tesla T4\n", "line 2 has too few columns"),
        (HEADER + "Tesla T4, 7.5, 535.104.05\n", "line 2 has '7.5' where a driver version"),
        ("Mon Mar  1\n+---+\n| NVIDIA-SMI 580.65.06  Driver Version: 580.65.06 |\n", "--format=csv"),
    ],
)
def test_a_faulty_csv_names_its_fault(cli, save, text, cause):
    assert cause in cli("inventory", "--nodes", save(text.encode())).failure


def test_a_file_may_hold_slices_and_a_malformed_one_harms_no_other(cli, save):
    broken = SLICE | {"spec": SLICE["spec"] | {"devices": ["gpu-0"]}}
    result = cli("inventory", "--nodes", save(BARE, SLICE, broken), "-o", "json")
    assert facts(result) == [("L4", "580.65.6", "13.0", "8.9", 1)]
    assert "malformed" in result.err


def test_a_node_of_a_misspelt_kind_is_not_dropped_in_silence(cli, save):
    result = cli("inventory", "--nodes", save(BARE, node("typo", labels()) | {"kind": "Nodes"}))
    assert "skipped typo" in result.err


async def test_a_cluster_gives_its_slices_and_its_declared_pools(api, cli_beside_servers):
    api["/nodes"], api["/resourceslices"] = {"items": [BARE]}, {"items": [SLICE]}
    api["/default"] = {"spec": {"pools": [{"name": "spot", "product": "H100", "driver": "580"}]}}
    result = await cli_beside_servers("inventory", "-o", "json")
    assert [(pool["name"], pool["nodes"]) for pool in result.json["pools"]] == [
        ("nvidia-l4-r580", 1),
        ("spot", 0),
    ]
    assert "spot 0 H100 580" in " ".join((await cli_beside_servers("inventory")).out.split())


async def test_slices_that_may_not_be_listed_are_noted(api, cli_beside_servers):
    api["/nodes"], api["/resourceslices"] = {"items": [node("n", {})]}, 403
    result = await cli_beside_servers("inventory")
    assert (result.code, "may not list ResourceSlices" in result.err) == (0, True)
