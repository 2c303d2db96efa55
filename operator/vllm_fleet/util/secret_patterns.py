"""The redactor's tables: the names and shapes of secrets, and those of settings.

No bound on a length may let a longer secret through, and each pattern takes time linear in the text.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

Span = tuple[int, int]

_TOKEN = r"(?<![be]os_)(?<!pad_)(?<!end_)(?<!start_)token"
_WORD = rf"(?:{_TOKEN}|(?:api|access|account|secret|private)[-_]?key|pass(?:word|wd|phrase)|secret)"
_SUFFIX = "pat|pass|pwd|auth"
SECRET_NAME = re.compile(
    rf"(?i)(^|[-_./])(token|(api)?key|api_keys|key_id|secret|pass(word|wd|phrase)|credentials?|{_SUFFIX})$"
    r"|^(?!\w*(file|path|dir|name)$)(?=\w+$)(\w*_)?(hf_token|(access|auth|api)_token|api_?key|secret|password)_\w"
)
LOOSE_SECRET_NAME = re.compile(
    rf"(?i)(?:(?:^|[-_])(?:key|{_SUFFIX})|token|apikey|secret|passw(?:or)?d|credentials?)(?:$|[-_\d])"
)
SECRET_FLAG = re.compile(rf"(?i)--(?:[\w-]*[-_])?(?:{_WORD}|pass|pwd|login|credentials?)")
LOOSE_SECRET_FLAG = re.compile(r"(?i)--.*(?:token|(?:key|secret|password)s?)")

_SWITCH = "[01]|true|false|yes|no|on|off|none|enabled|disabled|optional|required|basic|oidc|oauth2?|jwt"
SWITCH_OR_REFERENCE = re.compile(rf"(?i)|{_SWITCH}|\$\(\w+\)")
KEY_FILE = re.compile(r"(/[\w.-]+)+\.(json|pem|key)")
PATHS = re.compile(r"(?:/[-\w.]*)+(?::(?:/[-\w.]*)+)*")
# Diagnoses quote these, so their values stay readable.
ENGINE_VARIABLE = re.compile(
    r"(?:VLLM|HF|NCCL|CUDA|NVIDIA|(?:PY)?TORCH|TRITON|FLASHINFER|OMP|LD|UCX|GLOO)_\w+"
)
SETTING_NAME = re.compile(
    r"""(?xi)
        ^(?:(?:LC|XDG|RAY|MKL|NIXL|LMCACHE|TRANSFORMERS|TOKENIZERS|RUST)_|PYTHON|GO(?:MAX|MEM|GC)|--(?:max|min|num)-)
      | ^(?:TZ|LANG|TERM|USER|ACCEPT(?:-\w+)?|USER-AGENT)$
      | (?:^|[-_./])(?:
            addr(?:ess)?|backend|bucket|class|cluster|config|device|dir|domain|d?type|endpoint|env|environment
          | file|format|home|host|impl|interval|level|limit|loras?|method|middleware|mode|model|modules|name
          | namespace|overrides|parser|path|policy|ports?|profile|protocol|proxy|quantization|region|repo
          | revision|role|runner|scheme|size|stage|task|template|timeout|tokenizer|upstream|ur[il]
          | version|zone
            # In vLLM's JSON settings, and in those of volumes.
          | architectures|connector|effort|engine_id|ip|mount_options|ops|publisher|quant_algo|severity|topic
          | (?:[be]os|pad)_token|reasoning_(?:start|end)_str
        )$
        # Annotations that Kubernetes, meshes, scrapers and injectors read.
      | (?:^|\.)(?:kubernetes\.io|k8s\.io|prometheus\.io|istio\.io|linkerd\.io|cncf\.io|karpenter\.sh
          | nvidia\.com|opentelemetry\.io|hashicorp\.com|stakater\.com|amazonaws\.com)/
      | ^(?:checksum|gke-gcsfuse)/
    """
)
# The rest of vLLM 0.32's flags whose values are no small numbers.
_SETTING_FLAG = re.compile(
    r"""(?x)
        ^--(?:allowed|cpu-offload|cudagraph|kv-cache|limit-mm|numa|offload|ssl-c\w+)\b
      | ^--(?:.*[-_])?(?:algo|algorithm|cls|convert|ids|kwargs|patterns|plugin|priority|processors|seed
          |strategy|threshold|traces|utilization)$
      | ^-(?:q|cc|ac|sc)\b
    """
)
# No prefix or suffix makes a setting of these.
_NO_SETTING_NAME = re.compile(
    rf"(?i)(?:^|[-_./])(?:(?:keys?|(?<![be]os_)(?<!pad_)token|tokens|pw|pin|licen[sc]e|secrets?|{_SUFFIX})\d*$"
    r"|(?:web)?hook[-_](?:ur[il]|endpoint)|snippet$|inject-command)"
)
_COUNT_OF_TOKENS = re.compile(r"(?i).*tokens=\d+[km]?")
# These take no secret that has not the shape of one.
PLAIN_PROGRAM = re.compile(
    r"pip3?|apt(?:-get)?|apk|dnf|yum|mkdir|cp|mv|rm|ln|ls|chmod|chown|tar|find|set|p?kill|cd|cat|touch|unset"
    r"|nc|nslookup|dig|getent|sysctl|nginx"
)
# What stands before a program.
WRAPPER = re.compile(r"if|then|elif|else|while|until|do|[!{]|exec|env|sudo|time|nohup|tini|dumb-init")
# Among a command's words that follow no flag: subcommands, signs, files, repositories and addresses.
_OPERAND = re.compile(
    r"""(?x)
        add|agent|apply|auth|cache|checkout|clone|config|configure|copy|cp|create|download|fetch|get|gs|in
      | init|install|lfs|list|login|ls|ping|proxy|pull|quit|reload|rsync|run|s3|serve|server|set|start|status
      | stop|storage|sync|update|upgrade|wait|infinity|pipefail|\W{0,3}|%s(?:\\n)?
      | [-\w.*]*(?:/[-\w.*]*)+
      | [-\w.*]+\.(?:py|sh|js|json|ya?ml|toml|conf|txt|log|tar|t?gz|zip|bin|gguf|safetensors)
      | [a-z][a-z0-9]*://\S+
    """
)
INTERPRETER = re.compile(r"(?:ba|da|a|z)?sh|python[\d.]*")
# A small number, an amount, where something listens, or which files to fetch.
SETTING_VALUE = re.compile(
    r"-?\d{1,5}(?:\.\d+)?(?:[kKMGT]i?B?|m|[nm]?s|h|%)?|(?:localhost|\d{1,3}(?:\.\d{1,3}){3})?(?::\d{1,5})?"
    r"|[a-z]+://[-a-z0-9.]+(?::\d+)?/?|[~.]/[-\w./]*"
    r"|https?://(?:localhost|127\.0\.0\.1)(?::\d+)?/[-a-z0-9/]*"
    r"|(?:s3|gs|hf)://[-\w./*]+|\*\.\w+|[-\w]+/\*|(?:[-a-z0-9]++\.){2}svc(?:\.cluster\.local)?(?::\d+)?"
)

# A token starts a word, or follows an escape that ends in a letter or a digit.
_START = r"(?:\b|(?<=\\[nrt])|(?<=%\w\w)|(?<=%25\w\w)|(?<=\\x\w\w)|(?<=\\u\w{4}))"
_PREFIX = "(?:sk-|nvapi-|glpat-)"
_OTHER_PREFIX = r"(?:gh[pousr]_|[sr]k_(?:live|test)_|xox[a-z]-|npm_|gsk_|dckr_pat_|hv[sb]\.|pypi-Ag)"
_QUOTED = r"""\[[^\]]*+\]?|\\"[^"]*+"?|"(?:\\.|[^"\\])*+"?|'[^']*+'?"""
_VALUE = rf"({_QUOTED}|[^\s&]+)"
# What a quote opens goes on to the closing one, spaces included.
_ARGUMENT = r"""["']?((?<=")[^\s"$-][^"\n]*|(?<=')[^\s'$-][^'\n]*|[^\s"'$-][^\s"'&]*)"""
_FLAG_START = r"--(?:(?!--)[-\w.])*"
_LOOSE_FLAG = rf"{_FLAG_START}(?:key|token|secret|password)"
# Between two words, in a command line or in the list that Python prints of one.
_GAP = r"""(?:["'],)?[ ]"""


def _option(programs: str, option: str) -> str:
    """Up to an option that takes a secret only in these programs."""
    return rf"\b(?:{programs})\b(?:(?!\b(?:{programs})\b)[^\n;|])*?[ \"'](?:{option})"


# Each has one group: the secret. None matches a reference, which starts with a dollar sign.
_SHAPES = (
    rf"{_START}({_PREFIX}(?=[-\w]{{0,200}}[A-Z0-9]|[-\w]{{200}})[-\w]{{16,}}|github_pat_\w+)",
    rf"{_START}({_OTHER_PREFIX}(?!config_)[-\w]{{16,}})",
    rf"{_START}((?:AKIA|ASIA)[A-Z0-9]{{16}}|eyJ[-\w]{{8,}}(?:\.[-\w.]+)?|AIza[-\w]{{10,}}|ya29\.[-\w.]+)",
    r"(\bhf_[A-Za-z0-9]{20,}|hf_[A-Za-z0-9]{30,})",
    r"://[^/\s:@]*+:(?!\d++[\"'])([^/\s@$][^/\s]*)@",
    r"://([^/\s:@$]{8,})@",
    r"(?<![^\s\"'=])[-\w.]++:([^\s/@:$]++)@(?!sha\d+:)[-\w]++[.(]",
    r"(?:hooks\.slack\.com/\w+|discord(?:app)?\.com/api/webhooks|webhook\.office\.com/\w+)/([^\s\"'$]+)",
    r"(?i)[?&](?:sig|key|[\w-]*signature)=([^\s\"'&$]+)",
    _option("curl", "-[uU]|--(?:proxy-)?user") + rf"(?:{_GAP}|=)? *+[\"']?[^\s:\"']*+:([^\s\"'$][^\s\"']*)",
    _option("sshpass|(?:docker|podman|oras|registry|az) login", "-p") + rf"(?:{_GAP})? *+{_ARGUMENT}",
    _option("mysql|mysqldump|mariadb", "-p") + _ARGUMENT,
    _option("redis-cli", "-a") + rf"{_GAP} *+{_ARGUMENT}",
    r"(?:\bBearer|(?i:authorization[:=] *(?:basic|token)|(?:api-key|-token):|configure set \w*key))"
    r" +([^\s\"'$][^\s\"']*)",
    r"(?i)\bcookie[\"']?: *+[\"']?([-\w.]++=[^\s\"'$][^\n\"']*)",
    r"(?s)(?<!END )(?<!END RSA )(?<!END EC )(?<!END OPENSSH )PRIVATE KEY-----\s*+((?:(?!-----).)++)",
    rf"(?i)(?:{_FLAG_START}(?<=[-_.]){_WORD} +|{_WORD}(?:=|\": *)){_ARGUMENT}",
    rf"(?:_(?:{_SUFFIX.upper()})|;(?i:pwd))=[\"']?(?!(?i:{_SWITCH})\b)([^\s\"'$-][^\s\"'&;]*)",
)
_LOOSE_SHAPES = (
    rf"{_START}({_PREFIX}[-\w]+|hf_(?!hub_|overrides|config|token\b|transfer|xet\b)\w+)",
    r"://([^/\s]+|[^/\s:]++:(?!\d+/)(?:(?!://)\S)+?)@",
    # A flag may take several values, so all go up to the next flag: in a list, then in a command line.
    rf"""{_LOOSE_FLAG}\\?["'],\s*(\\?["'](?!--)[^"']*["'](?:,\s*\\?["'](?!--)[^"']*["'])*)""",
    rf"{_LOOSE_FLAG}(?:=|\s+)((?!--)\S+(?:\s+(?!--)\S+)*)",
    rf"(?i){_FLAG_START}(?<=[-_.])(?:{_SUFFIX}|login|credentials?)(?:=|{_GAP})(?!--){_VALUE}",
    r"(?i)\b(?:cookies?|authorization)\\?[\"']?[:=] *+(?!(?:bearer|basic|token) )"
    rf"({_QUOTED}|[^\n]+)",
    r"(?i)<(?:password|secret|token|api-?key)>([^<]+)",
    r"(?i)\b(?:auth=|BasicAuth)\([^,()]*+, *([^)]+)",
    r"\blogin \S+ password (\S+)",
    rf"""(?xi)(?:
        \bbearer\s+ | authorization["']?:\s*["']?(?:basic|token)\s+
      | (?:key|token|secret|pass(?:word|wd|phrase)|signature|credentials?|session_?id|\b(?:sig|pwd?|pass|auth)
          |licen[sc]e|_assertion
          |(?-i:_(?:{_SUFFIX.upper()})))
        \\?["']?(?:=|%3D|:\ ?(?=[\\"'\[]))
      | (?:[-_]key|apikey|[-_]token|secret|pass(?:word|wd|phrase))(?::\s*|\s+=\s+)
        # A variable whose name goes on, such as HF_TOKEN_RO, and not vLLM's token_ids.
      | (?-i:(?:KEY|TOKEN|SECRET|PASSWORD)(?:_(?:(?!KEY|TOKEN|SECRET|PASSWORD)[A-Z0-9_])++|\d++))
        \\?["']?(?:=|:\s*)
        # After a bare word, only what is no word itself: long, with a letter and a digit.
      | \b(?:token|password|secret|api[-_\ ]?key)\s+(?:is\s+)?
        (?=["']?(?:[-\w+=]{{200}}
          |(?![-\w+=]{{0,200}}[./:]\w)(?=[-\w+=]{{0,200}}\d)(?=[-\w+=]{{0,200}}[a-z])
           (?!(?-i:[a-z0-9]{{1,12}}(?:-[a-z0-9]{{1,12}})+)(?![-\w]))[-\w+=]{{12}}))
        # Prose goes on with a short word, as in "Invalid user token: see ...".
      | token:\s+(?!(?-i:[a-z]{{1,5}})\ )
    ){_VALUE}""",
)
# A variable or a flag with its value, as a log quotes an environment or a command line.
ASSIGNMENT = re.compile(
    r"""(?<![-\w])([A-Z][A-Z0-9_]{2,}+|--[a-z][-\w.]*+)(?:=(?!=)|\\?["']: ?(?=\\?["']))"""
    rf"({_QUOTED}|(?:(?![,;][A-Z0-9_]++=)\S)+)"
)
PARAMETER = re.compile(r"""(?<=[?&])([-\w.]++)=([^\s"'&#]++)""")
# Inside a setting: a field of JSON, a URL's parameter, a shell's default, and a line of YAML with a secret.
_NAMED_VALUES = (
    re.compile(r'"([-\w.]++)": *+"((?:\\.|[^"\\])*+)"'),
    PARAMETER,
    re.compile(r"\$\{(\w++):?[-=]([^{}]++)\}"),
    re.compile(rf"(?im)^[- ]*+(?=[-\w.]*(?:{_WORD}|{_SUFFIX}):)([-\w.]++): ++(\S.*)"),
)
# Not a digest, a commit or a part of a path.
HEX_KEY = re.compile(r"(?<![\w/@])(?<!sha256:)(?<!sha512:)(?<!revision[ =])(?<!commit )[0-9a-f]{32,}+(?!\w)")
_RUN = re.compile(r"(?<![A-Za-z0-9])(?<!_(?=Z))[A-Za-z0-9]{20,}")  # A C++ symbol starts with _Z.
# A key in base64 may look like a path. AWS's have 40 characters.
_BASE64_KEY = re.compile(r"(?<![-\w/+.])(?:[A-Za-z0-9/+]{40}|[A-Za-z0-9/+]{22,}+==?)(?![-\w/+.=])")


def is_setting(name: str, value: str) -> bool:
    """Of a variable, a flag, an annotation or a header. A setting may still hold the shape of a secret."""
    name = re.sub("(?<=[a-z])(?=[A-Z])", "_", name)
    if SWITCH_OR_REFERENCE.fullmatch(value) or PATHS.fullmatch(value):
        return True
    if SETTING_VALUE.fullmatch(value) or _COUNT_OF_TOKENS.fullmatch(f"{name}={value}"):
        return not (value.isdigit() and len(value) > 3 and name.lower().endswith("pin"))
    if _NO_SETTING_NAME.search(name):
        return False
    return bool(ENGINE_VARIABLE.fullmatch(name) or SETTING_NAME.search(name) or _SETTING_FLAG.search(name))


def is_plain_operand(word: str) -> bool:
    """Of a command's word that follows no flag."""
    return is_setting("", word) or any(each.fullmatch(word) for each in (_OPERAND, INTERPRETER))


def fields_in_doubt(text: str) -> Iterator[Span]:
    """A setting's name does not vouch for the named values inside it."""
    for match in (match for pattern in _NAMED_VALUES for match in pattern.finditer(text)):
        value = match[2].strip("\"'")
        if not (value.startswith(("$", "{{")) or is_setting(match[1], value)):
            yield match.span(2)


def shapes_in(text: str, strict: bool) -> Iterator[Span]:
    """Where the text has the shape of a secret. Without `strict`, only where it plainly is one."""
    for shape in _SHAPES + _LOOSE_SHAPES * strict:
        yield from (match.span(1) for match in re.finditer(shape, text))
    runs = (*_RUN.finditer(text), *_BASE64_KEY.finditer(text))
    yield from (match.span() for match in runs if _is_random(match[0].replace("/", "")))


def _is_random(run: str) -> bool:
    """Random letters and digits change kind at 45 % of places, and Qwen3VLMoeForCausalLM at 25 %."""
    kinds = ["A" if each.isupper() else "a" if each.islower() else "0" for each in run]
    changes = sum(one != other and one + other != "Aa" for one, other in pairwise(kinds))
    return len(set(kinds)) == 3 and changes > 0.28 * len(run)
