"""What the CompatibilityPolicy declares about a pool, and nodes that contradict it."""

from collections.abc import Iterable
from dataclasses import replace

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.policy import DeclaredPool
from vllm_fleet.compat.affinity.selectors import Requirement, Term
from vllm_fleet.compat.nodes.gfd import CAPABILITY, CPU, CUDA_SPELLINGS, DRIVER_SPELLINGS, NodeFacts
from vllm_fleet.compat.nodes.gpu_facts import Report, combine
from vllm_fleet.compat.nodes.gpu_models import gpu_model_of
from vllm_fleet.compat.nodes.providers import provider_reports
from vllm_fleet.compat.tables import known_branches
from vllm_fleet.compat.versions import Version

DECLARED = "the pool's declaration in the CompatibilityPolicy"


def declared_report(pool: DeclaredPool) -> Report:
    return Report(DECLARED, pool.product, Version.parse(pool.driver))


def expected_facts(pool: DeclaredPool) -> NodeFacts:
    """Those of the pool's next node."""
    model = gpu_model_of(pool.product)
    return combine({CPU: model.cpu if model else "amd64"}, [declared_report(pool)])


def expected_labels(facts: NodeFacts) -> dict[str, str]:
    """What GPU Feature Discovery would write on a node with these facts."""
    versions = {
        CAPABILITY: facts.capability,
        DRIVER_SPELLINGS[0]: facts.driver,
        CUDA_SPELLINGS[0]: facts.cuda,
    }
    return {CPU: facts.cpu or ""} | {
        f"{prefix}.{part}": str(number)
        for prefix, fact in versions.items()
        if fact
        for part, number in (("major", fact.value.major), ("minor", fact.value.minor))
    }


def uncontradicted(facts: NodeFacts) -> Term:
    """Leaves out nodes whose labels show another driver branch or capability, before we have seen them."""
    possible: dict[str, tuple[Iterable[int], int]] = {}
    if facts.driver:
        possible |= {
            f"{prefix}.major": (known_branches(), facts.driver.value.major) for prefix in DRIVER_SPELLINGS
        }
    if facts.capability:
        possible[f"{CAPABILITY}.major"] = (range(1, 20), facts.capability.value.major)
        possible[f"{CAPABILITY}.minor"] = (range(10), facts.capability.value.minor)
    return tuple(
        Requirement(key, "NotIn", tuple(str(value) for value in values if value != expected))
        for key, (values, expected) in possible.items()
    )


def other_gpu_models(pool: DeclaredPool, identifying_labels: Iterable[Requirement]) -> Term:
    """Leaves out those of the providers' labels that tell of another GPU than the pool declares."""
    return tuple(
        replace(label, operator="NotIn")
        for label in sorted(set(identifying_labels))
        if contradiction(pool, combine({}, list(provider_reports({label.key: label.values[0]}, {}))))
    )


def contradiction(pool: DeclaredPool, found: NodeFacts) -> Finding | None:
    """Another GPU, or another driver branch. Patch releases of a driver come and go with node images."""
    expected = expected_facts(pool)
    if _is_another_gpu(expected, found):
        origin = f" (from {found.capability.origin})" if found.capability else ""
        declared, actual = (
            f"the card {pool.product}",
            f"{found.product or found.gpu_model or 'another'}{origin}",
        )
    elif expected.driver and found.driver and expected.driver.value.major != found.driver.value.major:
        declared, actual = f"driver {pool.driver}", f"{found.driver.value} (from {found.driver.origin})"
    else:
        return None
    return Finding(
        code=Code.POOL_DECLARATION_CONTRADICTED,
        message=f"The CompatibilityPolicy declares {declared} for the pool {pool.name},"
        f" and the node has {actual}.",
        fix="Correct the declaration, or replace the node. Until then it gets no new pods.",
    )


def _is_another_gpu(expected: NodeFacts, found: NodeFacts) -> bool:
    if expected.gpu_model and found.gpu_model:
        # "RTX PRO 6000" leaves open which edition it is.
        shorter, longer = sorted((set(expected.gpu_model.split()), set(found.gpu_model.split())), key=len)
        return not shorter <= longer
    return bool(
        expected.capability and found.capability and expected.capability.value != found.capability.value
    )
