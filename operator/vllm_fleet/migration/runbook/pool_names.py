"""The name for a pool that takes another's place."""

import re
from collections.abc import Callable
from hashlib import sha256

_LONGEST_AKS_NAME, _LONGEST_GKE_NAME = 12, 39


def new_pool_name(old_pool: str, branch: int | None) -> str:
    """Valid wherever the old name was: one that AKS could have given stays within AKS's rules."""
    suffix, longest = f"r{branch}" if branch else "new", _LONGEST_AKS_NAME
    if not re.fullmatch(r"[a-z][a-z0-9]{0,11}", old_pool):
        suffix, longest = f"-{suffix}", _LONGEST_GKE_NAME
    stem = re.sub(r"[^a-z0-9]+", "-", old_pool.lower())
    stem = re.sub(r"(?<=.)r[4-9][0-9]{2}$", "", stem).strip("-")
    stem = stem if stem[:1].isalpha() else f"gpu-{stem}".strip("-")
    if len(stem + suffix) > longest or stem + suffix == old_pool:
        # Pools that differ only in their endings must not get the same name.
        stem = stem[: longest - len(suffix) - 3] + sha256(old_pool.encode()).hexdigest()[:3]
    return stem + suffix


def usable_name(old_pool: str, branch: int | None, is_unfit: Callable[[str], bool]) -> str:
    """Passes over the names of pools that exist and will not do."""
    name, tried = new_pool_name(old_pool, branch), {old_pool}
    while is_unfit(name) and name not in tried:
        tried.add(name)
        name = new_pool_name(name, branch)
    return name
