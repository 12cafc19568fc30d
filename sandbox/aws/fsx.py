"""FSx: a stack's file systems and a user's, and the final backups that their deletion leaves."""

from ipaddress import IPv4Network

from accelfleet.sandbox.aws import vpc
from accelfleet.sandbox.aws.resources import ACCOUNT
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.provider import stacks
from accelfleet.sandbox.provider.resource_types import Backing, ProviderSide
from accelfleet.sandbox.store import FakeCloud, Json

TOKEN = "aws:fsx/lustreFileSystem:LustreFileSystem"
BACKUPS = "fsx-backups"
"""Where the store keeps backups, by id, as FSx describes them."""
_DATA, _NOUN = "data", "file system"


def _tags(tags: Json) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def _description(made: ProviderSide) -> Json:
    state = made.state
    region = made.provider.get("region") or state.get("arn", ":::").split(":")[3]
    return {
        "FileSystemId": made.id,
        "FileSystemType": "LUSTRE",
        "ResourceARN": f"arn:aws:fsx:{region}:{ACCOUNT}:file-system/{made.id}",
        "Lifecycle": "AVAILABLE",
        "StorageCapacity": int(state.get("storageCapacity", 0)),
        "SubnetIds": [state.get("subnetIds", "")],
        "NetworkInterfaceIds": [f"eni-{made.id.removeprefix('fs-')}"],
        "DNSName": f"{made.id}.fsx.{region}.amazonaws.com",
        "FileSystemTypeVersion": state.get("fileSystemTypeVersion", "2.15"),
        "LustreConfiguration": {"MountName": state.get("mountName", made.id[3:11])},
        "Tags": _tags(state.get("tags", {})),
    }


def _store(cloud: FakeCloud, made: ProviderSide, **particulars: object) -> Json:
    """Keep a file system, with its network interface.

    Its VPC is left out where the sandbox made neither its subnet nor one of its groups.
    """
    described: Json = _description(made) | particulars
    groups = made.state.get("securityGroupIds", [])
    subnet = cloud.objects("subnets").get(described["SubnetIds"][0], {})
    near = (subnet, *(cloud.objects(vpc.KIND).get(group, {}) for group in groups))
    described |= next(({"VpcId": one["VpcId"]} for one in near if "VpcId" in one), {})
    interface = {
        "NetworkInterfaceId": described["NetworkInterfaceIds"][0],
        "PrivateIpAddress": str(IPv4Network(subnet.get("CidrBlock", vpc.BROUGHT_RANGE))[10]),
        "Groups": [{"GroupId": group} for group in groups],
    }
    cloud.objects(vpc.INTERFACES)[interface["NetworkInterfaceId"]] = interface
    cloud.objects(_DATA)[f"{_NOUN}:{made.id}"]["described"] = described
    return described


def _remove(cloud: FakeCloud, id_: str) -> bool:
    item = cloud.objects(_DATA).pop(f"{_NOUN}:{id_}", {})
    for interface in item.get("described", {}).get("NetworkInterfaceIds", []):
        cloud.objects(vpc.INTERFACES).pop(interface, None)
    return bool(item)


def _by_hand(cloud: FakeCloud, region: str, call: Json) -> Json:
    """CreateFileSystem. It is ready at once."""
    serial, tags = cloud.serial(), {tag["Key"]: tag["Value"] for tag in call.get("Tags", [])}
    id_, lustre = f"fs-{serial:017x}", call.get("LustreConfiguration", {})
    state = {
        "storageCapacity": call.get("StorageCapacity", 0),
        "subnetIds": call["SubnetIds"][0],
        "securityGroupIds": call.get("SecurityGroupIds", []),
        "tags": tags,
    }
    usual = "2.12" if lustre.get("DeploymentType") == "PERSISTENT_2" else "2.10"
    if "MetadataConfiguration" in lustre:
        usual = "2.15"
    scratch = lustre.get("DeploymentType", "SCRATCH_1") == "SCRATCH_1"
    cloud.objects(_DATA)[f"{_NOUN}:{id_}"] = {
        "noun": _NOUN,
        "madeAs": tags.get("Name", id_),
        "serial": serial,
    }
    described = _store(
        cloud,
        ProviderSide("", id_, state, {"region": region}),
        FileSystemType=call["FileSystemType"],
        FileSystemTypeVersion=call.get("FileSystemTypeVersion", usual),
        LustreConfiguration=lustre | {"MountName": "fsx" if scratch else f"{serial:08x}"},
    )
    if call["FileSystemType"] != "LUSTRE":
        del described["FileSystemTypeVersion"], described["LustreConfiguration"]
    return described


class FileSystem(Backing):
    def create(self, cloud: FakeCloud, new: ProviderSide) -> None:
        item = {"noun": _NOUN, "madeAs": new.name, "serial": cloud.serial()}
        cloud.objects(_DATA)[f"{_NOUN}:{new.id}"] = item
        _store(cloud, new)

    def update(self, cloud: FakeCloud, old: ProviderSide, new: ProviderSide) -> None:
        if f"{_NOUN}:{old.id}" in cloud.objects(_DATA):
            _store(cloud, new)

    def delete(self, cloud: FakeCloud, old: ProviderSide) -> None:
        """Delete a file system.

        The provider goes by the state, and skips the backup unless that says otherwise.
        """
        if not _remove(cloud, old.id) or old.state.get("skipFinalBackup", True):
            return
        id_, described = f"backup-{cloud.serial():017x}", _description(old)
        cloud.objects(BACKUPS)[id_] = {
            "BackupId": id_,
            "ResourceARN": f"{described['ResourceARN'].rpartition(':')[0]}:backup/{id_}",
            "Lifecycle": "AVAILABLE",
            "Type": "USER_INITIATED",
            "CreationTime": cloud.now,
            "FileSystem": described,
            "Tags": _tags(old.state.get("finalBackupTags", {})),
        }


def _file_systems(cloud: FakeCloud) -> list[Json]:
    """An older sandbox kept no description, or a part of one, so its stacks give that."""
    items = {k.partition(":")[2]: v for k, v in cloud.objects(_DATA).items() if v["noun"] == _NOUN}
    saved = stacks.recorded(cloud, TOKEN)
    return [
        described
        if "DNSName" in (described := item.get("described", {}))
        else _description(saved.get(id_) or ProviderSide("", id_, {}, {})) | described
        for id_, item in items.items()
    ]


def answer(cloud: FakeCloud, region: str, action: str, call: Json) -> Json:
    def chosen(items: list[Json], key: str, missing: str) -> list[Json]:
        here = {one[key]: one for one in items if one["ResourceARN"].split(":")[3] in (region, "")}
        if unknown := set(call.get(f"{key}s", [])) - here.keys():
            raise Refusal(400, missing, f"'{min(unknown)}' does not exist.")
        return [here[id_] for id_ in call.get(f"{key}s") or here]

    if action == "DescribeFileSystems":
        return {"FileSystems": chosen(_file_systems(cloud), "FileSystemId", "FileSystemNotFound")}
    if action == "CreateFileSystem":
        return {"FileSystem": _by_hand(cloud, region, call)}
    if action == "DeleteFileSystem":
        if not _remove(cloud, id_ := call["FileSystemId"]):
            raise Refusal(400, "FileSystemNotFound", f"'{id_}' does not exist.")
        return {"FileSystemId": id_, "Lifecycle": "DELETING"}
    if action != "DescribeBackups":
        raise Refusal(400, "InvalidAction", f"The sandbox does not serve {action}.")
    backups = chosen(list(cloud.objects(BACKUPS).values()), "BackupId", "BackupNotFound")
    for one in call.get("Filters", []):
        if one["Name"] != "file-system-id":
            raise Refusal(400, "InvalidAction", f"The sandbox does not filter by {one['Name']}.")
        backups = [each for each in backups if each["FileSystem"]["FileSystemId"] in one["Values"]]
    return {"Backups": backups}
