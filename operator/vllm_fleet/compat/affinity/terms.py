"""The verdict as node affinity, so that the scheduler enforces it on any node, with or without us."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache

from vllm_fleet.api.findings import Verdict
from vllm_fleet.compat.affinity.selectors import (
    EVERY_NODE,
    Requirement,
    Term,
    Terms,
    absent,
    all_of,
    at_least,
    one_of,
)
from vllm_fleet.compat.driver import (
    FIRST_MINOR_COMPATIBLE_CUDA,
    admitted_branches,
    bars_consumer_gpus,
    judge_driver,
    libraries_on_by,
)
from vllm_fleet.compat.images import forward_compat
from vllm_fleet.compat.images.defects import Defect, defects_of
from vllm_fleet.compat.images.image import ANY_CPU, Build, ImageFacts
from vllm_fleet.compat.models.min_capability import rules_out
from vllm_fleet.compat.nodes.gfd import (
    CAPABILITY,
    CPU,
    CUDA_SPELLINGS,
    DRIVER_SPELLINGS,
    OS,
    PRODUCT,
    read_labels,
)
from vllm_fleet.compat.nodes.gpu_models import is_datacenter
from vllm_fleet.compat.tables import compat_build, first_branch_for, known_branches
from vllm_fleet.compat.versions import Fact, Version

# NotIn takes no range, so it needs the majors of compute capabilities listed.
_CAPABILITY_MAJORS = range(1, 20)
_NOT_WINDOWS = Requirement(OS, "NotIn", ("windows",))


@lru_cache(maxsize=256)
def verdict_terms(image: ImageFacts, mode: Verdict, products: frozenset[str] = frozenset()) -> Terms:
    """Selects exactly the nodes whose judgement suits `mode`.

    No selector can tell a GeForce by its name. Where that matters, only `products` are selected, and a
    new product waits for the next affinity.
    """
    if mode is Verdict.UNKNOWN:
        return not_known_to_fail_terms(image, mode, products)
    return tuple(term for build in image.builds for term in _build_terms(build, mode, products))


def _build_terms(build: Build, mode: Verdict, products: Collection[str]) -> Terms:
    if build.cuda is None or build.kernels is None:
        return ()
    selections = [_driver_terms(build, build.cuda.value, mode, products), _kernel_terms(build, mode)]
    for defect in _barring_defects(build, mode):
        if defect.above_branch:
            selections.append(_branches_up_to(defect.above_branch))
    return all_of((_platform(build),), *selections)


def _platform(build: Build) -> Term:
    return (_NOT_WINDOWS,) if build.cpu == ANY_CPU else (one_of(CPU, [build.cpu]), _NOT_WINDOWS)


def _driver_terms(build: Build, cuda: Version, mode: Verdict, products: Collection[str]) -> Terms:
    datacenter = _product_terms(product for product in products if is_datacenter(product))
    not_consumer = (*_product_terms(p for p in products if is_datacenter(p) is not False), absent([PRODUCT]))
    if libraries_on_by(build, mode):
        own = () if mode is Verdict.FORWARD_COMPAT else _own_branch_terms(cuda)
        older = all_of(_branch_terms(forward_compat.loading_branches(build, cuda)), datacenter)
        return older + all_of(own, not_consumer)
    if mode is Verdict.FORWARD_COMPAT:
        return ()
    if mode is Verdict.NATIVE or cuda.major < FIRST_MINOR_COMPATIBLE_CUDA or cuda.minor == 0:
        return _cuda_terms(cuda)
    limits = [not_consumer] if bars_consumer_gpus(build) else []
    if (admitted := admitted_branches(build, cuda)) is not None:
        limits.append(_branch_terms(admitted))
    same_major = all_of(_cuda_terms(Version.of(cuda.major, 0)), *limits)
    return _cuda_terms(cuda) + same_major if limits else same_major


def _cuda_terms(cuda: Version) -> Terms:
    """One way in for each spelling, open only to nodes that lack the spellings before it."""
    terms: list[Term] = []
    stronger: list[str] = []
    branch = first_branch_for(cuda)
    for prefix in (*CUDA_SPELLINGS, *DRIVER_SPELLINGS):
        major, minor = f"{prefix}.major", f"{prefix}.minor"
        if prefix in DRIVER_SPELLINGS:
            ways: Terms = ((at_least(major, branch),),) if branch else ()
        elif cuda.minor == 0:
            ways = ((at_least(major, cuda.major),),)
        else:
            ways = (
                (at_least(major, cuda.major + 1),),
                (at_least(major, cuda.major), at_least(minor, cuda.minor)),
            )
        terms += [way + absent(stronger) for way in ways]
        stronger.append(major)
    return tuple(terms)


def _branch_terms(branches: Iterable[int]) -> Terms:
    wanted, keys = sorted(branches), [f"{prefix}.major" for prefix in DRIVER_SPELLINGS]
    return tuple((one_of(key, wanted), *absent(keys[:index])) for index, key in enumerate(keys) if wanted)


def _own_branch_terms(cuda: Version) -> Terms:
    """The compat libraries' own branch, up to their own build."""
    branch, build = forward_compat.own_branch(cuda), compat_build(cuda)
    terms = _branch_terms([branch] if branch else [])
    if build is None:
        return terms
    limits = (Requirement(f"{prefix}.minor", "Lt", (str(build.minor + 1),)) for prefix in DRIVER_SPELLINGS)
    return tuple((*term, limit) for term, limit in zip(terms, limits, strict=False))


def _branches_up_to(last: int) -> Terms:
    keys = [f"{prefix}.major" for prefix in DRIVER_SPELLINGS]
    return tuple(
        (at_least(key, 1), Requirement(key, "Lt", (str(last + 1),)), *absent(keys[:index]))
        for index, key in enumerate(keys)
    )


def _product_terms(products: Iterable[str]) -> Terms:
    wanted = sorted(products)
    return ((one_of(PRODUCT, wanted),),) if wanted else ()


def _barring_defects(build: Build, mode: Verdict) -> list[Defect]:
    return [defect for defect in defects_of(build) if defect.verdict is not mode]


def _kernel_terms(build: Build, mode: Verdict) -> Terms:
    broken = {capability for defect in _barring_defects(build, mode) for capability in defect.capabilities}
    minors_by_major: dict[int, set[int]] = defaultdict(set)
    if build.kernels is None:
        minors_by_major |= {major: set(range(10)) for major in _CAPABILITY_MAJORS}
    for target in build.kernels.targets if build.kernels else ():
        minors_by_major[target.major].update(target.minors)
    majors_by_minors: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for major, minors in minors_by_major.items():
        capabilities = {Version.of(major, minor) for minor in minors} - broken
        if working := sorted(each.minor for each in capabilities if not rules_out(build, each)):
            majors_by_minors[tuple(working)].append(major)
    return tuple(
        (one_of(f"{CAPABILITY}.major", majors), one_of(f"{CAPABILITY}.minor", minors))
        for minors, majors in majors_by_minors.items()
    )


@lru_cache(maxsize=256)
def not_known_to_fail_terms(
    image: ImageFacts, mode: Verdict, products: frozenset[str] = frozenset()
) -> Terms:
    """Leaves out the label values that are known not to suit `mode`, so a node without labels matches."""
    terms = [
        term
        for build in image.builds
        for term in all_of(
            (_platform(build),),
            _no_bad_driver(build, build.cuda, mode, products) if build.cuda else EVERY_NODE,
            (*_kernel_terms(build, mode), _none_of([f"{CAPABILITY}.major"], _CAPABILITY_MAJORS)),
        )
    ]
    if image.build_for(None) is None:
        terms.append((*absent([CPU]), _NOT_WINDOWS))
    return tuple(terms)


def _no_bad_driver(build: Build, cuda: Fact, mode: Verdict, products: Collection[str]) -> Terms:
    def suits(branch: int) -> bool:
        # The most favourable node of that branch.
        driver = {f"{DRIVER_SPELLINGS[0]}.major": str(branch), f"{DRIVER_SPELLINGS[0]}.minor": "0"}
        node = read_labels({**driver, PRODUCT: "NVIDIA-H100"})
        is_struck = any(defect.strikes(None, branch) for defect in _barring_defects(build, mode))
        return not is_struck and judge_driver(build, cuda, node, mode).suits(mode)

    majors, minors = ([f"{prefix}.{part}" for prefix in CUDA_SPELLINGS] for part in ("major", "minor"))
    drivers = [f"{prefix}.major" for prefix in DRIVER_SPELLINGS]
    if libraries_on_by(build, mode):
        # A newer driver fails too, so the list runs on past the table.
        branches = range(known_branches()[0] - 50, known_branches()[-1] + 200, 5)
        consumer = sorted(product for product in products if is_datacenter(product) is False)
        return (_none_of(drivers, [b for b in branches if not suits(b)]) + _none_of([PRODUCT], consumer),)
    needed = cuda.value
    common = _none_of(drivers, [branch for branch in known_branches() if not suits(branch)])
    no_older_major = common + _none_of(majors, range(1, needed.major))
    if needed.minor == 0 or (mode is Verdict.MINOR_VERSION and needed.major >= FIRST_MINOR_COMPATIBLE_CUDA):
        return (no_older_major,)
    newer_major = common + _none_of(majors, range(1, needed.major + 1))
    return (newer_major, no_older_major + _none_of(minors, range(needed.minor)))


def _none_of(keys: Iterable[str], values: Collection[object]) -> Term:
    return tuple(Requirement(key, "NotIn", tuple(map(str, values))) for key in keys if values)
