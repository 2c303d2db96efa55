"""What a verdict needs of the variables that a pod takes from ConfigMaps and Secrets."""

from vllm_fleet.compat.images import forward_compat
from vllm_fleet.compat.images.forward_compat import LIBRARY_PATH, MOUNTED_DRIVER, SWITCH
from vllm_fleet.compat.images.nvidia_require import DISABLE, Requirements
from vllm_fleet.compat.tables import defect_rows


def judged_variables() -> list[str]:
    workarounds = (row["unlessSet"] for row in defect_rows() if "unlessSet" in row)
    return sorted({SWITCH, LIBRARY_PATH, DISABLE, *workarounds})


def stand_in(name: str, value: str) -> str:
    """A value with the same verdict and none of the text, so that it can be stored and quoted."""
    if name == LIBRARY_PATH:
        compat = [forward_compat.COMPAT_DIRECTORY] if forward_compat.leads_to_libraries(value) else []
        return ":".join([*compat, *([MOUNTED_DRIVER] if MOUNTED_DRIVER in value else []), f"$({name})"])
    is_on = forward_compat.is_true(value) if name == SWITCH else Requirements.read({name: value}).are_disabled
    return "1" if is_on else "0"
