"""Records released.json from whichever operator is on PYTHONPATH."""

import json

from tests.cluster.objects import name_of
from tests.crash.stories import CHILD_KINDS
from tests.promotion import released
from tests.promotion.row import PROMOTED, Event, Evidence, Row
from tests.promotion.scene import played


def difference(before, after):
    """The merge patch from one to the other."""
    if not isinstance(before, dict) or not isinstance(after, dict):
        return after
    changed = {
        key: difference(before.get(key), value) for key, value in after.items() if before.get(key) != value
    }
    return {key: None for key in before if key not in after} | changed


def main():
    moments = [{}]

    def keep(scene):
        kinds = ("VLLMDeployment", *CHILD_KINDS, "Pod")
        objects = {f"{kind}/{name_of(each)}": each for kind in kinds for each in scene.api.list(kind)}
        for key, each in objects.items():
            if each["kind"] == "Pod":
                objects[key] = difference(released.template_of(each, objects), each | {"status": {}})
        moments.append({"at": scene.api.clock(), "version": scene.api.version, "objects": objects})

    def at(step):
        return lambda scene: scene.rollout.get("step") == step

    events = [
        Event(lambda scene: any(each.is_ready for each in scene.sandboxes(new=True)), keep, after=1),
        Event(at(2), keep, after=300),
        Event(at(4), keep, after=300),
    ]
    with played(Row("recorded", PROMOTED, Evidence(), before=keep, events=events)):
        patches = map(difference, moments, moments[1:])
        lines = (json.dumps(patch, separators=(",", ":")) for patch in patches)
        released.FILE.write_text("[\n{}\n]\n".format(",\n".join(lines)))


if __name__ == "__main__":
    main()
