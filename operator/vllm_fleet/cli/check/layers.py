"""`check --deep`: reads the layers of images, and lets what they hold correct their facts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from vllm_fleet.cli.check.images import Image
from vllm_fleet.cli.cluster import Cluster
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.image_lookups import keychain_for
from vllm_fleet.cli.progress import showing
from vllm_fleet.clients.registry.errors import RegistryError
from vllm_fleet.clients.registry.settings import RegistrySettings
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.compat.models.settings import Settings
from vllm_fleet.inspection.checks.facts import disagreements, measured
from vllm_fleet.inspection.checks.records import Tree
from vllm_fleet.inspection.checks.report import across_platforms, inspect
from vllm_fleet.inspection.readers.errors import ScanError
from vllm_fleet.inspection.readers.images import scan_image
from vllm_fleet.workloads.manifest_workload import ManifestWorkload


@dataclass(frozen=True)
class LayerReader:
    cache_dir: Path | None
    platforms: Sequence[str] = ()
    """From --platform."""
    every_platform: bool = False
    """Otherwise, those that the nodes need."""
    _trees: dict[tuple[str, str], Tree] = field(default_factory=dict)

    async def inspected(
        self,
        image: Image,
        uses: Sequence[Settings],
        cluster: Cluster,
        workload: ManifestWorkload | None = None,
    ) -> Image:
        """`uses` has the settings of each container that runs the image."""
        if image.unread:
            raise CommandError(f"--deep needs the image's layers. {image.unread}")
        inspections, found, findings = {}, [], {}
        for cpu in self._cpus(image, cluster):
            tree = await self._tree(image, cpu, cluster, workload)
            inspections[cpu], *others = (inspect(tree, settings) for settings in uses)
            found.append(measured(inspections[cpu], cpu))
            findings[cpu] = [
                *(finding for each in (inspections[cpu], *others) for finding in each.findings),
                *disagreements(found[-1], image.reference, image.pin, cluster.policy),
            ]
        pin = image.pin.model_copy(update={"measured": tuple(found)})
        facts = pin.facts(image.reference, cluster.policy)
        merged = (*image.findings, *across_platforms(findings))
        return replace(image, pin=pin, facts=facts, findings=merged, inspections=inspections)

    def _cpus(self, image: Image, cluster: Cluster) -> list[str]:
        built = [build.cpu for build in image.facts.builds]
        asked = [platform.removeprefix("linux/").partition("/")[0] for platform in self.platforms]
        if absent := [cpu for cpu in asked if cpu not in built]:
            raise CommandError(f"{image.reference} is built for {' and '.join(built)}, not for {absent[0]!r}")
        needed = {node_class.facts.cpu for node_class in cluster.fleet.classes}
        wanted = asked or (built if self.every_platform or not needed else needed)
        return [cpu for cpu in built if cpu in wanted] or [image.facts.main.cpu]

    async def _tree(
        self, image: Image, cpu: str, cluster: Cluster, workload: ManifestWorkload | None
    ) -> Tree:
        assert image.pin.digest
        key = (image.pin.digest, cpu)
        if key not in self._trees:
            # By digest, since the tag may move between the two reads.
            pinned = ImageReference.parse(image.reference.pinned(image.pin.digest))
            keychain = await keychain_for(workload, cluster.kube)
            registries = RegistrySettings.of(cluster.policy.registries)
            try:
                with showing(f"Reading the {cpu} layers") as progress:
                    scanned = await scan_image(
                        pinned, keychain, registries, cpu=cpu, cache_dir=self.cache_dir, progress=progress
                    )
            except RegistryError as error:
                raise CommandError(str(error.finding())) from error
            except ScanError as error:
                raise CommandError(str(error)) from error
            self._trees[key] = scanned.tree
        return self._trees[key]
