"""Random edits, faults, drift and kills always end converged, with nothing lost or leaked.

ACCELFLEET_SEQUENCES is the number of sequences for each of the four adapters.
"""

import os
import shutil
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from botocore.exceptions import ClientError
from hypothesis import HealthCheck, Phase, note, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from accelfleet.clouds.errors import CloudError
from accelfleet.sandbox.sagemaker.echo import groups as groups_in
from support import payloads
from support import world as w

pytestmark = pytest.mark.long

SEQUENCES = int(os.environ.get("ACCELFLEET_SEQUENCES", 12))
TIMEOUTS = {"create_timeout": 10, "update_timeout": 10, "delete_timeout": 10}
EVERYWHERE = ["fail-create", "throttle", "server-error", "lost-reply", "fail", "vanish", "clear"]
KILLS = st.none() | st.integers(0, 24)
TAGS = st.dictionaries(st.sampled_from(["owner", "cost"]), st.sampled_from(["a", "b", ""]))
seen = Counter()


class Sequence(RuleBasedStateMachine):
    """Subclasses give `populate` (the bystanders), `edit`, `request` and `check`."""

    def __init__(self):
        super().__init__()
        self.cleanup = ExitStack()
        folder = Path(tempfile.mkdtemp())
        self.cleanup.callback(shutil.rmtree, folder)
        self.world = self.cleanup.enter_context(w.World(folder, step=0.5).entered())
        self.engine = w.Engine(self.resource, **TIMEOUTS)
        self.options = {}
        self.populate()
        self.world.settle()
        self.bystanders = self.world.objects(self.kind)
        self.healthy = False

    def ours(self):
        found = self.world.objects(self.kind)
        return {key: item for key, item in found.items() if key not in self.bystanders}

    def attempt(self, action, fuse=None):
        self.world.fuse = fuse
        try:
            action()
        except (w.Killed, w.Refused, CloudError) as error:
            assert "\n" not in str(error)
            seen[type(error).__name__] += 1
            note(repr(error))
            return False
        finally:
            self.world.fuse = None
        return True

    def deploy(self, fuse=None):
        """An `up` gives up nothing that its plan did not show as a loss."""
        request = self.request()
        self.engine.recover()
        try:
            operation, keys = self.engine.preview(request, **self.options)
        except w.Refused as refusal:
            note(repr(refusal))
            return False
        forecast = self.engine.forecast(request, **self.options)
        before = self.holdings(running=True)
        done = self.attempt(lambda: self.engine.up(request, **self.options), fuse)
        if not (operation == "replace" and keys != ["spent"]):
            after = self.holdings(running=False)
            lost = {key[-1] for key, size in before.items() if after.get(key, -1) < size}
            assert lost <= set(forecast.shrinks)
        if done:
            seen[operation] += 1
            (stored,) = self.ours().values()
            self.check(stored)
            if "FAILED" not in str(stored):  # A request may fail after `up` has seen it queued.
                assert self.engine.preview(request, **self.options)[0] == "same"
                assert not self.engine.refresh()
        return done

    def holdings(self, running):
        """Sizes by object and group: those that are running and at rest, or those asked for."""
        return {}

    def step(self, action):
        self.healthy = False
        action()
        self.healthy = True

    @rule(fuse=KILLS)
    def up(self, fuse):
        self.step(lambda: self.deploy(fuse))

    @rule(data=st.data(), fuse=KILLS)
    def up_into_a_fault(self, data, fuse):
        self.edit(data)
        self.fault(data)
        self.up(fuse)

    @rule(data=st.data())
    def fault(self, data):
        with suppress(ValueError):  # There is nothing yet for it to strike.
            self.world.inject(data.draw(st.sampled_from(EVERYWHERE + self.faults)), self.name)

    @rule(data=st.data())
    def change(self, data):
        self.edit(data)

    @initialize(data=st.data(), deployed=st.booleans())
    def begin(self, data, deployed):
        self.edit(data)
        self.step(lambda: deployed and self.deploy())

    @rule(seconds=st.sampled_from([0.2, 0.5, 20]))
    def wait(self, seconds):
        self.world.sleep(seconds)

    @rule(fuse=KILLS)
    def refresh(self, fuse):
        self.attempt(self.engine.refresh, fuse)

    @rule(fuse=KILLS)
    def destroy(self, fuse):
        if self.attempt(self.engine.destroy, fuse):
            seen["destroy"] += 1
            assert not self.ours()

    @invariant()
    def nothing_is_doubled_and_no_bystander_is_touched(self):
        found = self.world.objects(self.kind)
        assert {key: found.get(key) for key in self.bystanders} == self.bystanders
        assert len(self.ours()) <= 1

    def teardown(self):
        with self.cleanup:
            if not self.healthy:
                return
            seen["sequences"] += 1
            self.world.settle()
            self.world.inject("clear", self.name)
            self.world.settle()
            self.converge()
            self.engine.destroy()
            assert self.world.objects(self.kind) == self.bystanders

    def converge(self):
        assert self.deploy()


class Tagged(Sequence):
    """The SageMaker objects, whose tags others edit too."""

    @precondition(lambda self: self.ours())
    @rule(key=st.sampled_from(["owner", "cost", "accelfleet:stack"]), remove=st.booleans())
    def retag(self, key, remove):
        # An object that loses its marks before it is recorded is, rightly, a stranger's.
        if self.engine.id in self.ours():
            if remove or key.startswith("accelfleet"):
                self.world.aws.delete_tags(ResourceArn=self.engine.id, TagKeys=[key])
            else:
                self.world.aws.add_tags(
                    ResourceArn=self.engine.id, Tags=payloads.tags(**{key: "x"})
                )

    def check_tags(self, stored):
        assert self.tags.items() <= stored["tags"].items()
        assert stored["tags"]["accelfleet:stack"] == "prod"
        assert all(
            stored["tags"].get(key, "x") == "x" for key in {"owner", "cost"} - set(self.tags)
        )


POOLS = st.fixed_dictionaries(
    {"InstanceCount": st.integers(0, 4)},
    optional={
        "OnStartDeepHealthChecks": st.just(["InstanceStress"]),
        "KubernetesConfig": st.sampled_from(
            [{"Labels": {"a": "1"}}, {"Labels": {"a": "2", "b": "2"}}]
        ),
        "ImageId": st.just("ami-0123456789abcdef0"),
        "InstanceStorageConfigs": st.just([{"EbsVolumeConfig": {"VolumeSizeInGB": 500}}]),
    },
)


class Clusters(Tagged):
    resource, kind, name = "HyperPodCluster", "cluster", "train"
    faults = ["rollback-update", "stockout", "over-quota", "slow-role", "blocked-delete", "drift"]

    def populate(self):
        self.world.aws.create_cluster(**payloads.cluster(name="fleet-train-2"))
        self.continuous, self.subnet = False, "subnet-1"

    def edit(self, data):
        names = data.draw(st.sampled_from(["a", "ab", "ba", "bc", "abc", "c"]))
        self.pools = {name: data.draw(POOLS) for name in names}
        self.tags = data.draw(TAGS)
        self.recovery = data.draw(st.sampled_from([{}, {"NodeRecovery": "None"}]))
        self.continuous |= data.draw(st.integers(0, 3)) == 3
        if data.draw(st.integers(0, 9)) == 9:
            self.subnet += "0"
        if self.continuous and data.draw(st.booleans()):
            for pool in self.pools.values():
                pool["MinInstanceCount"] = pool["InstanceCount"]

    def request(self):
        return payloads.cluster(
            *(payloads.group(name) | fields for name, fields in self.pools.items()),
            Tags=payloads.tags(**self.tags),
            VpcConfig={"SecurityGroupIds": ["sg-1"], "Subnets": [self.subnet, "subnet-2"]},
            **self.recovery,
            **({"NodeProvisioningMode": "Continuous"} if self.continuous else {}),
        )

    @precondition(lambda self: self.ours())
    @rule()
    def add_a_group_by_hand(self):
        with suppress(ClientError):
            theirs = payloads.group("theirs", 3, OnStartDeepHealthChecks=["InstanceConnectivity"])
            self.world.aws.update_cluster(ClusterName="fleet-train", InstanceGroups=[theirs])
        self.world.settle()

    def holdings(self, running):
        sizes = {
            (arn, name): min(group["InstanceCount"], item["counts"].get(name, 0) if running else 99)
            for arn, item in self.ours().items()
            if item["status"] != "Deleting" and not (running and item["steps"])
            for name, group in groups_in(item["spec"]).items()
        }
        return {key: size for key, size in sizes.items() if size}

    def check(self, stored):
        groups = groups_in(stored["spec"])
        assert stored["status"] == "InService"
        assert set(groups) - {"theirs"} == set(self.pools)
        for name, pool in self.pools.items():
            have = groups[name]
            assert have["InstanceCount"] == pool["InstanceCount"]
            assert stored["counts"].get(name, 0) >= min(1, pool["InstanceCount"])
            assert have["ImageId"] == pool.get("ImageId", "default")
            assert have.get("MinInstanceCount", 0) == pool.get("MinInstanceCount", 0)
            assert have.get("OnStartDeepHealthChecks") == pool.get("OnStartDeepHealthChecks")
            assert len(have.get("InstanceStorageConfigs", [])) == ("InstanceStorageConfigs" in pool)
            labels = [g.get("KubernetesConfig", {}).get("Labels", {}) for g in (have, pool)]
            assert labels[0] == labels[1]
        if "theirs" in groups:
            assert groups["theirs"]["OnStartDeepHealthChecks"] == ["InstanceConnectivity"]
        recovery = [d.get("NodeRecovery", "Automatic") for d in (stored["spec"], self.recovery)]
        assert recovery[0] == recovery[1]
        assert self.subnet in stored["spec"]["VpcConfig"]["Subnets"]
        self.check_tags(stored)

    def converge(self):
        """A cluster that failed after it had worked needs its owner's word, so it is given."""
        if not self.deploy():
            (stored,) = self.ours().values()
            assert stored["status"] == "Failed"
            with pytest.raises(CloudError, match="has worked before"):
                self.engine.gate()
            self.engine.destroy()
            assert self.deploy()


class Governed(Tagged):
    faults = ["rollback-update", "stale-version", "blocked-delete", "drift"]

    def populate(self):
        self.arn, other = (
            self.world.aws.create_cluster(**payloads.cluster(name=name))["ClusterArn"]
            for name in "xy"
        )
        self.world.settle()
        self.populate_other(other)
        for kind in ("compute-quota", "cluster-scheduler-config"):
            with self.world.store.open() as cloud:
                for item in cloud.objects(kind).values():
                    item["name"] = "bystander"  # So that no fault is aimed at it.

    def edit(self, data):
        self.tags = data.draw(TAGS)
        self.number = data.draw(st.integers(1, 3))
        self.fields = data.draw(st.sampled_from([{}, {"Description": "text"}]))
        self.title = data.draw(st.sampled_from(["one"] * 5 + ["two"]))
        self.extra = data.draw(st.booleans())

    def check(self, stored):
        assert stored["status"] in ("Created", "Updated")
        assert stored["spec"]["Name"] == self.title
        assert stored["spec"].get("Description", "") == self.fields.get("Description", "")
        self.check_tags(stored)


class Policies(Governed):
    resource, kind, name = "SchedulerPolicy", "cluster-scheduler-config", "priorities"

    def populate_other(self, arn):
        self.world.aws.create_cluster_scheduler_config(**payloads.policy(arn, "one"))

    def request(self):
        config = {"PriorityClasses": [{"Name": f"p{n}", "Weight": n} for n in range(self.number)]}
        config |= {"IdleResourceSharing": "Enabled"} if self.extra else {}
        tags = payloads.tags(**self.tags)
        return payloads.policy(
            self.arn, self.title, SchedulerConfig=config, Tags=tags, **self.fields
        )

    def check(self, stored):
        super().check(stored)
        config = stored["spec"]["SchedulerConfig"]
        assert len(config["PriorityClasses"]) == self.number
        assert (config.get("IdleResourceSharing") == "Enabled") == self.extra
        assert config.get("FairShare", "Enabled") == "Enabled"


class Quotas(Governed):
    resource, kind, name = "ComputeQuota", "compute-quota", "vision"

    def populate_other(self, arn):
        self.world.aws.create_compute_quota(**payloads.quota(arn, Name="one"))
        self.world.aws.create_compute_quota(**payloads.quota(self.arn, "speech"))

    def request(self):
        tags = payloads.tags(**self.tags)
        request = payloads.quota(
            self.arn, "vision", self.number, Name=self.title, Tags=tags, **self.fields
        )
        if self.extra:
            request["ComputeQuotaConfig"]["ResourceSharingConfig"] = {"Strategy": "DontLend"}
        return request

    def check(self, stored):
        super().check(stored)
        config = stored["spec"]["ComputeQuotaConfig"]
        assert config["ComputeQuotaResources"][0]["Accelerators"] == self.number
        assert (config.get("ResourceSharingConfig", {}).get("Strategy") == "DontLend") == self.extra
        assert stored["spec"]["ComputeQuotaTarget"].get("FairShareWeight", 0) == 0


class Requests(Sequence):
    resource, kind, name = "QueuedResource", "queued-resource", "sweep"
    faults = ["preempt", "stockout", "over-quota", "long-queue", "stuck-provisioning"]

    def populate(self):
        w.queue_by_hand(self.world, payloads.queued("fleet-sweep-2"))

    def edit(self, data):
        self.options = {"force_destroy": True, "wait_until_active": data.draw(st.booleans())}
        self.tier = data.draw(st.sampled_from([{}, {}, {"spot": {}}]))
        self.metadata = data.draw(st.sampled_from([{}, {}, {"metadata": {"startup-script": "ls"}}]))

    def request(self):
        return payloads.queued(node=self.metadata, **self.tier)

    def holdings(self, running):
        return {
            (item["created"],): 1
            for item in self.ours().values()
            if item["state"]["state"] in ("ACTIVE", "PROVISIONING", "WAITING_FOR_RESOURCES")
            and not (running and item["steps"])
        }

    def check(self, stored):
        assert ("spot" in stored["body"]) == bool(self.tier)
        assert ("metadata" in stored["body"]["tpu"]["nodeSpec"][0]["node"]) == bool(self.metadata)
        if self.options["wait_until_active"]:
            assert stored["state"]["state"] == "ACTIVE"


@pytest.mark.parametrize("machine", [Clusters, Policies, Quotas, Requests])
def test_every_sequence_converges_and_leaves_nothing_behind(machine):
    seen.clear()
    options = settings(
        max_examples=SEQUENCES,
        stateful_step_count=12,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(2026)(machine), settings=options)
    print(machine.resource, dict(seen))
    assert seen["Killed"] and seen["CloudError"] and seen["create"]
