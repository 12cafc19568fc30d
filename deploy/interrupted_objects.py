"""Find the Kubernetes object or Helm release that a create made before its run was killed.

The provider fails to create what is there, so one that went unrecorded would stop every `up`.
"""

from contextlib import suppress

from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.kubernetes import Kubernetes
from accelfleet.config.data import Json, at, revealed
from accelfleet.deploy.clusters import reader_of
from accelfleet.kinds.common import RELEASE_TYPE
from accelfleet.kinds.occupants import plural_of, pulumis_manager
from accelfleet.plan.steps import resources_of


def made_by(pending: Json, records: list[Json]) -> Json | None:
    """The `id` and `outputs` to record. None if there is no such object, or it cannot be read."""
    provider = pending.get("provider", "").rpartition("::")[0]
    found = resources_of(one for one in records if one["urn"] == provider)
    api, inputs = reader_of(found[-1]) if found else None, revealed(pending["inputs"])
    if api and not pending["type"].endswith("Patch"):  # A patch is simply sent again.
        with suppress(CloudError):
            made = (
                _release(api, inputs) if pending["type"] == RELEASE_TYPE else _object(api, inputs)
            )
            return {"id": made[0], "outputs": pending["inputs"] | made[1]} if made else None
    return None


def _release(api: Kubernetes, inputs: Json) -> tuple[str, Json] | None:
    """Helm keeps each revision in a Secret. It refuses to go on with one that it has not ended."""
    name, namespace = inputs["name"], inputs.get("namespace") or "default"
    labels = {"owner": "helm", "name": name, "status": "deployed"}
    deployed = api.listed("v1", "secrets", namespace=namespace, labels=labels)
    return (f"{namespace}/{name}", {}) if deployed else None


def _object(api: Kubernetes, inputs: Json) -> tuple[str, Json] | None:
    """The provider must go on as the same field manager, or its next edit would conflict."""
    name, namespace = at(inputs, "metadata.name"), at(inputs, "metadata.namespace")
    if not (name and inputs.get("apiVersion") and inputs.get("kind")):
        return None
    where = {"namespace": namespace, "fields": {"metadata.name": name}}
    for item in api.listed(inputs["apiVersion"], plural_of(inputs["kind"]), **where):
        if manager := pulumis_manager(item):
            return "/".join(filter(None, (namespace, name))), {"__fieldManager": manager}
    return None
