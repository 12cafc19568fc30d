"""The command and environment that a kubelet would give one pod of a printed job."""

import re


def pod_of(manifest):
    spec = manifest["spec"]
    if manifest["kind"] == "JobSet":
        spec = spec["replicatedJobs"][0]["template"]["spec"]
    return spec["template"]


def started(manifest, index=0, part=0, container=None, ip=None):
    """For pod `index` of the Job, or of a JobSet's Job number `part`. By default, the program's."""
    fields = {
        "metadata.annotations['batch.kubernetes.io/job-completion-index']": str(index),
        "metadata.labels['jobset.sigs.k8s.io/job-index']": str(part),
        "status.podIP": ip,
        "spec.nodeName": f"node-{part}-{index}",
    }
    (container,) = [container] if container else pod_of(manifest)["spec"]["containers"]
    env = {}

    def expand(text):
        """`$$` is a dollar, and a reference to a variable that is not set stays as it is."""
        return re.sub(
            r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else env.get(m[1], m[0]), text
        )

    for each in container.get("env", []):
        field = each.get("valueFrom", {}).get("fieldRef")
        env[each["name"]] = fields[field["fieldPath"]] if field else expand(each["value"])
    if manifest["spec"].get("completionMode") == "Indexed":
        env["JOB_COMPLETION_INDEX"] = str(index)
    return [expand(word) for word in container.get("command", [])], env
