"""The versions of Kubernetes that a cluster on AWS asks for, against what EKS offers and runs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from accelfleet.catalog import prices
from accelfleet.catalog.kubernetes import eks_support, minor, support_notice
from accelfleet.clouds.errors import CloudError
from accelfleet.config.aws.kubernetes import KubernetesClusterSpec
from accelfleet.config.base import Finding, Problem
from accelfleet.config.cluster import GROUP_LABEL
from accelfleet.config.data import at
from accelfleet.config.eks.cluster import EksSpec
from accelfleet.config.pending import is_known
from accelfleet.kinds.aws.account_facts import AwsSite

if TYPE_CHECKING:
    from accelfleet.clouds.aws.account import Account

_PATH = ("kubernetes", "version")


def findings(
    name: str, spec: KubernetesClusterSpec, site: AwsSite, account: Account
) -> Iterator[Finding]:
    """A cluster that stays at the version that it runs is never blocked."""
    if not is_known(running := at(site.plane, "version")):
        return
    target = spec.kubernetes.target(running)
    blocking = list(_unoffered(target, account)) if target != running else []
    remarks = []
    if isinstance(spec, EksSpec):
        blocking += [*spec.skew_problems(target), *_held_pools(spec, site, target)]
    elif site.lasting_hyperpod and running and target != running:
        blocking += _still_behind(site, running, account)
        remarks.append(
            f"HyperPod's nodes stay at Kubernetes {running}. After this update, run `accelfleet "
            "node upgrade` for each pool, which stops its jobs."
        )
    # A version that the file states has had this warning already.
    if not (spec.kubernetes.version or spec.kubernetes.existing):
        remarks += filter(None, [support_notice(target)])
    yield from (Finding(problem.under(name), blocks=True) for problem in blocking)
    yield from (Finding(Problem((name, *_PATH), text), blocks=False) for text in remarks)


def _unoffered(version: str, account: Account) -> Iterator[Problem]:
    offered, support = account.eks_versions, eks_support(version)
    ended = support and support.extended_ends <= prices.today()
    if ended if offered is None else version not in offered:
        others = f"one of {', '.join(sorted(offered))}" if offered else "a newer version"
        yield Problem(_PATH, f"EKS does not offer Kubernetes {version}. Use {others}.")


def _held_pools(spec: EksSpec, site: AwsSite, plane: str) -> Iterator[Problem]:
    """EKS makes and upgrades a node group only at its control plane's version."""
    for key, pool in spec.pools.items():
        held = site.pools[key].held
        now = held.version if held else None
        if pool.version not in (None, plane, now):
            cause = f"The pool runs {now}, and EKS moves it only to" if now else "New nodes get"
            fix = f"Write {' or '.join(dict.fromkeys(filter(None, (now, plane))))}."
            message = f"{cause} the control plane's version, {plane}. {fix}"
            yield Problem(("pools", key, "version"), message)


def _still_behind(site: AwsSite, running: str, account: Account) -> Iterator[Problem]:
    """AWS asks that HyperPod's nodes stay within one version of their control plane."""
    assert site.plane
    try:
        api = account.clouds.eks_api({}, site.plane)
        nodes = api.listed("v1", "nodes", labels={GROUP_LABEL: None})
    except CloudError as error:
        account.warnings.add(f"The nodes' versions are not checked. {error}")
        return
    old = {
        node["metadata"]["labels"][GROUP_LABEL]
        for node in nodes
        if minor(at(node, "status.nodeInfo.kubeletVersion") or running) < minor(running)
    }
    if old:
        yield Problem(
            _PATH,
            f"The nodes of {', '.join(sorted(old))} are still behind Kubernetes {running}, and may "
            "be only one version behind. Run `accelfleet node upgrade` for each of them first.",
        )
