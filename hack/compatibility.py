"""Writes the release-by-GPU-by-driver table in docs/reference/compatibility.md from the data files."""

from collections.abc import Iterator
from itertools import groupby

from hack.pages import DOCS, with_table
from vllm_fleet.api.findings import Verdict
from vllm_fleet.compat.images.image import ImageFacts, image_facts
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.compat.nodes.gfd import CAPABILITY, CPU, DRIVER_SPELLINGS, PRODUCT, read_labels
from vllm_fleet.compat.nodes.gpu_models import gpu_model_of
from vllm_fleet.compat.tables import defect_rows, release_platforms, release_rows
from vllm_fleet.compat.verdict import judge
from vllm_fleet.compat.versions import Version

PAGE = DOCS / "reference" / "compatibility.md"

_BRANCHES = (535, 550, 570, 575, 580, 590)
_CARDS = ("V100", "T4", "A100", "L4", "H100", "B200", "B300", "GeForce RTX 5090")
_MARKS = dict(zip(Verdict, "NMF?-", strict=True))


def current_page() -> str:
    return with_table(PAGE, "hack.compatibility", _lines())


def _lines() -> Iterator[str]:
    yield f"A cell has one mark for each of the driver branches {', '.join(map(str, _BRANCHES))}."
    yield ""
    yield f"| From | To | CUDA | {' | '.join(_CARDS)} |"
    yield "|---" * (3 + len(_CARDS)) + "|"
    for variant in sorted({variant for row in release_rows() for variant in row["variants"]}):
        tags = (f"v{release}-{variant}".rstrip("-") for release in _releases())
        for cells, run in groupby(filter(release_platforms, tags), key=_cells):
            alike = list(run)
            yield f"| `{alike[0]}` | `{alike[-1]}` | {cells} |"


def _releases() -> list[Version]:
    """Every minor release, and every patch release at which a data file's range begins or ends."""
    rows = (*release_rows(), *defect_rows())
    bounds = {Version.of(row[end]) for row in rows for end in ("from", "to") if end in row}
    minors = {Version.of(bound.major, minor, 0) for bound in bounds for minor in range(bound.minor)}
    return sorted(bounds | minors)


def _cells(tag: str) -> str:
    image = image_facts(ImageReference.parse(f"vllm/vllm-openai:{tag}"), None)
    marks = ("".join(_mark(image, card, branch) for branch in _BRANCHES) for card in _CARDS)
    return " | ".join([release_platforms(tag)["amd64"]["cuda"], *(f"`{cell}`" for cell in marks)])


def _mark(image: ImageFacts, product: str, branch: int) -> str:
    card = gpu_model_of(product)
    if card is None:
        raise LookupError(f"{product} is not in gpu_models.yaml")
    labels = {
        CPU: "amd64",
        PRODUCT: product,
        f"{DRIVER_SPELLINGS[0]}.major": str(branch),
        f"{CAPABILITY}.major": str(card.capability.major),
        f"{CAPABILITY}.minor": str(card.capability.minor),
    }
    return _MARKS[judge(image, read_labels(labels)).verdict]


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
