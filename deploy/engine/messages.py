"""All that accelfleet reads in the engine's English, and the fix for each common failure."""

import re

GET_ENGINE = (
    "Install it from https://www.pulumi.com/docs/install/, "
    "or with `conda install -c conda-forge pulumi-core pulumi-sdk-python`."
)
NO_ENGINE = f"The Pulumi engine is not on PATH. {GET_ENGINE}"

LOCK_HOLDER = re.compile(
    r"created by (?P<user>.*)@(?P<host>\S+) \(pid (?P<pid>\d+)\) at (?P<since>\S+)"
)
FAILED_CHECK = re.compile(r"(?:\S+: )?\S+ resource '(?P<name>[^']+)' has a problem: (?P<reason>.*)")
CLOSING_REMARK = re.compile(
    r"(update|preview) failed$|an unhandled error occurred|Program failed with"
    r"|expected resource operations for .* but none were seen"
)
TORN_READ = r"(?s).*failed to load checkpoint"
"""A backend on disk fails a read that meets an update's write."""
_CLOSED = "code = Canceled desc = grpc: the client connection is closing"

_REMEDIES = {
    r"passphrase must be set": (
        "The stack's passphrase is missing. "
        "Set PULUMI_CONFIG_PASSPHRASE or PULUMI_CONFIG_PASSPHRASE_FILE."
    ),
    r"incorrect passphrase": (
        "The stack's passphrase is wrong. Set PULUMI_CONFIG_PASSPHRASE to the one it was made with."
    ),
    r"PULUMI_ACCESS_TOKEN must be set|this command requires logging in|invalid access token": (
        "Pulumi is not logged in to a backend. Run `pulumi login`, or rehearse with --sandbox."
    ),
    r"currently locked by \d+ lock\(s\)[\s\S]*created by (?P<holder>.*)": (
        "The stack is locked by {holder}. Wait for that run to finish. If it is no longer "
        "running, run `pulumi cancel --stack {stack}`."
    ),
    r"Another update is currently in progress": (
        "The stack is locked by another update. Wait for it to finish. If it is no longer "
        "running, run `pulumi cancel --stack {stack}`."
    ),
    r"ExpiredToken|RequestExpired|Token has expired|SSO (session|token).*(expired|invalid)": (
        "Your AWS credentials have expired. Renew them, as with `aws sso login`."
    ),
    r"InvalidClientTokenId|UnrecognizedClientException|AuthFailure|Invalid credentials": (
        "AWS does not accept your credentials. Renew them, as with `aws sso login`."
    ),
    r"Unable to locate credentials|No valid credential sources": (
        "No AWS credentials were found. Run `aws configure` or `aws sso login`, "
        "or rehearse with --sandbox."
    ),
    r"config profile \((?P<profile>.*)\) could not be found": (
        "The AWS profile {profile} is not defined. Run `aws configure --profile {profile}`, "
        "or correct aws.profile in the fleet."
    ),
    r"PersistentVolumeClaim.*(timed out|finalizers)|(timed out|finalizers).*pvc-protection": (
        "Pods still use the volume claim `fsx`. `kubectl describe pvc fsx -n NAMESPACE` lists "
        "them under Used By. Delete them, and run the command again."
    ),
    r"invalid_grant|invalid_rapt|Reauthentication is needed|invalid authentication credentials": (
        "Your Google credentials have expired. Run `gcloud auth application-default login`."
    ),
    r"default credentials were not found|could not find default credentials": (
        "No Google credentials were found. Run `gcloud auth application-default login`, "
        "or rehearse with --sandbox."
    ),
}


def remedy(report: str, stack: str) -> str | None:
    """The line for a failure that an engine, a provider or an SDK reported in these words."""
    for pattern, line in _REMEDIES.items():
        if found := re.search(pattern, report, re.IGNORECASE):
            return line.format(stack=stack, **found.groupdict())
    return None


def plainly(text: str) -> str:
    """A message without the list that a provider wraps around a single error."""
    return re.sub(r"1 error occurred:\s+\* ", "", text).strip()


def stderr_of(error: Exception) -> str:
    """The Automation API puts a command's status and output before it."""
    return str(error).rpartition("stderr:")[2].strip()


def left_the_plan(report: str) -> bool:
    """Whether an update tried a step that its saved plan does not have."""
    return "violates plan" in report or "not allowed by the plan" in report


def is_protected(urn: str, report: str) -> bool:
    """Whether the engine would not delete or replace this resource, since it is protected."""
    return "pulumi state unprotect" in report and f'"{urn}"' in report


def only_left_deletions(report: str) -> bool:
    """Whether an update with targets failed only by declining to delete what is outside them.

    The engine says so if any of that depends on a target. If that includes a Kubernetes cluster, it
    may instead trip over the provider, which it has just closed. By then every other step is done,
    and it deletes nothing, which is all that a stage asks.
    """
    declined = ("will be destroyed but was not specified in --target", _CLOSED)
    words = (*declined, "Either include resource in")
    lines = report.splitlines()
    return any(w in report for w in declined) and all(any(w in n for w in words) for n in lines)
