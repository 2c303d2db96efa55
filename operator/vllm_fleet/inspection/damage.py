"""Libraries that could not be read to their end."""

from collections import defaultdict

from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.inspection.stack import Stack
from vllm_fleet.inspection.startup import Startup, is_needed_at_start
from vllm_fleet.inspection.wording import a_few, reinstalling


def damage_findings(stack: Stack, startup: Startup) -> list[Finding]:
    essential = {path for path in stack.libraries if is_needed_at_start(stack.name_of(path))}
    essential.update(
        startup.process.libraries, *(e.load.libraries for e in startup.extensions if e.is_essential)
    )
    by_package: dict[str | None, dict[str, str]] = defaultdict(dict)
    for path, library in stack.tree.libraries():
        if library.damage:
            by_package[stack.owner_of(path)][path] = library.damage
    return [
        Finding(
            code="LibraryDamaged",
            severity=Severity.WARNING if essential.isdisjoint(damaged) else Severity.ERROR,
            message="Damaged, and so checked only in part: "
            + a_few(
                f"{path} ({damaged[path]})" for path in sorted(damaged, key=lambda p: (p not in essential, p))
            )
            + ".",
            fix=f"Install it again: `{reinstalling(stack, package)}`."
            if package and package in stack.distributions
            else "Install the package that it belongs to again.",
        )
        for package, damaged in by_package.items()
    ]
