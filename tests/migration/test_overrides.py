import pytest

from tests.compat.samples import env
from tests.manifests.samples import spec
from vllm_fleet.compat.images.image import image_facts
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.migration.rules import Change
from vllm_fleet.migration.runbook.overrides import amendment


def patch(release="0.35.0", facts=None, **fields):
    reference = ImageReference.parse(f"vllm/vllm-openai:v{release}")
    found = amendment(spec(**fields), image_facts(reference, {"amd64": facts or env()}).main)
    before = spec(**fields).manifest()
    return found and Change(found.patch, {}, found.edits).patch_for(before)


def variables(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("--swap-space 4 --seed -1", "--seed -1"),
        ("--seed 1 --swap_space=4", "--seed 1"),
        ("--disable-log-requests --cuda-graph-sizes 1 2 4 -O3", "-O3"),
        ("--swap-space -1", ""),
    ],
)
def test_a_dropped_flag_goes_with_its_values(before, after):
    assert patch(engine={"extraArgs": before.split()}) == {"engine": {"extraArgs": after.split()}}


@pytest.mark.parametrize(
    "fields",
    [
        {"engine": {"extraArgs": ["--rope-scaling", "{}", "--override-pooler-config", "{}"]}},
        {"release": "0.19.1", "engine": {"extraArgs": ["--swap-space", "4"]}},
        {"env": variables(VLLM_USE_V1="1", COPY="$(VLLM_USE_V1)")},
        {"env": variables(VLLM_ENABLE_CUDA_COMPATIBILITY="0", LD_LIBRARY_PATH="/opt/lib")},
        {"facts": {"CUDA_VERSION": "13.0"}, "compatibility": {"imageFacts": {"architectures": ["9.0"]}}},
    ],
)
def test_what_is_in_doubt_or_needs_a_choice_is_left(fields):
    assert patch(**fields) is None


def test_variables_are_dropped_trimmed_or_turned_into_flags():
    before = variables(
        VLLM_MARLIN_INPUT_DTYPE="int8",
        VLLM_ENABLE_CUDA_COMPATIBILITY="1",
        LD_LIBRARY_PATH="/usr/local/cuda-12.9/compat/:/opt/lib",
        VLLM_ATTENTION_BACKEND="FLASHINFER",
        HF_HUB_OFFLINE="1",
    )
    assert patch(env=before) == {
        "engine": {"extraArgs": ["--attention-backend=FLASHINFER"]},
        "env": variables(LD_LIBRARY_PATH="/opt/lib", HF_HUB_OFFLINE="1"),
    }


def test_the_last_variable_leaves_an_empty_list_and_no_null():
    assert patch(env=variables(LD_LIBRARY_PATH="/usr/local/cuda/compat")) == {"env": []}
