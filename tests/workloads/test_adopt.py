import argparse
import json
import shlex
import subprocess

import pytest

from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.validation import valid_deployment
from vllm_fleet.manifests.pod import pod_template, vllm_container
from vllm_fleet.manifests.revision import Revision
from vllm_fleet.manifests.service_adoption import ServiceAdoption
from vllm_fleet.workloads.adopt.convert import convert
from vllm_fleet.workloads.adopt.notes import NotAdoptable

SECRET = "s3cret-value"
LABELS = {"app": "chat"}
SERVE = ["vllm", "serve"]


def deployment(*, pod=None, labels=LABELS, gpus=1, sidecars=(), **container):
    main = {"name": "main", "image": "vllm/vllm-openai:v0.33.0", "args": ["m"], **container}
    main["resources"] = {"limits": {"nvidia.com/gpu": gpus}}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [*sidecars, main], **(pod or {})}}
    spec = {"replicas": 4, "selector": {"matchLabels": labels}, "template": template}
    return {"kind": "Deployment", "metadata": {"name": "chat"}, "spec": spec}


def script(text, **fields):
    return deployment(command=["/bin/bash", "-ec"], args=[text], **fields)


def beside(kind, name="theirs", **spec):
    return {"kind": kind, "metadata": {"name": name}, "spec": spec}


def env(**values):
    return [{"name": k, "value" if isinstance(v, str) else "valueFrom": v} for k, v in values.items()]


def from_secret(key):
    return {"secretKeyRef": {"name": "keys", "key": key}}


def new_template(adoption):
    return pod_template("chat", Revision(valid_deployment(adoption.manifest, "chat").spec))


def new_arguments(adoption):
    return [word.replace("$$", "$") for word in vllm_container(new_template(adoption))["args"]]


def warnings(adoption):
    return " ".join(adoption.notes.warnings)


def as_vllm_reads(arguments):
    parser = argparse.ArgumentParser()
    parser.add_argument("positional", nargs="?")
    parser.add_argument("--tensor-parallel-size", "-tp", type=int, default=1)
    parser.add_argument("--pipeline-parallel-size", "-pp", type=int, default=1)
    parser.add_argument("--gpu-memory-utilization", type=float)
    parser.add_argument("--served-model-name", nargs="+")
    parser.add_argument("--trust-remote-code", action="store_true")
    for flag in ("model", "host", "port", "dtype", "max-model-len", "revision", "chat-template", "seed"):
        parser.add_argument(f"--{flag}")
    parts = (word.partition("=") for word in arguments)
    words = [(a.replace("_", "-") if a.startswith("--") else a) + b + c for a, b, c in parts]
    read = vars(parser.parse_args(words))
    return read | {
        "model": read["model"] or read["positional"],
        "positional": None,
        "host": None,
        "port": None,
    }


@pytest.mark.parametrize("command", [[], SERVE, ["python3", "-m", "vllm.entrypoints.openai.api_server"]])
@pytest.mark.parametrize(
    "line",
    [
        "org/m",
        "--model=/data/ --served-model-name m --host 0.0.0.0 --port 8080 --dtype bfloat16",
        "org/m --gpu_memory_utilization 0.90 --max_model_len=4096 -tp 2 --trust-remote-code",
        "--dtype half org/m --dtype=auto --max-model-len 32k --served-model-name a b --seed -1",
        "org/m -pp 2 --max-model-len -1 --revision 123 --tensor-par 2",
    ],
)
def test_vllm_starts_with_the_same_effective_arguments(command, line):
    adoption = convert(deployment(command=command, args=line.split(), gpus=4))
    assert as_vllm_reads(new_arguments(adoption)) == as_vllm_reads(line.split())


@pytest.mark.parametrize(
    "text",
    [
        'vllm serve "$MODEL" $MORE $EMPTY --seed=${SEED:-7} # --dtype half',
        "set -e\n# It's late\nN=org\nexport M=${N}/x\nvllm serve $M \\\n  --seed 1 2>&1",
        """vllm serve m --chat-template '{"a": "$MODEL; b|c"}' --revision "a \\"b\\" \\$c $MODEL"#d""",
    ],
)
def test_a_script_gives_the_arguments_that_a_real_shell_gives(text):
    variables = {"MODEL": "org/m", "MORE": " --dtype  half ", "EMPTY": ""}
    spy = "vllm() { shift; printf '%s\\0' \"$@\"; }\n"
    real = subprocess.run(["/bin/sh", "-c", spy + text], env=variables, capture_output=True, text=True)
    adoption = convert(script(text, env=env(**variables)))
    assert as_vllm_reads(new_arguments(adoption)) == as_vllm_reads(real.stdout.split("\0")[:-1])


def test_references_expand_as_in_the_kubelet():
    variables = env(ORG={"configMapKeyRef": {"name": "settings", "key": "org"}}, MODEL="$(ORG)/m")
    old = deployment(args=["$(MODEL)", "--chat-template", "$$(MODEL) $(UNSET)"], env=variables)
    settings = {"kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"org": "acme"}}
    assert new_arguments(convert(old, [settings])) == ["acme/m", "--chat-template", "$(MODEL) $(UNSET)"]


def test_a_script_keeps_its_exports_and_names_what_is_left_out():
    adoption = convert(script("pip install x && cd /app; export A=1; B=2; C=$B vllm serve m | tee log"))
    assert adoption.manifest["spec"]["env"] == env(A="1", C="2")
    assert vllm_container(new_template(adoption))["workingDir"] == "/app"
    assert "`pip` is left out" in warnings(adoption)
    assert "`tee` is left out" in warnings(adoption)


@pytest.mark.parametrize(
    "old",
    [
        deployment(args=["m", "--api-key", "$(KEY)"], env=env(KEY=from_secret("api"))),
        deployment(env=env(VLLM_API_KEY=from_secret("api"))),
        script('vllm serve m --api_key="$api"', envFrom=[{"secretRef": {"name": "keys"}}]),
        script("export VLLM_API_KEY=$KEY; vllm serve m", env=env(KEY=from_secret("api"))),
    ],
)
def test_an_api_key_stays_in_its_secret(old):
    assert convert(old).manifest["spec"]["engine"] == {"apiKeySecretRef": {"name": "keys", "key": "api"}}


@pytest.mark.parametrize(
    "old",
    [
        deployment(args=["m", f"--api-key={SECRET}"]),
        deployment(args=["m", "--hf-token", "$(T)"], env=env(T=SECRET)),
        deployment(env=env(HUGGING_FACE_HUB_TOKEN=SECRET)),
        deployment(env=env(HTTPS_PROXY=f"http://user:{SECRET}@proxy")),
        deployment(args=["m", "--kv-transfer-config", json.dumps({"password": SECRET})]),
        script(f"export HF_TOKEN={SECRET}; hf auth login --token {SECRET}; vllm serve m"),
        deployment(sidecars=[{"name": "s", "env": env(AWS_SECRET_ACCESS_KEY=SECRET)}]),
        deployment(sidecars=[{"name": "s", "args": ["--client-secret", SECRET]}]),
        deployment(env=env(AZURE_STORAGE_CONNECTION_STRING=f"AccountName=a;AccountKey={SECRET}")),
        deployment(env=env(API_KEYS=SECRET)),
        *(deployment(env=env(**{name: SECRET})) for name in ("GITHUB_PAT", "DB_PWD", "REDIS_AUTH", "PHRASE")),
        *(
            deployment(env=env(VLLM_ANY=f"{start}{SECRET}.a.b"))
            for start in ("ghp_fake", "nvapi-fake", "eyJ")
        ),
        deployment(sidecars=[{"name": "s", "env": env(PHRASE=SECRET)}]),
        script(f"export PHRASE={SECRET}; vllm serve m"),
        deployment(env=env(PEM=f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n-----END RSA PRIVATE KEY-----")),
        *(
            deployment(pod={"initContainers": [{"name": "i", "args": [line]}]})
            for line in (
                f"git clone https://{SECRET}@example.com/a",
                f"export SECRET_KEY={SECRET}",
                f"curl -u me:{SECRET} example.com",
                f"curl -H 'Authorization: Basic {SECRET}'",
                f"curl -H 'X-API-Key: {SECRET}'",
                f"azcopy copy 'https://example.com/b?sv=1&sig={SECRET}' /data",
                f"aws configure set aws_secret_access_key {SECRET}",
            )
        ),
        deployment(
            pod={"initContainers": [{"name": "i", "args": [f"curl -H 'Authorization: Bearer {SECRET}'"]}]}
        ),
    ],
)
def test_a_literal_secret_is_never_printed(old):
    adoption = convert(old)
    assert SECRET not in repr(adoption)
    assert "Move it" in warnings(adoption)


def test_a_variable_that_vllms_arguments_use_is_a_setting_and_one_in_doubt_is_not():
    old = deployment(args=["$(WEIGHTS)"], env=env(WEIGHTS="org/model", AWS_REGION="eu-west-1", TEAM="search"))
    spec = convert(old).manifest["spec"]
    moved = {"secretKeyRef": {"name": "chat-secrets", "key": "TEAM"}}
    assert spec["model"]["name"] == "org/model"
    assert spec["env"] == env(WEIGHTS="org/model", AWS_REGION="eu-west-1", TEAM=moved)


def test_settings_that_only_sound_secret_are_kept():
    variables = env(HF_HUB_DISABLE_IMPLICIT_TOKEN="1", MAX_TOKENS="512", HF_TOKEN_PATH="/token")
    variables += env(GOOGLE_APPLICATION_CREDENTIALS="/keys/gcp.json", REPO="ssh://git@example.com/a")
    arguments = ["--max-num-batched-tokens", "1024", "--hf-overrides", '{"eos_token": "x"}']
    spec = convert(deployment(args=["m", *arguments], env=variables)).manifest["spec"]
    assert (spec["env"], spec["engine"]["extraArgs"]) == (variables, arguments)


def test_what_has_no_field_reaches_the_pod():
    mounts = [{"name": "data", "mountPath": "/data"}]
    sidecar = {"name": "loader", "image": "loader", "volumeMounts": mounts}
    pod = {"nodeSelector": {"pool": "a"}, "runtimeClassName": "nvidia", "priorityClassName": "high"}
    volume, toleration = {"name": "data", "persistentVolumeClaim": {"claimName": "c"}}, {"operator": "Exists"}
    old = deployment(
        pod=pod | {"volumes": [volume], "tolerations": [toleration]},
        sidecars=[sidecar],
        volumeMounts=mounts,
        env=env(HF_HOME="/data"),
    )
    new = new_template(convert(old))["spec"]
    assert pod.items() <= new.items()
    assert (new["containers"][1], new["volumes"][-1], new["tolerations"][0]) == (sidecar, volume, toleration)
    assert new["containers"][0]["volumeMounts"][-1:] == mounts
    assert "automountServiceAccountToken" not in new


def test_the_new_pods_spread_by_their_own_label():
    rule = {"topologyKey": "zone", "labelSelector": {"matchLabels": LABELS}}
    new = new_template(convert(deployment(pod={"topologySpreadConstraints": [rule]})))
    selector = new["spec"]["topologySpreadConstraints"][-1]["labelSelector"]
    assert selector == {"matchLabels": {"vllmfleet.io/deployment": "chat"}}


@pytest.mark.parametrize("labels", [LABELS, {"app.kubernetes.io/name": "vllm"}])
def test_the_operator_can_adopt_the_service_that_is_named(labels):
    ports = [{"name": "zmq", "port": 5555}, {"name": "web", "port": 80, "targetPort": 9000}]
    service = beside("Service", selector=labels, ports=ports)
    adoption = convert(deployment(labels=labels, args=["m", "--port", "9000"]), [service])
    assert adoption.manifest["spec"]["traffic"] == {"service": {"name": "theirs", "port": 80, "adopt": True}}
    assert (
        ServiceAdoption(VLLMDeployment(**adoption.manifest), service, new_template(adoption)).obstacle is None
    )


def test_what_points_at_the_deployment_is_named():
    selector = {"matchLabels": LABELS}
    related = [
        beside("HorizontalPodAutoscaler", scaleTargetRef={"kind": "Deployment", "name": "chat"}),
        beside("PodDisruptionBudget", selector=selector, minAvailable="50%"),
        beside("NetworkPolicy", podSelector=selector),
        beside("NetworkPolicy", "for-all", podSelector={}),
        beside("Service", "chat", selector={"app": "other"}),
    ]
    adoption = convert(deployment(), related)
    assert all(f"{each['kind']} theirs" in warnings(adoption) for each in related[:3])
    assert "for-all" not in warnings(adoption)
    assert adoption.manifest["spec"]["disruption"] == {"maxUnavailable": 2}
    assert adoption.manifest["spec"]["traffic"] == {"service": {"name": "chat-fleet"}}


def test_a_tilde_is_the_home_folder_where_a_shell_takes_it_so():
    old = script("export A=~/a B='~/b'; vllm serve ~/m --ignore-patterns '*' a~", env=env(HOME="/home/u"))
    spec = convert(old).manifest["spec"]
    assert (spec["model"]["name"], spec["engine"]["extraArgs"]) == (
        "/home/u/m",
        ["--ignore-patterns", "*", "a~"],
    )
    assert spec["env"] == env(HOME="/home/u", A="/home/u/a", B="~/b")


def test_an_image_that_may_never_be_pulled_stays_so():
    assert (
        vllm_container(new_template(convert(deployment(imagePullPolicy="Never"))))["imagePullPolicy"]
        == "Never"
    )


def test_what_also_selects_another_workloads_pods_is_left_to_it():
    tier = {"tier": "gpu"}
    old = deployment(labels=LABELS | tier)
    related = [
        old,
        beside("Deployment", "other", template={"metadata": {"labels": tier}}),
        beside("Service", "all", selector=tier, ports=[{"port": 8000}]),
        beside("PodDisruptionBudget", selector={"matchLabels": tier}, minAvailable=10),
    ]
    adoption = convert(old, related)
    assert adoption.manifest["spec"].keys().isdisjoint({"traffic", "disruption"})
    assert "The Service all also selects the pods of the Deployment other" in warnings(adoption)
    assert "Delete it" not in warnings(adoption)
    own = beside("Service", "own", selector=LABELS, ports=[{"port": 8000}])
    assert convert(old, [*related, own]).manifest["spec"]["traffic"]["service"]["name"] == "own"


def test_a_helm_release_is_warned_of():
    old = deployment()
    old["metadata"]["labels"] = {"app.kubernetes.io/managed-by": "Helm"}
    adoption = convert(old)
    assert "Helm's" in warnings(adoption)
    assert adoption.manifest["metadata"] == {"name": "chat"}


@pytest.mark.parametrize(
    ("old", "cause"),
    [
        (deployment(gpus=0), "no container asks for an NVIDIA GPU"),
        (deployment(image="nginx"), "look like vLLM's"),
        (deployment(args=["m", "--config", "c.yaml"]), "--config"),
        (deployment(args=["m", "--ssl-certfile", "c"]), "plain HTTP"),
        (deployment(args=["--dtype", "half"]), "one model"),
        (deployment(args=["$(M)"], env=env(M=from_secret("m"))), "depends on M"),
        (script(f"A=ab; {'A=$A$A$A$A; ' * 20}vllm serve m"), "variables expand to more than"),
        (deployment(env=env(A0="ab", **{f"A{n + 1}": f"$(A{n})" * 4 for n in range(20)})), "expand to more"),
        (deployment(image=f"me:{SECRET}@example.com/vllm-openai"), r"'me:\[redacted\]@example"),
        (script("vllm serve m -tp $(nproc)"), r"--tensor-parallel-size depends on \$\("),
        (script("if true; then vllm serve m; fi"), "`if`"),
        (script("vllm serve 'm"), "not closed"),
        (script("[ -d /fast ] && export HF_HOME=/fast; vllm serve m"), r"`\[`"),
        (script("vllm serve m --download-dir ~/models"), "--download-dir depends on HOME"),
        (script("vllm serve /models/snapshots/*"), "depends on the files that match"),
        (deployment(sidecars=[{"name": "proxy", "ports": [{"containerPort": 8000}]}]), "container proxy"),
        (deployment(env=[*env(A="1"), {"value": "2"}]), r"env\[1\].name"),
    ],
)
def test_what_would_run_differently_is_refused(old, cause):
    with pytest.raises(NotAdoptable, match=cause):
        convert(old)


@pytest.mark.parametrize(
    "words",
    [
        *(["--greeting", SECRET], [f"--greeting={SECRET}"], ["--greetings", "first", SECRET]),
        *(["-g", SECRET], [f"-greeting={SECRET}"], ["--plugin.greeting", f"two {SECRET}"]),
    ],
)
def test_the_value_of_an_unknown_flag_is_printed_nowhere(words):
    line = shlex.join(words)
    helpers = [
        {"args": words},
        {"command": ["run", *words]},
        {"command": ["sh", "-c", f"mkdir -p data && run \\\n {line}; sleep 1"]},
        {"command": ["sh", "-c", f"su me -c {shlex.quote(f'run {line}')}"]},
        {"command": ["sh", "-c", f"GREETING={shlex.quote(words[-1])} run"]},
        {"readinessProbe": {"exec": {"command": ["python3", "ask.py", *words]}}},
    ]
    olds = [deployment(sidecars=[{"name": "helper", "image": "helper", **each}]) for each in helpers]
    olds += [deployment(args=["m", *words]), script(f"vllm serve m {line}")]
    olds += [deployment(args=["m", "--greeting", "$(WORD)"], env=env(WORD=SECRET))]
    for adoption in map(convert, olds):
        assert SECRET not in str(adoption)
        assert "says REDACTED in its place" in warnings(adoption)


def test_settings_among_flags_are_printed():
    arguments = ["--tool-call-parser", "hermes", "--kv-cache-memory-bytes", "8000000000", "--seed", "123456"]
    arguments += ["--limit-mm-per-prompt", '{"image": 2}', "--allowed-origins", '["*"]', "-O3"]
    command = [
        "env",
        "bash",
        "-eo",
        "pipefail",
        "-c",
        "pip install -U hub && python3 -m fetch --to $DIR -v http://localhost:80/up",
    ]
    old = deployment(args=["m", *arguments], sidecars=[{"name": "a", "image": "a", "command": command}])
    assert "REDACTED" not in str(convert(old))
