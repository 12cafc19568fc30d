"""The addresses that `init` takes for a shared state and its key, and what each then needs."""

import re
from urllib.parse import SplitResult, parse_qsl, urlsplit

from accelfleet.cli.console import Failure, Status

_BUCKETS = {
    "s3": r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]",
    "gs": r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]",
    "azblob": r"[a-z0-9][a-z0-9-]{1,61}[a-z0-9]",
}
_FORMS = "s3://BUCKET, gs://BUCKET, azblob://CONTAINER, file:///FOLDER or https://api.pulumi.com"
_KEYS = ("awskms", "gcpkms", "azurekeyvault", "hashivault")
_CREDENTIAL = re.compile(
    r"secret|token|passw|credential|^sig|^sas|(access|account|private)[_-]?(key|id)|^key$", re.I
)
_CONSOLES = (".amazonaws.com", ".amazon.com", ".googleapis.com", ".google.com", ".windows.net")


def check_backend(url: str) -> None:
    """Refuse an address at which a colleague would not find the same state."""
    parts = _parts("--backend", url, _FORMS)
    if fault := _fault(url, parts):
        raise _refusal("--backend", fault)


def _fault(url: str, parts: SplitResult) -> str | None:
    host = parts.hostname or ""
    if not url.startswith(tuple(f"{scheme}://" for scheme in (*_BUCKETS, "file", "https"))):
        return f"This is not the address of a backend that can be shared. Write {_FORMS}."
    if parts.scheme in _BUCKETS and not re.fullmatch(_BUCKETS[parts.scheme], parts.netloc):
        return (
            f"No bucket's name follows {parts.scheme}://. It has at least 3 lower-case letters, "
            f"digits or hyphens, as in {parts.scheme}://acme-state."
        )
    if parts.scheme == "file" and (parts.netloc or not parts.path.strip("/")):
        return (
            "A relative folder, or one in a home, is another for each operator. Give its whole "
            "path on a shared disk, as in file:///mnt/shared/state."
        )
    if parts.scheme == "https" and host.endswith(_CONSOLES):
        return f"https:// is for Pulumi Cloud, and this is a cloud's storage. Write {_FORMS}."
    if parts.scheme == "https" and not host:
        return "No host follows https://. For Pulumi Cloud, write https://api.pulumi.com."
    if host.endswith(".pulumi.com") and parts.path.strip("/"):
        return (
            "Pulumi Cloud's address has no path. Write https://api.pulumi.com, and choose the "
            "organization with `pulumi org set-default`."
        )
    return None


def check_key(url: str) -> None:
    forms = "awskms://alias/NAME?region=REGION, or gcpkms://, azurekeyvault:// or hashivault://"
    parts = _parts("--secrets-provider", url, forms)
    named = parts.netloc or parts.path.strip("/")
    if not (named and url.startswith(tuple(f"{scheme}://" for scheme in _KEYS))):
        fault = f"This is not a key's address. Write {forms}. For a passphrase, leave this out."
        raise _refusal("--secrets-provider", fault)


def _parts(flag: str, url: str, forms: str) -> SplitResult:
    """No message repeats the address, which may hold a credential."""
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = None
    if not (parts and re.fullmatch(r"[!-~]+", url)) or "#" in url:
        raise _refusal(flag, f"This is not an address, or has a space or `#` in it. Write {forms}.")
    query = parse_qsl(parts.query, keep_blank_values=True)
    signed = "@" in parts.netloc or re.search(r"://[^@]*:[^@]*@", url)
    if signed or any(_CREDENTIAL.search(key) or "@" in value for key, value in query):
        raise _refusal(
            flag,
            "This address holds a credential, and it would be committed. Take that out: each "
            "operator signs in as themselves.",
        )
    return parts


def _refusal(flag: str, fault: str) -> Failure:
    return Failure(f"{flag}: {fault} Nothing was written.", Status.BAD_INPUT)


def to_do(url: str, key: str | None, stack: str) -> list[str]:
    """What must be done before two people can deploy."""
    scheme = url.partition(":")[0]
    if scheme == "https":
        steps = ["Each operator runs `pulumi login` here, and `pulumi org set-default ORG`."]
    else:
        place = {"file": "folder", "azblob": "container"}.get(scheme, "bucket")
        steps = [f"Create that {place}, and let each operator read and write it."]
    if key:
        steps.append("Let each operator encrypt and decrypt with the key.")
    elif scheme != "https":
        steps.append("Choose one passphrase, which each operator sets as PULUMI_CONFIG_PASSPHRASE.")
    if key or scheme != "https":
        steps.append(f"Commit Pulumi.{stack}.yaml again after the first `preview` or `up`.")
    if scheme == "file":
        steps.append("Give the workflow's `preview`, `apply` and `upkeep` a runner with that disk.")
    elif scheme == "azblob" or (key or "").startswith(("azurekeyvault", "hashivault")):
        steps.append("The workflow signs in only to AWS and Google Cloud. Add what else it needs.")
    return steps
