import pytest

from vllm_fleet.clients.registry.errors import ImageInvalid
from vllm_fleet.controllers.deployment.redaction import masked
from vllm_fleet.manifests.references import secret_references
from vllm_fleet.util.redaction import Redactor, is_secret, redact

VALUE = "Zq81xLm02PwT7"


@pytest.mark.parametrize(
    "text",
    [
        *(
            "Invalid user token {}",
            "Invalid user token '{}'.",
            "the API key is {}",
            "wrong password {} for me",
        ),
        *("password: {}", "password:{}", "Password = {}", "passwd: {}"),
        *("HF_TOKEN_RO={}", "'HF_TOKEN_RO': '{}'", "API_KEY2={}", "DB_PASSWORD_OLD: {}"),
    ],
)
def test_it_is_redacted(text):
    assert VALUE not in redact(text.format(VALUE))
    assert VALUE not in str(ImageInvalid(text.format(VALUE)))


@pytest.mark.parametrize(
    "text",
    [
        *("Invalid user token. See the docs", "token 151643 is out of range", "prompt_token_ids=[1, 2]"),
        *("the token service auth2.example.com sent no usable token", "token authentication failed"),
        *('secret "llama-3-70b-token" not found', "VLLM_MAX_TOKENS_PER_EXPERT=163840"),
    ],
)
def test_it_stays(text):
    assert redact(text) == text


def test_a_name_may_go_on_after_the_telling_word():
    assert is_secret("HF_TOKEN_RO", VALUE)
    assert not is_secret("HF_TOKEN_PATH", "/var/run/hub")


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, VALUE) for name in ("DB_PWD", "REDIS_AUTH", "DB_PASS", "GITHUB_PAT", "HF_TOKEN", "API_KEY")),
        *(("VLLM_ANY", prefix + VALUE * 2) for prefix in ("ghp_", "sk-", "glpat-", "hf_")),
    ],
)
def test_a_secret_is_one_in_a_variable_a_script_an_override_and_a_log(name, value, strict):
    line = f"{name}={value}"
    places = [{"env": [{"name": name, "value": value}]}, {"env": {name: value}}, {"args": [f"{line} run"]}]
    assert is_secret(name, value, strict=strict)
    assert [each for each in places if VALUE in str(Redactor(strict=strict).manifest(each))] == []
    assert VALUE not in redact(line)


def test_a_printed_manifest_keeps_what_only_resembles_a_secret():
    script = "pip install sk-learn hf_transfer && run --token $TOKEN --max-tokens 5 --key=$(KEY)"
    manifest = {"args": [script], "env": [{"name": "PWD", "value": "/app"}]}
    assert Redactor().manifest(manifest) == manifest


def test_the_secrets_of_a_spec():
    variables = {
        "UPSTREAM_LOGIN": "horse",
        "HF_TOKEN_RO": "read-only",
        "VLLM_PROXY": "http://me:pw@proxy",
        "VLLM_ATTENTION_BACKEND": "FLASH_ATTN",
        "HOME": "/home/vllm",
        "KEY": "$(OTHER)",
        "DEBUG": "1",
    }
    spec = {
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "engine": {"extraArgs": ["--api-key", "one", "two", "--max-num-seqs", "many", "--hf-token=three"]},
    }
    assert Redactor(spec, strict=True).secrets == {
        "horse",
        "read-only",
        "me:pw",
        "pw",
        "one",
        "two",
        "three",
    } | {variables["VLLM_PROXY"]}


def test_the_secrets_that_become_variables():
    container = {"envFrom": [{"secretRef": {"name": "all"}}, {"configMapRef": {"name": "settings"}}]}
    spec = {
        "model": {"tokenSecretRef": {"name": "hub", "key": "token"}},
        "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "one", "key": "a"}}}],
        "podTemplate": {"spec": {"containers": [container]}},
    }
    assert set(secret_references(spec)) == {("hub", "token"), ("one", "a"), ("all", None)}


def test_only_prose_is_masked_and_the_longest_secret_first():
    status = {"image": "horse", "history": [{"message": "horse-battery, horse"}]}
    assert masked(status, {"horse", "horse-battery"}) == {
        "image": "horse",
        "history": [{"message": "[redacted], [redacted]"}],
    }
