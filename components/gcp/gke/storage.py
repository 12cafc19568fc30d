"""A cluster's image registry and buckets."""

from __future__ import annotations

from collections.abc import Mapping

import pulumi
from pulumi_gcp import artifactregistry, storage

from accelfleet.clouds.gcp.account import Project
from accelfleet.components.composing import composable
from accelfleet.components.gcp.gke import registry
from accelfleet.components.gcp.gke.registry import RegistryClaim
from accelfleet.components.gcp.project import OrderedComponent
from accelfleet.config.gcp.settings import GcpSettings
from accelfleet.config.gke.sections import Buckets
from accelfleet.kinds.gke.holdings import REGISTRY, registry_of
from accelfleet.kinds.gke.preflight import described

_A_WEEK = 7 * 86400
_AS_IT_WAS_LEFT = [
    *("labels", "description", "cleanupPolicies", "cleanupPolicyDryRun"),
    *("dockerConfig", "vulnerabilityScanningConfig"),
]
"""Older engines refuse an import that differs in any input. The next update sends the labels."""


class Storage(OrderedComponent):
    """A Docker repository that the nodes may pull from, and the `jobs` and `builds` buckets.

    All three stay in the cloud when they leave the stack, unless the spec has `force_destroy`.
    `claim` is what `survey` found of the repository. Without one, it is looked up here.
    """

    registry: str
    """What image names start with."""
    bucket_names: dict[str, pulumi.Input[str]]
    buckets: dict[str, storage.Bucket]
    """Those that are not the user's own."""
    repository: artifactregistry.Repository

    @composable
    def __init__(
        self,
        name: str,
        spec: Buckets,
        *,
        gcp: GcpSettings,
        region: str,
        node_account: pulumi.Input[str] | None,
        labels: Mapping[str, str] | None = None,
        claim: RegistryClaim | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        path, kept = registry_of(name, gcp.project, region), not spec.force_destroy
        claim = claim or registry.claim(path, described(Project(gcp), REGISTRY, path))
        if claim.refusal:
            raise pulumi.RunError(claim.refusal)
        super().__init__("Storage", name, opts)
        self.registry = f"{region}-docker.pkg.dev/{gcp.project.replace(':', '/')}/{name}"
        self.repository = artifactregistry.Repository(
            name,
            repository_id=name,
            project=gcp.project,
            location=region,
            format="DOCKER",
            labels={**(labels or {}), **claim.marks} or None,
            opts=self._child(
                retain_on_delete=kept,
                import_=claim.left,
                ignore_changes=_AS_IT_WAS_LEFT if claim.left else None,
            ),
        )
        if node_account is not None:
            self.pull_access = artifactregistry.RepositoryIamMember(
                f"{name}-nodes",
                project=gcp.project,
                location=region,
                repository=self.repository.name,
                role="roles/artifactregistry.reader",
                member=pulumi.Output.concat("serviceAccount:", node_account),
                opts=self._child(protect=False),
            )
        own = {"jobs": spec.jobs, "builds": spec.builds}
        # Bucket names are global, and a bucket outlives its stack. A fixed name could be taken by
        # a stranger, or by our own bucket at the next `up`, so Pulumi adds its random suffix.
        self.buckets = {
            purpose: storage.Bucket(
                f"{name}-{purpose}",
                project=gcp.project,
                location=region.upper(),
                uniform_bucket_level_access=True,
                public_access_prevention="enforced",
                force_destroy=spec.force_destroy,
                # Google's default too, but a project's tags can turn that one off.
                soft_delete_policy={"retention_duration_seconds": _A_WEEK}
                if purpose == "jobs"
                else None,
                labels=labels or None,
                opts=self._child(retain_on_delete=kept),
            )
            for purpose, existing in own.items()
            if not existing
        }
        self.bucket_names = {
            purpose: existing or self.buckets[purpose].name for purpose, existing in own.items()
        }
        self.register_outputs({})
