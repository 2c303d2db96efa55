import pytest

from vllm_fleet.compat.images.reference import ImageReference, InvalidReference

DIGEST = "sha256:" + "a" * 64
OTHER = "sha256:" + "b" * 64


@pytest.mark.parametrize(
    ("text", "normalised"),
    [
        ("ubuntu", "docker.io/library/ubuntu"),
        ("localhost:5000", "docker.io/library/localhost:5000"),
        ("vllm/vllm-openai:v0.11.0", "docker.io/vllm/vllm-openai:v0.11.0"),
        ("index.docker.io/ubuntu:RC_1", "docker.io/library/ubuntu:RC_1"),
        ("registry-1.docker.io/vllm/x", "docker.io/vllm/x"),
        ("localhost/x", "localhost/x"),
        ("Registry.Example.com:5000/a__b/c--d", "registry.example.com:5000/a__b/c--d"),
        (f"[::1]:5000/x:1@{DIGEST}", f"[::1]:5000/x:1@{DIGEST}"),
    ],
)
def test_references_are_normalised(text, normalised):
    assert str(ImageReference.parse(text)) == normalised
    assert ImageReference.parse(text) == ImageReference.parse(normalised)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("vllm/vLLM", "upper case"),
        ("VLLM/vllm", "upper case"),
        ("vllm/x\n", "spaces"),
        ("https://example.com/x", "URL scheme"),
        ("x@sha256:abc", "digest must"),
        ("x@", "digest must"),
        (DIGEST, "needs a name"),
        ("x:", "tag must"),
        ("x:é", "tag must"),
        (":1", "each part"),
        ("example.com/a/../b", "each part"),
        ("example.com:99999/x", "host name"),
        ("a" * 256, "longer"),
    ],
)
def test_a_bad_reference_names_its_cause(text, cause):
    with pytest.raises(InvalidReference, match=cause):
        ImageReference.parse(text)


def test_pinning_keeps_the_spelling_and_the_tag():
    assert ImageReference.parse("vllm/x:1").pinned(DIGEST) == f"vllm/x:1@{DIGEST}"
    assert ImageReference.parse(f"vllm/x@{OTHER}").pinned(DIGEST) == f"vllm/x@{DIGEST}"


@pytest.mark.parametrize(
    ("text", "pattern", "expected"),
    [
        ("docker.io/vllm/x:1-cu129", "vllm/x:*-cu129", True),
        ("vllm/x:1", "vllm/x:*-cu129", False),
        ("vllm/x:1", "index.docker.io/vllm/x", True),
        ("vllm/x", "vllm/x:latest", True),
        (f"vllm/x@{DIGEST}", "vllm/x:latest", False),
        ("vllm/x", "docker.io/*", True),
        ("example.com/vllm/x", "vllm/*", False),
        ("example.com/ml/a/b:1", "example.com/ml/*", True),
        ("example.com:5000/ml/a", "example.com:5000/ml/*", True),
        ("[::1]:5000/a", "[::1]:5000/*", True),
        ("docker.io/example.com/ml/a", "example.com/ml/*", False),
        ("eu.example.com/ml/a", "*.example.com/ml/*", True),
        ("other.io/x.example.com/ml/a", "*.example.com/ml/*", False),
        ("example.com/ml/a:1", "*", True),
        ("example.com/ml/a:1", "*/a:1", True),
        (f"vllm/x:1@{DIGEST}", DIGEST, True),
        (f"vllm/x:1@{DIGEST}", f"vllm/x@{OTHER}", False),
        ("vllm/x:1", DIGEST, False),
        ("vllm/x:1", "", False),
    ],
)
def test_matching(text, pattern, expected):
    assert ImageReference.parse(text).matches(pattern) is expected
