import base64
import html
import json
import time
from urllib.parse import quote, quote_plus

import pytest

from vllm_fleet.clients.registry.errors import ImageInvalid
from vllm_fleet.controllers.deployment.redaction import masked
from vllm_fleet.diagnosis.scanner import diagnose_text
from vllm_fleet.manifests.references import secret_references
from vllm_fleet.util.redaction import (
    KnownSecrets,
    Redactor,
    Strictness,
    excerpt,
    is_secret,
    redact,
    secrets_in,
    spellings,
)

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
        *("curl -u admin:{}", "curl -uadmin:{}", "curl --user=admin:{}", "curl --proxy-user :{}"),
        *("Command '['curl', '-u', 'admin:{}']' failed", "sshpass -p {} ssh", "mysql -u root -p{}"),
        *("docker login -u me -p {}", "redis-cli -h cache -a {}", "machine hub login me password {}"),
        *("Cookie: a=b; session={}", "Set-Cookie: id={}; Secure", "'cookie': 'a=b; c={}'", "sessionid={}"),
        *("Authorization: Negotiate {}", 'Proxy-Authorization: Digest user="me", response="{}"'),
        *("X-Auth-Token: {}", "PRIVATE-TOKEN: {}", "auth=('me', '{}')", '"auth": "{}"', "passphrase: {}"),
        *("Server=db;Uid=me;Pwd={};", "<password>{}</password>", "redis://:{}@cache", "amqp://me:a@{}@mq"),
        *("xoxb-1-{0}{0}", "npm_{0}{0}", "sk_live_{0}{0}", "hvs.{0}{0}", "nvapi-{}", "eyJfake{0}.{0}.{0}"),
        *("https://hooks.slack.com/services/T0/B0/{}", "-----BEGIN PRIVATE KEY----- {}", "refused {0}{0}"),
        *(
            "GET https://example.com/a?code={} failed",
            "{{'pw': '{}'}}",
            '"license": "{}"',
            "client_assertion={}",
        ),
        *("UPSTREAM_PHRASE={}", "environ({{'GREETING': '{}'}})", "--greeting={}", "--upstream-login {}"),
        *(
            'password="two words {}"',
            'password="a\\"b {}"',
            "HOME=/root GREETING={}",
            "HF_HOME=/a,GREETING={}",
        ),
    ],
)
def test_it_is_redacted(text):
    assert VALUE not in redact(text.format(VALUE))
    assert VALUE not in str(ImageInvalid(text.format(VALUE)))
    assert VALUE not in diagnose_text(f"RuntimeError: {text.format(VALUE)}").evidence


@pytest.mark.parametrize(
    "text",
    [
        *("Invalid user token. See the docs", "token 151643 is out of range", "prompt_token_ids=[1, 2]"),
        *("the token service auth2.example.com sent no usable token", "token authentication failed"),
        *('secret "llama-3-70b-token" not found', "VLLM_MAX_TOKENS_PER_EXPERT=163840"),
        *("run with NCCL_DEBUG=INFO", "--max-model-len=131072 --dtype=half", "TORCH_USE_CUDA_DSA=1."),
        *("Qwen3VLMoeForConditionalGeneration", "Qwen3VLMoeForCausalLM", "CompressedTensorsW4A16Sparse24"),
        *("undefined symbol: _ZN3c106detail14torchCheckFailEPKcS2_jRKSs", f"vllm@sha256:{'a1' * 32}"),
        *(f"/snapshots/{'a1' * 20}/config.json", "https://registry.example.com:5000/v2/vllm"),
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
        ["--tls-key=/etc/tls/tls.key", "--enable_auth=true"],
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
    assert masked(status, KnownSecrets({"horse", "horse-battery"}).hidden_in) == {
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


@pytest.mark.parametrize(
    "text",
    [
        *('password="{0} {1}"', "'api_key': ['{0}', '{1}']", "https://me:a/{0}{1}@hub", "token {0}{1}"),
        *("sk-{0}{1}", "--{0}-password {1}", "?{0}-signature={1}", "KEY_{2}: {1}"),
    ],
)
def test_no_length_lets_a_secret_through(text):
    assert "fake7" not in redact(text.format("x" * 5000, "fake7", "X" * 5000))


@pytest.mark.parametrize(
    "piece",
    [
        *(
            "eyJ-",
            "sk-",
            "--a",
            "-",
            "a",
            "A",
            "KEY_",
            "KEY1",
            "://a:",
            "://",
            "curl ",
            " -u ",
            " ",
            "token ",
        ),
        *(
            'password="',
            "key=[",
            "cookie:",
            "auth=(",
            "login ",
            "A_B=",
            "HF_A=",
            "_secret_",
            "a1",
            "/a",
            "?a",
        ),
    ],
)
def test_the_time_is_linear(piece):
    """A quadratic pattern takes several seconds over this."""
    text, started = f"curl {piece * (40_000 // len(piece))}", time.process_time()
    redact(text)
    is_secret(text[5:], text[5:])
    spellings(text.encode())
    assert time.process_time() - started < 1


def test_a_key_in_hexadecimal_is_hidden_in_a_message_and_kept_in_a_manifest_where_it_is_a_commit():
    assert redact(f"refused {'fa4e' * 8}.") == "refused [redacted]."
    assert Redactor().manifest(["--code-revision", "fa4e" * 10]) == ["--code-revision", "fa4e" * 10]


@pytest.mark.parametrize("strictness", Strictness)
@pytest.mark.parametrize(
    ("name", "value", "is_shown"),
    [
        *(
            (name, "fake phrase", False)
            for name in ("api-key", "example.com/greeting", "Cookie", "X-Greeting")
        ),
        ("vault.hashicorp.com/agent-inject-token", "fake phrase", False),
        *(("prometheus.io/path", "/metrics", True), ("sidecar.istio.io/proxyCPU", "100m", True)),
        *(
            ("Host", "chat.example.com", True),
            ("Accept", "text/plain", True),
            ("example.com/on", "true", True),
        ),
    ],
)
def test_an_annotation_or_a_header_is_shown_only_if_it_is_a_setting(name, value, is_shown, strictness):
    pod = {"annotations": {name: value}, "httpHeaders": [{"name": name, "value": value}]}
    shown = Redactor(strictness=strictness).manifest(pod)
    expected = value if is_shown else "REDACTED"
    assert shown == {"annotations": {name: expected}, "httpHeaders": [{"name": name, "value": expected}]}


def test_a_value_in_doubt_is_not_hidden_where_a_label_repeats_it():
    metadata = {"annotations": {"team": "ml-platform"}, "labels": {"team": "ml-platform"}}
    shown = Redactor(strictness=Strictness.USABLE).manifest(metadata)
    assert shown == {"annotations": {"team": "REDACTED"}, "labels": {"team": "ml-platform"}}


def test_a_printed_patch_shows_a_flags_value_only_if_it_is_a_setting():
    arguments = ["--greeting", "fake", "--other=fake", "--seed", "7", "--tool-call-parser", "hermes", "-O3"]
    assert Redactor().manifest(arguments) == ["--greeting", "REDACTED", "--other=REDACTED", *arguments[3:]]


def test_the_secrets_that_become_files():
    some = {"name": "some", "items": [{"key": "a", "path": "x"}, {"key": "b", "path": "y"}]}
    volumes = [
        {"secret": {"secretName": "whole", "optional": True}},
        {"projected": {"sources": [{"secret": some}, {"configMap": {"name": "settings"}}]}},
    ]
    assert set(secret_references({"volumes": volumes})) == {("whole", None), ("some", "a"), ("some", "b")}


@pytest.mark.parametrize(
    ("content", "printed", "shown"),
    [
        ("line-one\r\nline-two\n", "bad line-two!", "bad [redacted]!"),
        ('{"endpoint": "fakevalue"}', "no endpoint fakevalue", "no endpoint [redacted]"),
        ("# the deployment\nphrase: fakevalue", "deployment fakevalue", "deployment [redacted]"),
        ("db:5432:app:me:fakevalue", "bad fakevalue", "bad [redacted]"),
        ("fake  two\twords", "bad fake two words", "bad [redacted]"),
        ("fake\\one", "bad b'fake\\\\one'", "bad b'[redacted]'"),
        ("fake one", f"{base64.b64encode(b'fake one').decode()} fake%20one", "[redacted] [redacted]"),
        ("fake-and-very-long-indeed", "bad fake-and-very-lo...", "bad [redacted]..."),
        ("fake-and-very-long-indeed", "...very-long-indeed is bad", "...[redacted] is bad"),
        ("fake", "fake, not faked", "[redacted], not faked"),
        ("true", "true", "true"),
        ("https://fake@example.com/org/a-long-model-name", "org/a-long-model-name", "org/a-long-model-name"),
    ],
)
def test_a_secrets_value_is_hidden_however_it_is_printed(content, printed, shown):
    secrets = KnownSecrets(spellings(content.encode()), ["org/a-long-model-name"])
    assert secrets.hidden_in(printed) == shown
    assert secrets.hidden_in(shown) == shown


def test_a_cut_leaves_no_short_piece_of_a_word():
    assert excerpt("one fakevalue two", 0, 10) == "one "
    assert excerpt("one fakevalue two", 6, 17) == " two"
    assert excerpt("one fakevalue two", 4, 13) == "fakevalue"


ENCODINGS = {
    "hex": lambda text: text.encode().hex(),
    "hex in a longer word": lambda text: f"0xA{text.encode().hex().upper()}",
    "hex with colons": lambda text: text.encode().hex(":"),
    "hex with spaces": lambda text: text.encode().hex(" "),
    "numbers": lambda text: str(list(text.encode()))[1:-1],
    **{
        f"base64 after {n}": lambda text, n=n: base64.b64encode(b"u" * n + text.encode()).decode()
        for n in (1, 2)
    },
    "base64 for URLs": lambda text: base64.urlsafe_b64encode(text.encode()).decode().rstrip("="),
    "base32": lambda text: base64.b32encode(text.encode()).decode(),
    "URL": quote,
    "form": quote_plus,
    "URL twice": lambda text: quote(quote(text)),
    "JSON": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "JSON in JSON": lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    "ascii": lambda text: ascii(text)[1:-1],
    "bytes": lambda text: repr(text.encode())[2:-1],
    "HTML": html.escape,
}


@pytest.mark.parametrize(
    "secret", ['a "b"/c&d\\e', "\xe9t\xe9?>?>~\U0001f511", "fake phrase, and a long one"]
)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_known_secret_is_hidden_in_any_encoding(secret, encoding):
    shown = KnownSecrets([secret]).hidden_in(f"got {ENCODINGS[encoding](secret)} in 0x7f3a5c2d10, 50%25")
    assert shown == "got [redacted] in 0x7f3a5c2d10, 50%25"


def test_an_encoded_secret_is_hidden_when_it_is_cut_short():
    assert KnownSecrets(["fake-and-long"]).hidden_in(f"{b'fake-and-'.hex()}6...") == "[redacted]..."


WORD = "plumtree7horse"


def in_a_script(script):
    return {"command": ["sh", "-c"], "args": [script]}


@pytest.mark.parametrize("strictness", Strictness)
@pytest.mark.parametrize(
    "manifest",
    [
        *(
            {"command": [*start, WORD]}
            for start in (["login"], ["run", "--port", "80"], ["env", "A=1", "run"])
        ),
        *({"command": start, "args": [WORD]} for start in ([], ["run"], ["run", "-p"])),
        {"command": ["python3", "-c", f"from hub import login; login('{WORD}')"]},
        *(
            in_a_script(script.replace("@@", WORD))
            for script in (
                *("echo @@ | login --password-stdin", "login <<< @@", "cat > /key <<'END'\n@@\nEND\nls"),
                *(
                    "run <<END @@\na\nEND",
                    "pw=@@; run $pw",
                    "A=1 run @@",
                    "X=$(echo @@)",
                    'run --x "$(echo @@)"',
                    "run $(USER) @@",
                ),
                *("run --x ${A:-@@}", "# it's @@\nls", '[ "$A" = @@ ]', "pip config set global.x @@"),
                *(
                    "if true; then run 2>&1 @@; fi",
                    "bash -c 'run @@'",
                    """python -c 'f("@@")'""",
                    "run $A:@@",
                ),
            )
        ),
        {"csi": {"volumeAttributes": {"sas": WORD}}},
        {"flexVolume": {"options": {"password": WORD}}},
        *(
            {"env": {"APP_CONFIG": value.replace("@@", WORD)}}
            for value in ('{"a": {"pw": "@@"}}', "password: @@", "https://h/x?a=1&code=@@", "udp://@@@h/1")
        ),
        {"env": {"APP_DIR": f"/Zq81xLm02PwT7/{WORD}/Zq81xLm02P"}},
        {"extraArgs": ["--model-loader-extra-config", f'{{"encryption_key": "{WORD}"}}']},
        {"extraArgs": ["--model-loader-extra-config.s3_key", WORD]},
        {"annotations": {"vault.hashicorp.com/agent-inject-command-a": f"login {WORD}"}},
        {"name": f"me:{WORD}@registry.example.com/vllm:1"},
    ],
)
def test_what_is_not_known_to_be_a_setting_is_hidden_wherever_it_stands(manifest, strictness):
    assert WORD not in str(Redactor(strictness=strictness).manifest(manifest))


@pytest.mark.parametrize(
    "manifest",
    [
        {"command": ["hf", "download", "Qwen/Qwen2.5-7B-Instruct", "--local-dir", "/models"]},
        {"command": ["aws", "s3", "sync", "s3://bucket/llama", "."]},
        {"command": ["python3", "-u", "proxy.py"], "args": ["$(MODEL)", "8000"]},
        {"command": ["/bin/bash", "-c", "--"], "args": ["while true; do sleep 30; done"]},
        {"command": ["python", "-c", "import hub; hub.download('org/model', local_dir='/models')"]},
        {"command": ["gcloud", "storage", "cp", "-r", "gs://bucket/llama", "/models", "--exclude", "*.pth"]},
        {"command": ["nginx", "-g", "daemon off;"]},
        in_a_script("nc -z redis 6379 && sysctl -w vm.swappiness=0 && wait-for redis.ml.svc:6379"),
        {"extraArgs": ["--kv-events-config", '{"endpoint":"tcp://*:5557","topic":"kv@pod@model"}']},
        {"args": ["serve", "--config", "/etc/proxy.yaml"]},
        in_a_script(
            '#!/bin/sh\nset -eu\ncd /data; [ -f "$DIR/config.json" ] || git clone https://a.io/b.git'
        ),
        in_a_script("until nc -z localhost 6379; do sleep 1; done; exec nginx > /dev/null 2>&1"),
        in_a_script('for file in /models/*; do cat "${file}"; done; run --dir ${DIR:-/models}'),
        {"csi": {"volumeAttributes": {"bucketName": "weights", "mountOptions": "implicit-dirs"}}},
        {"csi": {"volumeAttributes": {"secretProviderClass": "vault"}}},
        {"extraArgs": ["--kv-transfer-config", '{"kv_connector": "NixlConnector", "kv_role": "kv_both"}']},
        {"extraArgs": ["--speculative-config", '{"method": "eagle", "model": "org/draft"}']},
        {"extraArgs": ["--lora-modules", '{"name": "sql", "path": "org/sql", "base_model_name": "chat"}']},
        {
            "extraArgs": [
                "--hf-overrides.rope_scaling.rope_type",
                "yarn",
                "--max-num-batched-tokens",
                "131072",
            ]
        },
        {"env": {"CACHE_URL": "redis://cache:6379/0?ssl=true&timeout=5", "VLLM_MOE_MAX_TOKENS": "163840"}},
        {"args": ["--image-name", f"vllm:v1@sha256:{'a1' * 32}"]},
    ],
)
def test_ordinary_settings_stay_in_a_manifest_that_must_work(manifest):
    assert Redactor(strictness=Strictness.USABLE).manifest(manifest) == manifest


@pytest.mark.parametrize(
    "name", ["VLLM_LICENSE", "VLLM_ADMIN_KEYS", "HF_TOKEN2", "RAY_REDIS_PW", "WEBHOOK_URL"]
)
def test_no_prefix_or_suffix_makes_a_setting_of_a_secrets_name(name):
    manifest = {"env": {name: WORD}}
    assert WORD not in str(Redactor().manifest(manifest)) + redact(f"{name}={WORD}")
    assert secrets_in(manifest, strictness=Strictness.STATUS) == {WORD}


def test_status_hides_a_commands_word_unless_prose_may_have_it_too():
    script = in_a_script(f"echo Starting deployment; login {WORD}")
    assert secrets_in(script, strictness=Strictness.STATUS) == {WORD}
