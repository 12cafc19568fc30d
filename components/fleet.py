"""A whole fleet, composed of one component for each cluster and TPU request."""

import operator
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self

import pulumi
from pydantic import BaseModel

from accelfleet.clouds.loading import collector_paused
from accelfleet.components import duplicates, inputs, outgoing_nodes, providers, standing
from accelfleet.components.cluster import Cluster
from accelfleet.components.composing import composable
from accelfleet.components.recording import Recorder
from accelfleet.components.swap_marks import after_marks
from accelfleet.config.file.errors import FleetError
from accelfleet.config.file.loader import handed_over, of_setting
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.gke.cluster import GkeSpec
from accelfleet.config.names import Named
from accelfleet.dynamic_providers import permit, process
from accelfleet.dynamic_providers.ledger import Ledger
from accelfleet.plan.cost import estimate
from accelfleet.plan.guard.record import Record

if TYPE_CHECKING:
    from accelfleet.components.gcp import GkeSite, TpuRequest


class Fleet(pulumi.ComponentResource):
    """Everything in a fleet file. Names in the cloud start with `spec.name`."""

    @composable
    def __init__(
        self, name: str, spec: FleetSpec, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        permit.wait()
        stated, self._inputs = standing.of_fleet(name, spec), inputs.current()
        spec = providers.of_fleet(stated)
        duplicates.of_fleet(spec)
        receipt = Recorder(stated)
        opts = after_marks(_guarded(name, spec, receipt.record, opts))
        super().__init__("accelfleet:index:Fleet", name, None, receipt.watching(opts))
        self.spec = spec
        self._leaving = cache(partial(outgoing_nodes.of_stack, spec))
        self.clusters = self._aws_clusters()
        sites = self._survey_gcp()
        self.clusters |= self._gke_clusters(sites)
        self.tpu_requests = {key: self._tpu_request(key) for key in spec.tpu_requests}
        # An update that is limited to some resources applies only a part of the fleet.
        if permit.wait() is None and not process.is_limited():
            self.register_outputs(receipt.outputs(self._inputs.concealed))

    @classmethod
    def from_config(cls, opts: pulumi.ResourceOptions | None = None) -> Self:
        """Build the fleet that the stack setting `accelfleet:fleet` names or holds."""
        try:
            spec = _configured_spec()
        except FleetError as error:
            raise pulumi.RunError(str(error)) from None
        with collector_paused():
            return cls(spec.name, spec, opts)

    def export(self) -> None:
        """Export the stack outputs, in the shape of `FleetOutputs`."""
        pools: dict[str, Any] = {}
        teams: dict[str, dict[str, Any]] = {}
        for name, cluster in self.clusters.items():
            for pool in cluster.pools:
                key = f"{name}/{pool}"
                pools[key] = _pool_outputs(cluster, pool) | self._choice(key)
            for team, outputs in cluster.teams.items():
                teams.setdefault(team, {})[name] = _plain(outputs)
            for team, identity in cluster.identities.items():
                teams[team][name]["identity"] = identity
        pulumi.export("clusters", {name: self._cluster_outputs(name) for name in self.clusters})
        pulumi.export("pools", pools)
        pulumi.export("teams", teams)
        pulumi.export("cost", estimate(self.spec).model_dump(mode="json"))
        requests = {
            name: self._exported(request.outputs, self.spec.tpu_requests[name]).apply(
                partial(operator.or_, self._choice(f"tpu_requests/{name}"))
            )
            for name, request in self.tpu_requests.items()
        }
        pulumi.export("tpu_requests", requests)

    def _choice(self, name: str) -> dict[str, int]:
        chosen = self.spec.standing.choices if self.spec.standing else {}
        return {"choice": chosen[name]} if name in chosen else {}

    def _exported(self, outputs: pulumi.Output[Any], spec: Named) -> pulumi.Output[dict[str, Any]]:
        """The fleet's outputs, as they are exported.

        One secret input makes all of a resource's description secret. Here only its text is.
        """
        renamed = spec.model_dump(include={"renamed_from"}, exclude_none=True)
        return pulumi.Output.unsecret(outputs).apply(
            lambda o: self._inputs.concealed(_plain(o) | renamed)
        )

    def _cluster_outputs(self, name: str) -> pulumi.Output[dict[str, Any]]:
        """One cluster's outputs.

        The kubeconfig goes in as an Output of its own, so that it alone is secret.
        """
        cluster, spec = self.clusters[name], self.spec.clusters[name]
        secret = {} if cluster.kubeconfig is None else {"kubeconfig": cluster.kubeconfig}
        return self._exported(cluster.outputs, spec).apply(lambda outputs: outputs | secret)

    def _cluster_name(self, key: str) -> str:
        return self.spec.pulumi_name(key, self.spec.clusters[key])

    def _shared(self, key: str) -> dict[str, Any]:
        return {
            "labels": self.spec.labels,
            "sharing": self.spec.sharing(key),
            "slots": self.spec.slots,
            "opts": pulumi.ResourceOptions(parent=self),
        }

    # Each cloud's SDK takes seconds to import, so a fleet loads only those that it uses.
    def _aws_clusters(self) -> dict[str, Cluster]:
        specs = {k: spec for k, spec in self.spec.clusters.items() if not isinstance(spec, GkeSpec)}
        if not (specs and (aws := self.spec.aws)):
            return {}
        from accelfleet.components import aws as on_aws

        components: dict[str, Callable[..., Cluster]] = {
            "eks": on_aws.EksCluster,
            "hyperpod": on_aws.HyperPodEksCluster,
            "hyperpod-slurm": on_aws.HyperPodSlurmCluster,
        }
        named = self._cluster_name
        sites = on_aws.survey(
            {named(k): spec for k, spec in specs.items()}, aws, self.spec.labels, self._leaving
        )
        return {
            key: components[spec.kind](
                named(key), spec, aws=aws, site=sites[named(key)], **self._shared(key)
            )
            for key, spec in specs.items()
        }

    def _survey_gcp(self) -> "dict[str, GkeSite]":
        """Check the GKE clusters and TPU requests together, since they share the project's
        quotas.
        """
        named, spec = self._cluster_name, self.spec
        clusters = {named(k): one for k, one in spec.clusters.items() if isinstance(one, GkeSpec)}
        requests = {spec.pulumi_name(key, one): one for key, one in spec.tpu_requests.items()}
        if not (spec.gcp and (clusters or requests)):
            return {}
        from accelfleet.components.gcp import survey

        return survey(clusters, requests, spec.gcp, spec.labels, self._leaving)

    def _gke_clusters(self, sites: "dict[str, GkeSite]") -> dict[str, Cluster]:
        specs = {k: spec for k, spec in self.spec.clusters.items() if isinstance(spec, GkeSpec)}
        if not (specs and (gcp := self.spec.gcp)):
            return {}
        from accelfleet.components.gcp import GkeCluster

        named = self._cluster_name
        return {
            key: GkeCluster(named(key), spec, gcp=gcp, site=sites[named(key)], **self._shared(key))
            for key, spec in specs.items()
        }

    def _tpu_request(self, key: str) -> "TpuRequest":
        from accelfleet.components.gcp import TpuRequest

        assert self.spec.gcp
        return TpuRequest(
            self.spec.pulumi_name(key, self.spec.tpu_requests[key]),
            self.spec.tpu_requests[key],
            gcp=self.spec.gcp,
            labels=self.spec.labels,
            surveyed=True,
            opts=pulumi.ResourceOptions(parent=self),
        )


def _guarded(
    name: str, spec: FleetSpec, record: Record, opts: pulumi.ResourceOptions | None
) -> pulumi.ResourceOptions | None:
    """The fleet's options. No child is registered before its parent, so all wait for the ledger."""
    if not (spec.guard or permit.supervised()):
        pulumi.log.info(
            "This fleet has `guard: false`: once that is applied, plain `pulumi` will not refuse "
            "to give up capacity."
        )
    given = inputs.current()

    def conceal(args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult:
        return pulumi.ResourceTransformationResult(given.concealed(args.props), args.opts)

    own = pulumi.ResourceOptions(parent=opts.parent if opts else None, transformations=[conceal])
    ledger = Ledger(name, spec, record, own, given.origins, providers.urns())
    return pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(depends_on=[ledger.gate]))


def _configured_spec() -> FleetSpec:
    if loaded := handed_over():
        return loaded.fleet
    setting = pulumi.Config("accelfleet").get("fleet")
    if setting is None:
        raise pulumi.RunError(
            "This stack has no fleet. Name one with `pulumi config set accelfleet:fleet FILE`."
        )
    fleet, warnings = of_setting(setting)
    for warning in warnings:
        pulumi.log.warn(str(warning))
    return fleet


def _plain(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", exclude_none=True)


def _pool_outputs(cluster: Cluster, pool: str) -> dict[str, Any]:
    outputs = _plain(cluster.pools[pool])
    if cluster.counts is not None:
        counts = pulumi.Output.unsecret(cluster.counts).apply(
            lambda live: live.get(pool, (None, None))
        )
        outputs |= {"current_count": counts[0], "target_count": counts[1]}
    return outputs
