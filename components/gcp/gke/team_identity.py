"""Each team's own Google service account, which its jobs get through Workload Identity."""

from collections.abc import Mapping
from typing import Any

import pulumi
from pulumi_gcp import projects, serviceaccount, storage

from accelfleet.components import inputs
from accelfleet.components.gcp.gke.control_plane import workload_pool
from accelfleet.components.kubernetes import access
from accelfleet.config.gcp.settings import GcpSettings, short_name
from accelfleet.config.identity import SERVICE_ACCOUNT, TeamIdentity
from accelfleet.config.teams import Pools, Sharing


def team_identities(
    name: str,
    sharing: Sharing,
    pools: Pools,
    namespaces: Mapping[str, pulumi.Input[str]],
    *,
    gcp: GcpSettings,
    on_cluster: Any,
    jobs_bucket: pulumi.Input[str] | None,
    opts: pulumi.ResourceOptions,
    in_cluster: pulumi.ResourceOptions,
) -> dict[str, pulumi.Input[str]]:
    """The address of each team's account. `namespaces` is by the teams' first names.

    `on_cluster` is the IAM condition that keeps out the project's other clusters.
    """
    emails: dict[str, pulumi.Input[str]] = {}
    for team, identity in sharing.identities("gcp", pools).items():
        first = sharing.teams[team].first_name(team)
        child, namespace = f"{name}/teams/{first}", namespaces[first]
        theirs = identity.google_service_account
        email = emails[team] = theirs or _account(child, identity, gcp, jobs_bucket, opts)
        trust = serviceaccount.IAMMember(
            child,
            service_account_id=pulumi.Output.concat("projects/-/serviceAccounts/", email),
            role="roles/iam.workloadIdentityUser",
            member=pulumi.Output.format(
                "serviceAccount:{0}[{1}/{2}]", workload_pool(gcp), namespace, SERVICE_ACCOUNT
            ),
            condition=on_cluster,
            # Running jobs keep their access while a grant is replaced.
            opts=opts.merge(pulumi.ResourceOptions(delete_before_replace=False)),
        )
        after = in_cluster.merge(pulumi.ResourceOptions(depends_on=[trust]))
        access.job_account(child, namespace, {"iam.gke.io/gcp-service-account": email}, after)
    return emails


def _account(
    name: str,
    identity: TeamIdentity,
    gcp: GcpSettings,
    jobs_bucket: pulumi.Input[str] | None,
    opts: pulumi.ResourceOptions,
) -> pulumi.Output[str]:
    """One for each cluster, so that no other cluster's removal takes a grant away."""
    account = serviceaccount.Account(
        name,
        account_id=short_name(name.replace("/teams/", "/"), 30),
        project=gcp.project,
        display_name=f"Jobs of {name}"[:100],
        opts=opts,
    )
    for role in sorted(set(identity.google_roles)):
        projects.IAMMember(
            f"{name}/{role}", project=gcp.project, role=role, member=account.member, opts=opts
        )

    def grant(child: str, bucket: pulumi.Input[str], writes: bool) -> None:
        role = "roles/storage.objectUser" if writes else "roles/storage.objectViewer"
        storage.BucketIAMMember(child, bucket=bucket, role=role, member=account.member, opts=opts)

    if jobs_bucket is not None:
        grant(name, jobs_bucket, writes=True)
    for url, writes in identity.buckets("gs://").items():
        # A second record of one grant would take it away when it left the file.
        if url.removeprefix("gs://") != jobs_bucket:
            bucket = pulumi.Output.from_input(inputs.current().linked(url))
            child = f"{name}/{inputs.in_a_name(url).removeprefix('gs://')}"
            grant(child, bucket.apply(lambda known: known.removeprefix("gs://")), writes)
    return account.email
