"""Seeded properties of the version, label and image-reference parsers."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.compat.samples import image, labels
from vllm_fleet.compat.images.reference import ImageReference, InvalidReference
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.nodes.gfd import MEMORY, read_labels
from vllm_fleet.compat.nodes.node import gpu_node
from vllm_fleet.compat.nodes.providers import GPU_MODEL_LABELS
from vllm_fleet.compat.verdict import judge
from vllm_fleet.compat.versions import Version

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
parts = st.lists(st.integers(0, 999), min_size=1, max_size=4)
noise = st.text("0159.-_ gbxU\n٣²", max_size=24) | st.sampled_from(["", "unknown", "-1", "9" * 63])
KEYS = sorted({*labels(), *labels(deprecated=True), MEMORY, "nvidia.com/gpu.replicas", *GPU_MODEL_LABELS})


@seeded
@given(parts, parts)
def test_versions_order_as_zero_padded_numbers(left, right):
    first, second = (Version.of(*(f"{part:02}" for part in each)) for each in (left, right))
    padded = [each + [0] * (4 - len(each)) for each in (left, right)]
    assert (first < second, first == second) == (padded[0] < padded[1], padded[0] == padded[1])
    assert len({first, Version.of(*left, 0)}) == 1


@seeded
@given(noise)
def test_a_version_is_ascii_numbers_and_prints_as_written(text):
    is_version = all(part.isascii() and part.isdigit() and len(part) <= 9 for part in text.split("."))
    version = Version.parse(text)
    assert (version and str(version)) == (text if is_version else None)


@seeded
@given(st.integers(400, 999), st.lists(st.text("0169", min_size=1, max_size=3), max_size=2), st.booleans())
def test_a_driver_of_any_length_is_read_back_in_either_spelling(branch, rest, deprecated):
    driver = ".".join([str(branch), *rest])
    assert str(read_labels(labels(driver=driver, deprecated=deprecated)).driver.value) == driver


@seeded
@given(st.dictionaries(st.sampled_from(KEYS), noise, min_size=4))
def test_no_labels_break_the_reader_or_pass_without_facts(node_labels):
    manifest = {"metadata": {"name": "n", "labels": node_labels | {"nvidia.com/gpu.present": "true"}}}
    facts = Fleet((), [gpu_node(manifest)]).class_of("n").facts
    assert judge(image(), facts).verdict != "Native" or (facts.cuda and facts.capability)
    assert facts.driver is None or facts.driver.value.major > 0


@seeded
@given(
    st.sampled_from(["ghcr.io", "localhost", "localhost:5000", "10.0.0.1:443", "a.example.com"]),
    st.lists(st.sampled_from(["vllm", "a-b", "a__b", "x.y", "0"]), min_size=1, max_size=3),
    st.none() | st.sampled_from(["latest", "v0.33.0-cu129", "_A", "5000"]),
    st.none() | st.binary(min_size=32, max_size=32).map(lambda raw: f"sha256:{raw.hex()}"),
)
def test_a_reference_splits_into_what_it_was_made_of(registry, path, tag, digest):
    repository = "/".join(path)
    text = f"{registry}/{repository}" + (f":{tag}" if tag else "") + (f"@{digest}" if digest else "")
    reference = ImageReference.parse(text)
    assert (reference.registry, reference.repository, reference.digest) == (registry, repository, digest)
    assert reference.version == (digest or tag or "latest")


@settings(seeded, max_examples=200)
@given(st.text("ab0A./:@-_ ", max_size=12))
def test_any_text_is_refused_with_a_reason_or_means_the_same_when_printed(text):
    try:
        reference = ImageReference.parse(text)
    except InvalidReference as error:
        problem = str(error)
    else:
        again = ImageReference.parse(str(reference))
        assert (again.name, again.version) == (reference.name, reference.version)
        return
    assert problem
