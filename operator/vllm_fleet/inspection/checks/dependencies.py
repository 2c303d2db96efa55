"""What the installed packages require, on the Python and the CPU that they were installed for."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from vllm_fleet.inspection.checks.stack import Stack

_PYTHON = re.compile(r"(?:/python3\.|\.cpython-3)([0-9]{1,2})\b")
_POSSIBLE_MINORS = range(9, 15)
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
_LONGEST_QUOTE = 80


@dataclass(frozen=True)
class Dependency:
    owner: str
    name: str
    requirement: Requirement
    is_for_vllm: bool
    """Whether vLLM leads to it. Where there is no vLLM, every package counts."""


class Dependencies:
    def __init__(self, stack: Stack) -> None:
        self._installed = stack.distributions
        self._environments = _possible_environments(stack)
        self._visited: set[tuple[str, str]] = set()
        self.unreadable: dict[str, str] = {}
        """By package, what is wrong with its metadata."""
        everything = sorted(self._installed)
        self.needs = [
            *self._follow(["vllm"] if "vllm" in self._installed else everything, is_for_vllm=True),
            *self._follow(everything, is_for_vllm=False),
        ]

    def _follow(self, roots: list[str], *, is_for_vllm: bool) -> Iterator[Dependency]:
        ahead = [(name, "") for name in reversed(roots)]
        while ahead:
            owner, extra = step = ahead.pop()
            if step in self._visited or owner not in self._installed:
                continue
            self._visited.add(step)
            for requirement in self._requirements(owner, extra):
                name = canonicalize_name(requirement.name)
                yield Dependency(owner, name, requirement, is_for_vllm)
                ahead += [(name, each) for each in ("", *sorted(requirement.extras))]

    def _requirements(self, owner: str, extra: str) -> Iterator[Requirement]:
        """Those that an extra adds, or with "" those that always hold."""
        distribution = self._installed[owner]
        try:
            Version(distribution.version)
        except ValueError:
            self.unreadable[owner] = f"its version {distribution.version[:_LONGEST_QUOTE]!r} is not valid"
        if distribution.damage:
            self.unreadable[owner] = distribution.damage
        for line in distribution.requires:
            try:
                requirement = Requirement(line)
                if self._holds(requirement, extra) and not (extra and self._holds(requirement, "")):
                    yield requirement
            except (ValueError, KeyError, RecursionError):
                self.unreadable[owner] = f"its requirement {line[:_LONGEST_QUOTE]!r} is not valid"

    def _holds(self, requirement: Requirement, extra: str) -> bool:
        marker = requirement.marker
        return not marker or all(marker.evaluate({**each, "extra": extra}) for each in self._environments)


def _possible_environments(stack: Stack) -> list[dict[str, str]]:
    """One, unless the files leave the Python or the CPU open. No value may default to this process's."""
    in_site = _PYTHON.findall(stack.site or "")
    named = Counter(in_site or (minor for path in stack.libraries for minor in _PYTHON.findall(path)))
    cpus = Counter(library.cpu for library in stack.libraries.values())
    minors = [int(minor) for minor, _ in named.most_common(1)] or _POSSIBLE_MINORS
    machines = [_MACHINES.get(cpu, cpu) for cpu, _ in cpus.most_common(1)] or _MACHINES.values()
    return [
        {
            "implementation_name": "cpython",
            "implementation_version": f"3.{minor}.{patch}",
            "os_name": "posix",
            "platform_machine": machine,
            "platform_python_implementation": "CPython",
            "platform_release": "0",
            "platform_system": "Linux",
            "platform_version": "",
            "python_full_version": f"3.{minor}.{patch}",
            "python_version": f"3.{minor}",
            "sys_platform": "linux",
        }
        for minor in minors
        for patch in (0, 99)
        for machine in machines
    ]
