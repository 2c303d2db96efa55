"""`plan` for people: the runbook, with only the steps that have something to say."""

import shlex
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator

import yaml

from vllm_fleet.api.codes import Code
from vllm_fleet.api.migration_status import State
from vllm_fleet.cli import terminal
from vllm_fleet.cli.inventory.run import print_inventory
from vllm_fleet.cli.options import Format
from vllm_fleet.cli.output import ABSENT, ReportWriter, print_data, print_manifest
from vllm_fleet.compat.images.reference import short_digest
from vllm_fleet.migration.runbook.build import Plan
from vllm_fleet.migration.runbook.entries import PlanEntry
from vllm_fleet.migration.runbook.providers import PROVIDERS
from vllm_fleet.migration.runbook.rollback import EXAMPLE_MIRROR
from vllm_fleet.util.redaction import Redactor
from vllm_fleet.util.text import count, some, tally

_WHERE_SECRETS_ARE = "REDACTED stands for what may be a secret, which only --patches prints."


def print_answer(report: Plan, output: Format, only_patches: bool) -> bool:
    """Returns whether the answer is yes."""
    if only_patches:
        _print_patches(report, output)
        if not report.commits:
            terminal.note("there is nothing to commit")
        return True
    if output is Format.TABLE:
        _print_plan(report)
    elif output is Format.JSON:
        print_data(shown := _redacted(report), output)
        if shown != report:
            terminal.note(_WHERE_SECRETS_ARE)
    else:
        for remark in _remarks(report):
            terminal.note(remark)
        if report.migration:
            print_manifest(report.migration, output)
            return True
    return report.ready


def _print_plan(plan: Plan) -> None:
    page = ReportWriter()
    page.text(f"Migration {plan.name}" + (f" to {plan.target}" if plan.target else ""), style="bold")
    _heading(page, "Inventory")
    print_inventory(plan.inventory)
    page.text(_versions(plan))
    for section in (_rollback, _hardware, _new_pools, _stack, _deployments, _other_workloads, _commits):
        section(page, plan)
    page.gap()
    for finding in plan.findings:
        page.text(str(finding), lead="Warning: ")
    page.text(_tally(plan))
    if plan.target and plan.migration:
        page.text("Add -o yaml for the CUDAMigration, and pass that to `kubectl apply -f`.")


def _print_patches(plan: Plan, output: Format) -> None:
    patches = [commit.patch for commit in plan.commits]
    if output is Format.JSON:
        print_manifest({"patches": patches}, output)
    elif patches:
        sys.stdout.writelines(yaml.safe_dump(each, sort_keys=False, explicit_start=True) for each in patches)


def _remarks(plan: Plan) -> Iterator[str]:
    """What nobody should miss who prints only the CUDAMigration."""
    yield from map(str, plan.findings)
    yield from (f"first copy the new image to its mirror: {command}" for command in plan.copies)
    for state in (State.NEEDS_POOL, State.NEEDS_GPUS, State.NEEDS_CHANGE, State.IMPOSSIBLE):
        if names := [_name(entry) for entry in plan.deployments if entry.state is state]:
            yield f"{state}: {some(names)}; without -o yaml, plan says why"
    if plan.migration is None:
        yield "there is nothing that a CUDAMigration could move, so none is printed"


def _rollback(page: ReportWriter, plan: Plan) -> None:
    if not plan.way_back:
        return
    _heading(page, "The way back")
    answers = {True: "yes", False: "NO", None: None}
    page.table(
        ("IMAGE", "DIGEST", "PULLABLE", "FOR"),
        (
            (
                image.image.partition("@")[0],
                short_digest(image.digest),
                answers[image.pullable],
                some(image.deployments),
            )
            for image in plan.way_back
        ),
    )
    for image in (image for image in plan.way_back if image.problem):
        page.text(f"{some(image.deployments)} may have no way back. {image.problem}")
    if commands := list(dict.fromkeys(filter(None, (image.mirror_command for image in plan.way_back)))):
        hint = ", which --mirror names" if any(f" {EXAMPLE_MIRROR}/" in each for each in commands) else ""
        page.text(f"Keep copies in your own registry{hint}:")
        _verbatim(commands)


def _hardware(page: ReportWriter, plan: Plan) -> None:
    if plan.dead_ends:
        _heading(page, "Pools that no driver can save")
    for end in plan.dead_ends:
        if end.code == Code.ARCHITECTURE_NOT_IN_IMAGE:
            cause = f"the image has no kernels for {end.card or 'its cards'} ({end.compute_capability})."
        else:
            cause = "the image has no build for its CPU or operating system."
        last = f" The newest release that runs there is {end.last_release}." if end.last_release else ""
        page.text(f"{end.pool}: {cause}{last}")


def _new_pools(page: ReportWriter, plan: Plan) -> None:
    if plan.new_pools:
        _heading(page, "New pools")
    for pool in plan.new_pools:
        page.text(pool.summary)
        if pool.recipe:
            _verbatim(pool.recipe.text.splitlines())
            for note in pool.recipe.notes:
                page.text(note, lead="  - ")
    if any(not (pool.recipe or pool.exists) for pool in plan.new_pools):
        page.text(f"--provider {'|'.join(PROVIDERS)} prints the command that creates a pool.")


def _stack(page: ReportWriter, plan: Plan) -> None:
    if plan.gpu_stack.findings:
        _heading(page, "GPU stack")
    for finding in plan.gpu_stack.findings:
        page.text(str(finding))


def _versions(plan: Plan) -> str:
    stack = plan.gpu_stack
    parts = {
        "GPU Operator": stack.gpu_operator,
        "device plugin": stack.device_plugin,
        "container toolkit": stack.container_toolkit,
    }
    return ", ".join(f"{name} {version or 'not seen'}" for name, version in parts.items()) + "."


def _deployments(page: ReportWriter, plan: Plan) -> None:
    if not plan.deployments:
        return
    _heading(page, "Deployments")
    page.table(("NAMESPACE", "NAME", "STATE", "DIGEST", "POOLS", "NEXT"), map(_row, plan.deployments))
    alike: dict[str, list[PlanEntry]] = defaultdict(list)
    for entry in plan.deployments:
        if entry.state is not State.READY and (text := f"{entry.message} {entry.next_action}".strip()):
            alike[text].append(entry)
        for warning in entry.warnings:
            alike[f"Warning: {warning}"].append(entry)
    shown: set[str] = set()
    for text, entries in alike.items():
        page.gap()
        page.text(f"{some([_name(entry) for entry in entries])}: {text}")
        commands = [e.command for e in entries if e.command and e.command not in shown]
        _verbatim(dict.fromkeys(commands))
        shown.update(commands)
    if rest := [command for command in plan.copies if command not in shown]:
        page.gap()
        page.text("The operator may need the new image on the mirror even to skip a deployment:")
        _verbatim(rest)


def _row(entry: PlanEntry) -> tuple[object, ...]:
    before, after = (",".join(side.pools) if side else "" for side in (entry.before, entry.after))
    moves = after and after != before and not entry.state.is_skipped
    pools = f"{before or ABSENT} -> {after}" if moves else before or ABSENT
    digest = short_digest(entry.before.digest) or ABSENT
    return entry.namespace, entry.name, entry.state, digest, pools, _next(entry)


def _next(entry: PlanEntry) -> str:
    by_code = {
        "OnTarget": "nothing: already there",
        Code.OVERRIDE_PROPOSED: "review the override",
        Code.NOT_ON_MIRROR: "copy the image",
        Code.CUSTOM_IMAGE: "rebuild the image",
        Code.NOT_ENOUGH_QUOTA: "raise the quota",
    }
    by_state = {
        State.READY: f"moves in wave {entry.wave}",
        State.NEEDS_POOL: "add the pool",
        State.NEEDS_GPUS: "add GPUs",
        State.NEEDS_CHANGE: "see below",
        State.PINNED: "nothing: stays",
        State.IMPOSSIBLE: "pin it",
    }
    return by_code.get(entry.code or "") or by_state.get(entry.state, ABSENT)


def _other_workloads(page: ReportWriter, plan: Plan) -> None:
    if not plan.other_workloads:
        return
    _heading(page, "Other vLLM workloads, which it will not move")
    page.table(
        ("NAMESPACE", "WORKLOAD", "IMAGE"),
        (
            (each.namespace, f"{each.kind}/{each.name}", some([i.partition("@")[0] for i in each.images]))
            for each in plan.other_workloads
        ),
    )
    if adoptable := [each for each in plan.other_workloads if each.kind == "Deployment"]:
        page.text("A Deployment can become a VLLMDeployment:")
        _verbatim(shlex.join(["vllm-fleet", "adopt", e.name, "-n", e.namespace]) for e in adoptable[:3])


def _commits(page: ReportWriter, plan: Plan) -> None:
    if not plan.commits:
        return
    is_external = (plan.migration or {}).get("spec", {}).get("specChanges") == "External"
    kinds = " and ".join(sorted({"patches" if c.action == "Patch" else "reverts" for c in plan.commits}))
    _heading(page, f"The {kinds} to commit" if is_external else f"Out-of-date manifests, and their {kinds}")
    if plan.target:
        page.text(f"Create the migration first. `vllm-fleet plan {shlex.quote(plan.name)}` then prints them.")
        return
    page.text("A list is replaced whole, and null removes a field. --patches prints these alone.")
    _print_patches(shown := _redacted(plan), Format.YAML)
    if shown != plan:
        page.text(_WHERE_SECRETS_ARE)


def _redacted(plan: Plan) -> Plan:
    redactor = Redactor()
    shown = [commit.model_copy(update={"patch": redactor.manifest(commit.patch)}) for commit in plan.commits]
    return plan.model_copy(update={"commits": shown})


def _tally(plan: Plan) -> str:
    parts = tally((entry.state for entry in plan.deployments), State)
    return f"{count(len(plan.deployments), 'deployment')}{f': {parts}' if parts else ''}."


def _heading(page: ReportWriter, title: str) -> None:
    page.gap()
    page.text(title, lead="== ", style="bold")


def _verbatim(lines: Iterable[str]) -> None:
    """Neither wrapped nor respaced, so that it can be pasted."""
    for line in lines:
        print(f"  {terminal.escaped(line)}")


def _name(entry: PlanEntry) -> str:
    return f"{entry.namespace}/{entry.name}"
