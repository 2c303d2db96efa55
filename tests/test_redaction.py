import pytest

from vllm_fleet.clients.registry.errors import ImageInvalid
from vllm_fleet.controllers.deployment.redaction import masked
from vllm_fleet.manifests.references import secret_references
from vllm_fleet.util.redaction import Redactor, Strictness, is_secret, redact, secrets_in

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


@pytest.mark.parametrize("strictness", Strictness)
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, VALUE) for name in ("DB_PWD", "REDIS_AUTH", "DB_PASS", "GITHUB_PAT", "HF_TOKEN", "API_KEY")),
        *(("VLLM_ANY", prefix + VALUE * 2) for prefix in ("ghp_", "sk-", "glpat-", "hf_")),
    ],
)
def test_a_secret_is_one_in_a_variable_a_script_an_override_and_a_log(name, value, strictness):
    line = f"{name}={value}"
    places = [{"env": [{"name": name, "value": value}]}, {"env": {name: value}}, {"args": [f"{line} run"]}]
    assert is_secret(name, value, strictness)
    assert [each for each in places if VALUE in str(Redactor(strictness=strictness).manifest(each))] == []
    assert VALUE not in redact(line)


@pytest.mark.parametrize(
    "manifest",
    [
        ["pip install sk-learn hf_transfer && run --token $TOKEN --max-tokens 5 --key=$(KEY)"],
        ["download", "--token", "$(HF_TOKEN)", "org/model", "--token", "$HF_TOKEN", "--api-key=${KEY}"],
        ["--tls-key=/etc/tls/tls.key", "--session-key", "x-user-id", "--key", "a/b", "--enable_auth=true"],
        ["export USE_AUTH=false; run", '{"compile_pass": true, "x":1}'],
        {"env": {"PWD": "/app", "PROXY_AUTH": "disabled", "MODEL": "org/hf_llama_3_8b_instruct_awq"}},
    ],
)
def test_a_manifest_that_must_work_keeps_what_only_resembles_a_secret(manifest):
    assert Redactor(strictness=Strictness.USABLE).manifest(manifest) == manifest


def test_a_short_secret_is_not_looked_for_in_a_manifest_that_must_work():
    shown = Redactor(strictness=Strictness.USABLE).manifest(["--api-key", "llama3", "--name", "llama3"])
    assert shown == ["--api-key", "REDACTED", "--name", "llama3"]


@pytest.mark.parametrize(
    "patch",
    [
        *(
            {"env": {"VLLM_ANY": text.format(VALUE)}}
            for text in ("x-honeycomb-key={}", "redis://{}@cache", "postgres://u:a/{}@db", "password: {}")
        ),
        *([flag, "one", VALUE] for flag in ("--api-keys", "--hftoken", "--config.extra.password")),
        ["--loader-config", f'{{"encryption_key":"{VALUE}"}}'],
    ],
)
def test_a_printed_patch_hides_whatever_has_the_shape_of_a_secret(patch):
    assert VALUE not in str(Redactor().manifest(patch))


def test_a_published_report_hides_settings_and_paths_too():
    patch = {"env": {"VLLM_LICENSE": VALUE, "HOOK": f"/services/{VALUE}", "DEBUG": "1"}}
    shown = Redactor(strictness=Strictness.PUBLISHED).manifest(patch)
    assert list(shown["env"].values()) == ["REDACTED", "REDACTED", "1"]


def test_a_key_without_an_end_is_no_reason_to_backtrack():
    """With backtracking over the spaces this would never finish."""
    assert redact(f"bad -----BEGIN PRIVATE KEY-----{' ' * 100_000}").startswith("bad")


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
    assert secrets_in(spec, strictness=Strictness.STATUS) == {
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


@pytest.mark.parametrize("strictness", Strictness)
def test_a_urls_password_of_any_length_is_hidden(strictness):
    url = f"https://user:{VALUE * 100}@packages.example/simple"
    assert is_secret("INDEX_URL", url, strictness)
    assert VALUE not in str(Redactor(strictness=strictness).manifest([f"pip install -i {url}"]))


@pytest.mark.parametrize(
    "script",
    [
        f"curl {'-H a:b ' * 500}-u user:{VALUE}",
        f"-----BEGIN PRIVATE KEY-----\n{VALUE * 2000}\n-----END PRIVATE KEY-----",
    ],
    ids=["curl", "key"],
)
def test_a_long_script_hides_no_less(script):
    assert VALUE not in str(Redactor(strictness=Strictness.USABLE).manifest([script]))


@pytest.mark.parametrize("strictness", Strictness)
def test_a_variable_that_starts_with_a_reference_may_still_spell_out_a_secret(strictness):
    env = [{"name": "DATABASE_URL", "value": f"$(SCHEME)://user:{VALUE}@db"}]
    assert VALUE not in str(Redactor(strictness=strictness).manifest(env))
