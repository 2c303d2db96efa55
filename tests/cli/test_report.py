import json
import math
import re
import shlex
from html.parser import HTMLParser

import pytest
import yaml
from markdown_it import MarkdownIt

from tests.cli import samples
from tests.cli.cluster import OLD
from tests.cli.migrations import OLD_DIGEST, member, migration, progress
from vllm_fleet.api.checks import Check, amounts
from vllm_fleet.api.commands import Action, read_command
from vllm_fleet.api.migration_status import State
from vllm_fleet.migration.tracking import figures
from vllm_fleet.rollout.comparisons.startup import load_time

FORMS = ("markdown", "html")
HOSTILE = [
    "\"'></style></title><script>alert(1)</script> &amp;",
    "a|b\\|c ``` `<img src=x>``[l](http://a.invalid) *b* $(touch x); \u202e\x1b",
    "1. one\n# two\n```\n<b>",
]


class Page(HTMLParser):
    """Either form, as a browser gets it."""

    def __init__(self, text, form):
        super().__init__()
        self.source, self.tags, self.texts = text, [], []
        self.feed(text if form == "html" else MarkdownIt().enable("table").render(text))
        self.text = "".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    @property
    def commands(self):
        lines = (line for text in self.texts for line in text.splitlines())
        return [shlex.split(line) for line in lines if line.startswith(("vllm-fleet ", "kubectl "))]

    def bars(self, style):
        return [(a.get("x"), a["width"]) for tag, a in self.tags if tag == "rect" and a["class"] == style]


@pytest.fixture
def report(cli, save):
    def render(form, *objects, options=()):
        result = cli("report", "-f", save(*objects), "-o", form, *options)
        assert (result.code, result.err) == (0, "")
        return Page(result.out, form)

    return render


def during(start, end):
    return {"startedAt": f"2026-03-01T10:{start:02}:00Z", "finishedAt": f"2026-03-01T10:{end:02}:00Z"}


@pytest.mark.parametrize("form", FORMS)
def test_the_way_back_is_written_down(report, form):
    chat = samples.chat(rollout={"thresholds": {"maxErrorRate": 0.005, "maxTTFTp95": "2s"}})
    chat["metadata"]["namespace"] = "ml"
    page = report(form, migration(progress(), owner="platform"), chat, options=["--context=eu"])
    facts = (OLD_DIGEST, "h100-r575", "575.57.08", "platform", "errors 0.5 %, latency +20 %", "p95 2s")
    assert [fact for fact in facts if fact not in page.text] == []
    assert [" ".join(command[1:]) for command in page.commands] == [
        f"undo vllm/chat --namespace=ml --to-revision={OLD} --context=eu",
        "status vllm/chat --namespace=ml --watch --context=eu",
        "undo migration/cuda-13 --context=eu",
        "status migration/cuda-13 --watch --context=eu",
    ]


@pytest.mark.parametrize("form", FORMS)
def test_with_external_no_command_edits_a_spec(report, form):
    page = report(form, migration(progress(), specChanges="External"))
    command = read_command(dict([page.commands[0][-1].split("=", 1)]))
    assert (command.action, command.revision) == (Action.ROLL_BACK, OLD)
    assert "--to-revision" not in page.text
    assert "spec:\n  image: vllm/vllm-openai:v0.33.0-cu129" in page.text


@pytest.mark.parametrize("form", FORMS)
def test_a_check_that_was_not_made_is_shown_with_its_reason(report, form):
    skipped = Check(name="outputs", result="Skipped", message="The model changed.")
    checks = [check.manifest() for check in figures([skipped])]

    text = report(form, migration(progress(member(checks=checks)))).text

    assert "outputs" in text
    assert "The model changed." in text


def test_the_plots_are_to_scale_and_the_page_needs_nothing_else(report):
    checks = [check.manifest() for check in figures([load_time(0.5, 2)])]
    members = member(checks=checks, **during(0, 10)), member("bad", "RolledBack", wave=2, **during(10, 40))
    page = report("html", migration(progress(*members)))
    assert (page.bars("good"), page.bars("bad")) == ([("0.00%", "25.00%")], [("25.00%", "75.00%")])
    assert (page.bars("old"), page.bars("new")) == ([(None, "25.0%")], [(None, "100.0%")])
    assert "+300 %" in page.text
    assert not re.search(r"<script|<link|src=|href=|url\(|@import", page.source)


@pytest.mark.parametrize("result", ["Pass", "Fail"])
def test_figures_without_amounts_are_shown_and_not_drawn(report, result):
    """As release 42889e9 stored them."""
    checks = [{"name": "ttft", "result": result, "stable": "500 ms at load 1.0", "target": "2 s at load 1.1"}]
    page = report("html", migration(progress(member(checks=checks))))
    assert "500 ms at load 1.0" in page.text
    assert "2 s at load 1.1" in page.text
    assert {width for _, width in page.bars("old") + page.bars("new")} <= {"0.0%"}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((0.250001, 600274), [0.25, 600000]),
        ((0, 0.0000005), [0, 0.0000005]),
        *((given, None) for given in ((0, 0), (0.01, 0.04, 1), (None, 1), (1, None), (1, math.inf))),
    ],
)
def test_amounts_are_kept_only_if_they_can_be_drawn(given, expected):
    assert amounts(*given) == expected


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_text_stays_text(report, form, text):
    def saying(text):
        check = {"name": text, "result": "Fail", "stable": text, "target": text, "message": text}
        one = member(text, "Moving", namespace=text, message=text, checks=[check], **during(0, 1))
        one["before"] |= {"image": text, "revision": text, "pools": [text]}
        one["revert"] = {"engine": {"extraArgs": [text]}}
        pools = [{"name": text, "state": "InUse", "message": text}]
        return report(form, migration(progress(one, message=text, oldPools=pools), name=text, owner=text))

    tame, hostile = saying("tame"), saying(text)
    assert [t for t, _ in hostile.tags if t != "code"] == [t for t, _ in tame.tags if t != "code"]
    assert list(map(len, hostile.commands)) == list(map(len, tame.commands))
    assert hostile.commands[0][2].startswith(f"vllm/{text[:6]}")
    assert hostile.source.replace("\n", "").isprintable()


@pytest.mark.parametrize("form", FORMS)
def test_no_secret_of_an_override_or_of_the_old_spec_appears(report, form):
    def values(age):
        flags = [
            "--api-key",
            f"{age}-s3cret-1",
            f"{age}-s3cret-2",
            f"--hf-token={age}-s3cret-3",
            "--seed",
            "42",
        ]
        variables = [{"name": "LOGIN", "value": f"{age}-s3cret-4"}, {"name": "VLLM_USE_V1", "value": "0"}]
        sidecar = {"name": "proxy", "args": ["serve --password s3cret"], "env": variables}
        return {
            "env": variables,
            "engine": {"extraArgs": flags},
            "podTemplate": {"spec": {"containers": [sidecar]}},
        }

    refusal = "Invalid value new-s3cret-4, and new-s3cret-1."
    one = member(state="NeedsChange", patch=values("new"), revert=values("old"), message=refusal)
    page = report(form, migration(progress(one, message=refusal)))
    assert "s3cret" not in page.source
    assert all(kept in page.text for kept in ("Invalid value REDACTED", "'42'", "value: '0'"))


@pytest.mark.parametrize("form", FORMS)
def test_every_state_and_no_status_at_all(report, form):
    page = report(form, migration(progress(*(member(f"is-{state}", str(state)) for state in State))))
    assert all(f"ml/is-{state}" in page.text for state in State)
    assert not any("vllm/is-Pinned" in command or "vllm/is-Returned" in command for command in page.commands)
    assert "has not planned it yet" in report(form, migration({})).text


def test_a_file_as_windows_saves_it_gives_the_same(cli, save):
    saved = {"kind": "List", "items": [migration(progress())]}
    windows = save(yaml.dump(saved).replace("\n", "\r\n").encode("utf-16"))
    assert cli("report", "-f", windows) == cli(
        "report", "cuda-13", "-f", "-", stdin=json.dumps(saved).encode()
    )


@pytest.mark.parametrize(
    ("objects", "name", "complaint"),
    [
        ([samples.chat()], [], "has no CUDAMigration"),
        ([migration({})], ["other"], "has no CUDAMigration other"),
        ([migration({}), migration({}, "b")], [], "name one: cuda-13, b"),
        ([migration({"phase": "Odd"})], [], "cannot read the CUDAMigration cuda-13"),
        ([{"kind": "CUDAMigration"}], [], "no metadata.name"),
        ([migration({})], ["vllm/chat"], "names no CUDAMigration"),
    ],
)
def test_bad_input_is_named(cli, save, objects, name, complaint):
    assert complaint in cli("report", *name, "-f", save(*objects)).failure
