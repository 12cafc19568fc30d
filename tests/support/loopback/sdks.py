"""Work that the SDKs would repeat in each process of each test, done once or left out."""

from contextlib import suppress

import botocore.loaders
import botocore.session

_SERVICES = ("autoscaling", "ec2", "eks", "iam", "sagemaker", "service-quotas", "sts")


def share_aws_models():
    """Let all of botocore's sessions use the API models that one of them has read."""
    read, build = {}, botocore.loaders.Loader.__init__

    def sharing(loader, *args, **kwargs):
        build(loader, *args, **kwargs)
        loader._cache = read

    botocore.loaders.Loader.__init__ = sharing


def read_aws_models():
    session = botocore.session.Session()
    for service in _SERVICES:
        session.create_client(service, "us-west-2", aws_access_key_id="", aws_secret_access_key="")
        session.get_service_model(service)
        with suppress(botocore.exceptions.DataNotFoundError):
            session.get_paginator_model(service)


def drop_debug_lines():
    """Each is a call that the program waits for, and an engine without `--debug` discards it."""
    import pulumi.log

    pulumi.log.debug = lambda *_, **__: None
