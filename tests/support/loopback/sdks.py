"""Work that the SDKs would repeat in each process of each test, done once or left out."""

import inspect
import os
import re
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import get_args

import botocore.client
import botocore.hooks
import botocore.loaders
import botocore.session
import httpcore2

_PROVIDERS = ("pulumi_aws", "pulumi_eks", "pulumi_gcp", "pulumi_kubernetes")
_SERVICES = ("autoscaling", "ec2", "eks", "fsx", "logs", "sagemaker", "service-quotas", "sts")


def share_aws_models():
    """Let all of botocore's sessions use the API models and methods that one of them has made."""
    _share(botocore.loaders.Loader, "_cache")
    _share(botocore.hooks.EventAliaser, "_alias_name_cache")
    made, make = {}, botocore.client.ClientCreator._create_methods

    def methods(creator, model):
        if (key := (model.service_name, model.api_version)) not in made:
            made[key] = make(creator, model)
        return dict(made[key])

    botocore.client.ClientCreator._create_methods = methods


def _share(cls, attribute):
    """Give every instance the same dictionary, where each would fill one of its own."""
    shared, build = {}, cls.__init__

    def sharing(instance, *args, **kwargs):
        build(instance, *args, **kwargs)
        setattr(instance, attribute, shared)

    cls.__init__ = sharing


def share_trusted_roots():
    """Each Kubernetes client would read the system's certificates, even for the sandbox's HTTP."""
    read, names = httpcore2.default_ssl_context, ("SSL_CERT_FILE", "SSL_CERT_DIR")
    roots = cache(lambda *_, **options: read(**options))
    httpcore2.default_ssl_context = lambda **options: roots(*map(os.environ.get, names), **options)


def read_aws_models():
    session = botocore.session.Session()
    for service in _SERVICES:
        session.create_client(service, "us-west-2", aws_access_key_id="", aws_secret_access_key="")
        session.get_service_model(service)
        with suppress(botocore.exceptions.DataNotFoundError):
            session.get_paginator_model(service)


def load_resources(module):
    """Load the SDKs' modules that one of ours uses, and the type hints of what it makes."""
    for name, used in list(vars(module).items()):
        if isinstance(used, ModuleType) and used.__name__.startswith(_PROVIDERS):
            hasattr(used, "outputs")  # An SDK's module is loaded at its first use.
            for made in re.findall(rf"\b{name}\.([A-Z]\w+)\(", inspect.getsource(module)):
                _load_class(getattr(used, made))
        elif isinstance(used, type) and used.__module__.startswith(_PROVIDERS):
            _load_class(used)


def _load_class(made):
    for ending in ("", "Args", "InitArgs"):
        _load_hints(getattr(inspect.getmodule(made), made.__name__ + ending, None))


@cache
def _load_hints(hint):
    """Pulumi's SDK keeps the types of a class's properties once it has resolved them."""
    from pulumi import _types

    is_theirs = isinstance(hint, type) and hint.__module__.startswith(_PROVIDERS)
    for part in _types._types_from_py_properties(hint).values() if is_theirs else get_args(hint):
        _load_hints(part)


def spare_each_resource():
    """Leave out two aids to debugging that the SDK spends time on for each resource.

    They are its debug lines, which an engine without `--debug` discards, and its callers' places.
    """
    from pulumi import log
    from pulumi.runtime import resource

    log.debug = lambda *_, **__: None
    resource._get_stack_trace = resource.source_pb2.StackTrace
