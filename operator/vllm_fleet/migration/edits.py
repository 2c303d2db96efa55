"""Applies an override's edits, which change single items of the lists that a merge patch replaces whole."""

from collections.abc import Collection, Sequence

from vllm_fleet.api.base import Manifest, value_at
from vllm_fleet.api.migration_status import Edits
from vllm_fleet.compat.models.arguments import read_flags


def edited_lists(spec: Manifest, edits: Edits) -> Manifest:
    """A merge patch with each list that changes. It is empty for a spec that has the edits already."""
    patch: Manifest = {}
    env, arguments = spec.get("env") or [], value_at(spec, ("engine", "extraArgs")) or []
    if _is_list_of(dict, env) and (new_env := _edited_env(env, edits)) != env:
        patch["env"] = new_env
    if _is_list_of(str, arguments) and (new_arguments := _edited_arguments(arguments, edits)) != arguments:
        patch["engine"] = {"extraArgs": new_arguments}
    return patch


def edited_fields(edits: Edits | None) -> list[str]:
    if edits is None:
        return []
    changes = {
        "env": edits.remove_env or edits.set_env,
        "engine.extraArgs": edits.remove_args or edits.add_args,
    }
    return [field for field, change in changes.items() if change]


def joined(several: Sequence[Edits]) -> Edits | None:
    """Of several overrides for one deployment. As with their patches, the first to set a variable wins."""
    if not several:
        return None
    return Edits(
        remove_env=[name for each in several for name in each.remove_env],
        set_env={name: value for each in reversed(several) for name, value in each.set_env.items()},
        remove_args=[flag for each in several for flag in each.remove_args],
        add_args=[argument for each in several for argument in each.add_args],
    )


def _is_list_of(kind: type, value: object) -> bool:
    """An override's own patch may have put anything there, which is reported as an invalid spec."""
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _edited_env(env: Sequence[Manifest], edits: Edits) -> list[Manifest]:
    """A variable keeps its place, since $(NAME) refers only to earlier ones."""
    new = {name: {"name": name, "value": value} for name, value in sorted(edits.set_env.items())}
    named = [(str(variable.get("name")), variable) for variable in env]
    kept = [
        new.get(name, variable) for name, variable in named if name in new or name not in edits.remove_env
    ]
    return kept + [variable for variable in new.values() if variable not in kept]


def _edited_arguments(arguments: Sequence[str], edits: Edits) -> list[str]:
    kept = _without_flags(arguments, dict(read_flags(edits.remove_args)))
    added = edits.add_args
    rest = _without_flags(kept, dict(read_flags(added)))
    is_there = any(kept == rest[:at] + added + rest[at:] for at in range(len(rest)))
    return kept if is_there else rest + added


def _without_flags(arguments: Sequence[str], unwanted: Collection[str]) -> list[str]:
    """A flag takes its values with it. extraArgs has no positional argument that could be taken for one."""
    kept, is_dropping = [], False
    for argument in arguments:
        for flag, _ in read_flags([argument]):
            is_dropping = flag in unwanted
        if not is_dropping:
            kept.append(argument)
    return kept
