"""Work that the SDKs would repeat in each process of each test, done once or left out."""

import inspect
import re
from contextlib import suppress
from types import ModuleType

import botocore.loaders
import botocore.session

_PROVIDERS = ("pulumi_aws.", "pulumi_gcp.", "pulumi_kubernetes.")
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


def load_resources(module):
    """Load the SDKs' modules that one of ours uses, and the type hints of what it makes."""
    from pulumi import _types

    for name, used in list(vars(module).items()):
        if isinstance(used, ModuleType) and used.__name__.startswith(_PROVIDERS):
            hasattr(used, "outputs")  # An SDK's module is loaded at its first use.
            made = tuple(re.findall(rf"\b{name}\.([A-Z]\w+)\(", inspect.getsource(module)))
            for key in dir(used):
                if key.startswith(made) and _types.is_input_type(one := getattr(used, key)):
                    _types.input_type_types(one)


def spare_each_resource():
    """Leave out two aids to debugging that the SDK spends time on for each resource.

    They are its debug lines, which an engine without `--debug` discards, and its callers' places.
    """
    from pulumi import log
    from pulumi.runtime import resource

    log.debug = lambda *_, **__: None
    resource._get_stack_trace = resource.source_pb2.StackTrace
