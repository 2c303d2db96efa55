import pytest

from vllm_fleet.adoption.secrets import is_secret
from vllm_fleet.compat.confidences import masked, secret_references, spelled_out
from vllm_fleet.compat.diagnosis.quoting import redact
from vllm_fleet.registry.errors import ImageInvalid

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


def test_what_a_spec_spells_out():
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
    assert set(spelled_out(spec)) == {"horse", "read-only", "me:pw", "pw", "one", "two", "three"}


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
