"""Look clusters up in their AWS account, and stop the program if they do not fit it."""

from collections.abc import Mapping

import pulumi

from accelfleet.clouds.errors import CloudError
from accelfleet.components import inputs, own_state
from accelfleet.components.aws.unknown_ids import Expected
from accelfleet.components.cluster import refusal, refuse, warn, warn_or_block
from accelfleet.config.aws.cluster import AwsClusterSpec
from accelfleet.config.aws.settings import AwsSettings
from accelfleet.config.base import Finding, Problems
from accelfleet.kinds.aws import their_filesystem
from accelfleet.kinds.aws.account_facts import AwsSite
from accelfleet.kinds.aws.placement import locate
from accelfleet.kinds.aws.preflight import findings
from accelfleet.kinds.eks.holdings import ADDON, GROUP
from accelfleet.kinds.holding import Resource
from accelfleet.kinds.preflight import Leaving
from accelfleet.plan.steps import resources_of


def survey(
    clusters: Mapping[str, AwsClusterSpec],
    aws: AwsSettings,
    labels: Mapping[str, str] | None = None,
    leaving: Leaving = tuple,
) -> dict[str, AwsSite]:
    """Look the clusters up in the account, a region's together, since they share its quotas."""
    clusters = inputs.current().settled(dict(clusters))
    refuse(
        problem.from_top(name)
        for name, spec in clusters.items()
        for problem in spec.problems_under(name, aws, labels or {})
    )
    sites: dict[str, AwsSite] = {}
    found: list[Finding] = []
    homes = {name: spec.settings(aws) for name, spec in clusters.items()}
    for region, own in {own.region: own for own in homes.values()}.items():
        here = {name: spec for name, spec in clusters.items() if homes[name].region == region}
        located, seen = _in_region(here, own, leaving)
        sites |= located
        found += seen
    refuse(warn_or_block(found, "aws", aws.preflight))
    return sites


def _in_region(
    clusters: Mapping[str, AwsClusterSpec], aws: AwsSettings, leaving: Leaving
) -> tuple[dict[str, AwsSite], list[Finding]]:
    types = {pool.instance_type for spec in clusters.values() for pool in spec.all_pools.values()}
    try:
        account = Expected(aws, types)
        clusters = {name: account.widened(spec) for name, spec in clusters.items()}
        state = (
            _groups_and_addons() if any(one.kind == "eks" for one in clusters.values()) else None
        )
        sites = {name: locate(name, spec, account, state) for name, spec in clusters.items()}
        found = _of_filesystems(clusters, sites, account)
        found += findings(clusters, sites, account, leaving)
    except Problems as unfit:
        raise refusal(unfit.problems) from None
    except CloudError as error:
        raise pulumi.RunError(
            f"Could not read the AWS account in {aws.region}: {error.cause.rstrip('.')}. Check the "
            "credentials (`aws sts get-caller-identity`) and their permissions."
        ) from None
    for warning in sorted(account.warnings):
        warn(warning)
    return sites, found


def _groups_and_addons() -> list[Resource] | None:
    """Those of the stack's state, with any add-on that a killed run was making."""
    if (records := own_state.recorded(lambda one: one["type"] == ADDON.token)) is None:
        return None
    return resources_of([one for one in records if one["type"] in (GROUP.token, ADDON.token)])


def _of_filesystems(
    clusters: Mapping[str, AwsClusterSpec], sites: Mapping[str, AwsSite], account: Expected
) -> list[Finding]:
    """What speaks against the user's own file systems. Raises Problems if the state does."""
    if not any(spec.filesystem for spec in clusters.values()):
        return []
    records = own_state.recorded()
    state = None if records is None else resources_of(records)
    if problems := list(their_filesystem.state_problems(clusters, sites, state)):
        raise Problems(problems)
    return [
        finding
        for name, spec in clusters.items()
        for finding in their_filesystem.findings(name, spec, sites[name], account, state or [])
    ]
