"""Who we act as on AWS, the calls that we make, and what their errors mean."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.clouds.sessions import SESSIONS, Environment, environment, read_only
from accelfleet.config.aws.settings import AwsSettings
from accelfleet.config.data import Json, plain

_SIGN_IN = "Sign in again (`aws sso login`), or set aws.profile or AWS_PROFILE."
_ROLE_PROPAGATION = 180
_THROTTLING = 900
_OF_THE_ROLE = "execution role|unable to retrieve subnets"
"""How SageMaker refuses a role, or a policy of it, that IAM has yet to spread."""


class Missing(CloudError):
    """AWS has no such object for this caller."""


class Unreachable(CloudError):
    """The call, or its answer, was lost on the way."""

    __module__ = "builtins"  # As for CloudError.


@contextmanager
def translated() -> Iterator[None]:
    """Turn what is left after botocore's retries into our errors."""
    from botocore import exceptions

    try:
        yield
    except exceptions.ClientError as error:
        code = error.response["Error"].get("Code", "")
        cause = error.response["Error"].get("Message", "")
        text = f"{error.operation_name} answered {code}: {cause}"
        facts = {"cause": text, "code": code, "call": error.operation_name}
        if code.startswith("ResourceNotFound"):
            raise Missing(text, **facts) from None
        if code in ("ConflictException", "ResourceInUse") or re.search(
            r"deep health checks? .*in progress", cause, re.IGNORECASE
        ):
            raise Busy(text, math.inf, **facts) from None
        if code == "ThrottlingException":
            # Many gates share one client, and can use up the retries that botocore allows it.
            raise Busy(text, _THROTTLING, **facts) from None
        if code == "ValidationException" and re.search(_OF_THE_ROLE, cause, re.IGNORECASE):
            raise Busy(text, _ROLE_PROPAGATION, **facts) from None
        if re.match("ExpiredToken|UnrecognizedClient|InvalidClientTokenId", code):
            raise CloudError(f"{text.rstrip('.')}. {_SIGN_IN}", **facts) from None
        over = "over quota: " if code == "ResourceLimitExceeded" else ""
        raise CloudError(over + text, **facts) from None
    except (
        exceptions.NoCredentialsError,
        exceptions.ProfileNotFound,
        exceptions.SSOError,
        exceptions.TokenRetrievalError,
    ) as error:
        raise CloudError(f"{str(error).rstrip('.')}. {_SIGN_IN}", cause=str(error)) from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise Unreachable(str(error)) from None
    except exceptions.BotoCoreError as error:
        raise CloudError(str(error)) from None


@dataclass(frozen=True)
class AwsAccess:
    """The same region, profile and role as the stack's AWS provider."""

    region: str
    profile: str | None = None
    role_arn: str | None = None
    external_id: str | None = None

    def client(self, service: str) -> Any:
        """A shared boto3 client that retries throttling and server errors."""
        with SESSIONS:
            return _aws_client(self, service, environment("AWS_"))

    def sign_in(self) -> None:
        """Raise CloudError if there are no credentials. AWS may yet refuse those that there are."""
        from botocore.exceptions import NoCredentialsError

        with translated(), SESSIONS:
            if (found := _aws_session(self, environment("AWS_")).get_credentials()) is None:
                raise NoCredentialsError
            found.get_frozen_credentials()

    def call(self, service: str, operation: str, **parameters: Any) -> Json:
        """One call, by its name in the API, such as `DescribeCluster`."""
        with translated():
            return _reply(self.client(service), operation, parameters)

    def once(self, region: str, service: str, operation: str, **parameters: Any) -> Json:
        """The same in a region that one can do without, with no retries and little patience.

        All regions share this one's session, so the credentials are found once.
        """
        with translated():
            with SESSIONS:
                client = _hasty_client(self, region, service, environment("AWS_"))
            return _reply(client, operation, parameters)

    def listed(self, service: str, operation: str, key: str, **parameters: Any) -> list[Any]:
        """The items under `key`, from every page."""
        from botocore import xform_name

        with translated():
            pages = self.client(service).get_paginator(xform_name(operation)).paginate(**parameters)
            return [plain(item) for page in pages for item in page.get(key, [])]

    def sagemaker_list(self, operation: str, key: str, **parameters: Any) -> list[Json]:
        """The same for SageMaker, which gives ten to a page unless it is asked for more."""
        return self.listed(
            "sagemaker", operation, key, **parameters, PaginationConfig={"PageSize": 100}
        )


class ExternalRole(AwsSettings):
    """Settings from a caller's provider, whose role may ask for more than a fleet file can say."""

    external_id: str | None = None


def access_of(aws: AwsSettings) -> AwsAccess:
    return AwsAccess(aws.region, aws.profile, aws.role_arn, getattr(aws, "external_id", None))


@cache
def _aws_client(access: AwsAccess, service: str, variables: Environment) -> Any:
    from botocore.config import Config

    config = Config(retries={"mode": "standard", "max_attempts": 9}, max_pool_connections=128)
    return _aws_session(access, variables).client(service, config=config)


@cache
def _hasty_client(access: AwsAccess, region: str, service: str, variables: Environment) -> Any:
    from botocore.config import Config

    retries: Any = {"mode": "standard", "total_max_attempts": 1}
    config = Config(retries=retries, connect_timeout=5, read_timeout=20)
    return _aws_session(access, variables).client(service, region, config=config)


def _reply(client: Any, operation: str, parameters: Json) -> Json:
    from botocore import xform_name

    reply = getattr(client, xform_name(operation))(**parameters)
    del reply["ResponseMetadata"]
    return dict(plain(reply))


@cache
def _aws_session(access: AwsAccess, variables: Environment) -> Any:
    import boto3
    from botocore import credentials
    from botocore.exceptions import NoCredentialsError

    source = boto3.Session(botocore_session=_core(access.profile), region_name=access.region)
    if not access.role_arn or read_only():
        return source
    if (own := source.get_credentials()) is None:
        raise NoCredentialsError
    extra = {"RoleSessionName": "accelfleet"}
    if access.external_id:
        extra["ExternalId"] = access.external_id
    fetcher = credentials.AssumeRoleCredentialFetcher(source.client, own, access.role_arn, extra)

    class Role(credentials.CredentialProvider):
        def load(self) -> Any:
            # A role's session lasts an hour, and a wait for capacity can last twelve.
            return credentials.DeferredRefreshableCredentials(
                fetcher.fetch_credentials, "assume-role"
            )

    core = _core(access.profile)
    core.register_component("credential_provider", credentials.CredentialResolver([Role()]))
    return boto3.Session(botocore_session=core, region_name=access.region)


def _core(profile: str | None) -> Any:
    import botocore.session

    core = botocore.session.Session(profile=profile)
    core.register_component("data_loader", _models(os.environ.get("AWS_DATA_PATH")))
    return core


@cache
def _models(path: str | None) -> Any:
    """The loader of botocore's models.

    Sessions share the services' models, since EC2's alone takes a third of a second to read.
    """
    from botocore.loaders import create_loader

    return create_loader(path)


def default_region() -> str | None:
    """The region of the environment or of its profile, as the `aws` command would use."""
    import boto3

    with translated():
        return os.environ.get("AWS_REGION") or boto3.Session().region_name
