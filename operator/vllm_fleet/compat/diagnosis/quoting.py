"""Makes a line of a log fit to show: short, bare and without secrets."""

import re
from collections.abc import Iterator

LONGEST_QUOTE = 400
MASK = "[redacted]"

_SECRET = re.compile(
    r"""
      # A token starts a word, or follows an escape that ends in a letter or a digit.
      (?:\b | (?<=\\[nrt]) | (?<=%\w\w) | (?<=%25\w\w) | (?<=\\x\w\w) | (?<=\\u\w{4}))
      (?:hf_(?!hub_|overrides|config|token\b|transfer|xet\b)\w+ | sk-[-\w]+ | nvapi-[-\w]+ | glpat-[-\w]+
          | gh[pousr]_\w{20,} | github_pat_\w+ | (?:AKIA|ASIA)[A-Z0-9]{16} | eyJ[-\w]{8,}\.[-\w.]+
          | AIza[-\w]{10,} | ya29\.[-\w.]+)
    | hf_[A-Za-z0-9]{30,}
    | (?<=://)(?:[^/\s]+ | [^/\s:]{1,200}:(?!\d+/)\S{1,200}?)(?=@)
      # A flag may take several values, so all go up to the next flag: in a list, then in a command line.
    | (?P<item>--[-\w]{0,40}(?:key|token|secret|password)\\?["'],\s*)
      \\?["'](?!--)[^"']*["'] (?:,\s*\\?["'](?!--)[^"']*["'])*
    | (?P<flag>--[-\w]{0,40}(?:key|token|secret|password)(?:=|\s+)) (?!--)\S+ (?:\s+(?!--)\S+)*
    | (?P<label>(?i:
          \bbearer\s+ | authorization["']?:\s*["']?(?:basic|token)\s+
        | (?:key|token|secret|password|passwd|signature|credential|\bsig)\\?["']?(?:=|%3D|:\ ?(?=[\\"'\[]))
        | (?:[-_]key|apikey|[-_]token|secret|password|passwd)(?::\s*|\s+=\s+)
          # A variable whose name goes on, such as HF_TOKEN_RO, and not vLLM's token_ids.
        | (?-i:(?:KEY|TOKEN|SECRET|PASSWORD)(?:_[A-Z0-9_]{1,30}|\d{1,3}))\\?["']?(?:=|:\s*)
          # After a bare word, only what is no word itself: long, with a letter and a digit.
        | \b(?:token|password|secret|api[-_\ ]?key)\s+(?:is\s+)?
          (?=["']?(?![-\w+=]{0,200}[./:]\w)(?=[-\w+=]{0,200}\d)(?=[-\w+=]{0,200}[a-z])
             (?!(?-i:[a-z0-9]{1,12}(?:-[a-z0-9]{1,12})+)(?![-\w]))[-\w+=]{12})
          # Prose goes on with a short word, as in "Invalid user token: see ...".
        | token:\s+(?!(?-i:[a-z]{1,5})\ )
      )) (?:\[[^\]]{0,2000}\] | \\?"[^"]{0,2000}" | '[^']{0,2000}' | [^\s&]+)
    """,
    re.VERBOSE,
)
# What kubectl, container runtimes, Compose, Ray, torchrun and vLLM's logger put before the message.
_PREFIX = re.compile(
    r"""(?:\s*(?:
        \[?\d{4}-\d\d-\d\d[T\ ][\d:.,]+(?:Z|[-+]\d\d:?\d\d)?\]?(?:\ std(?:out|err)\ [FP])?
      | \[pod/[^\]]+\] | \[rank\d+\]: | [-\w.]+\ +\| | \([\w\ =]{1,40}\ pid=[^)]+\)
      | (?:ERROR|WARNING|INFO|CRITICAL)(?::|\ [-\d]+\ [\d:.]+\ \[?[^\s\]]+\])
    ))*""",
    re.VERBOSE,
)


def redact(text: str) -> str:
    return _SECRET.sub(lambda match: f"{_lead(match)}{MASK}", text)


def secrets_in(text: str) -> Iterator[str]:
    """What `redact` would hide. Of a URL's login, also the password by itself."""
    for match in _SECRET.finditer(text):
        yield (secret := match[0].removeprefix(_lead(match)).strip("\"'"))
        if text[: match.start()].endswith("://") and (password := secret.partition(":")[2]):
            yield password


def _lead(match: re.Match[str]) -> str:
    return match["item"] or match["flag"] or match["label"] or ""


def quote(line: str, phrase: str = "") -> str:
    """Of a long line, the part around the phrase. Redacted first, since a cut could disguise a token."""
    prefix = _PREFIX.match(line[:LONGEST_QUOTE])
    text = " ".join(redact(line[prefix.end() if prefix else 0 :]).split())
    position = text.lower().find(phrase.partition("*")[0])
    start = position - LONGEST_QUOTE // 4 if position > LONGEST_QUOTE * 3 // 4 else 0
    part = "".join(filter(str.isprintable, text[start : start + LONGEST_QUOTE]))
    return f"{'...' if start else ''}{part}{'...' if len(text) > start + LONGEST_QUOTE else ''}"
