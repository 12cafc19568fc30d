"""Requests for SageMaker and the TPU API, as small as each service accepts."""

REGION = "us-west-2"
PARENT = "projects/acme/locations/us-east5-a"
ROLE = "arn:aws:iam::123456789012:role/execution"
CONTINUOUS = {"NodeProvisioningMode": "Continuous"}


def group(name, count=2, machine="ml.p5.48xlarge", **fields):
    return {
        "InstanceGroupName": name,
        "InstanceCount": count,
        "InstanceType": machine,
        "ExecutionRole": ROLE,
        "ThreadsPerCore": 2,
        "LifeCycleConfig": {"SourceS3Uri": "s3://sagemaker-scripts/v1", "OnCreate": "run.sh"},
        **fields,
    }


def tags(**values):
    return [{"Key": key, "Value": value} for key, value in values.items()]


def cluster(*groups, name="fleet-train", **fields):
    return {
        "ClusterName": name,
        "InstanceGroups": list(groups or [group("h100")]),
        "VpcConfig": {"SecurityGroupIds": ["sg-1"], "Subnets": ["subnet-1", "subnet-2"]},
        "Orchestrator": {
            "Eks": {"ClusterArn": f"arn:aws:eks:{REGION}:123456789012:cluster/{name}"}
        },
        **fields,
    }


def policy(arn, name="fleet-train", **fields):
    classes = [{"Name": "batch", "Weight": 10}, {"Name": "training", "Weight": 75}]
    return {
        "Name": name,
        "ClusterArn": arn,
        "SchedulerConfig": {"PriorityClasses": classes},
    } | fields


def quota(arn, team="vision", accelerators=8, **fields):
    resources = [
        {"InstanceType": "ml.p5.48xlarge", "Accelerators": accelerators},
        {"InstanceType": "ml.m5.12xlarge", "VCpu": 24},
    ]
    return {
        "Name": team,
        "ClusterArn": arn,
        "ComputeQuotaConfig": {"ComputeQuotaResources": resources},
        "ComputeQuotaTarget": {"TeamName": team},
        **fields,
    }


def queued(name="fleet-sweep", node=None, **fields):
    node = {"acceleratorType": "v5p-32", "runtimeVersion": "v2-alpha-tpuv5", **(node or {})}
    body = {"tpu": {"nodeSpec": [{"parent": PARENT, "nodeId": name, "node": node}]}, **fields}
    return {"parent": PARENT, "queuedResourceId": name, "queuedResource": body}
