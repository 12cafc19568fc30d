"""Today's list prices, from AWS's and Google's price APIs, with a cache on disk."""

import json
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from accelfleet.catalog import estimates, prices
from accelfleet.catalog.prices import Item, Price, Prices
from accelfleet.clouds.aws import prices as aws_prices
from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.gcp import prices as gcp_prices
from accelfleet.clouds.gcp.client import access_of
from accelfleet.config.data import digest

_KEPT_FOR = 24 * 3600
_SPOT_KEPT_FOR = 3600
_ENDPOINTS = ("AWS_ENDPOINT_URL", "CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDBILLING")

Cache = dict[str, tuple[float | None, float]]
"""A price, or None if the API has none, and when that answer runs out."""


def live_prices(clouds: Clouds, items: Iterable[Item]) -> tuple[Prices, list[str]]:
    """The prices, and warnings. The snapshot gives each one that an API did not."""
    cache, found, lacking = _read_cache(), {}, []
    failures: dict[str, str] = {}
    skus = None
    if own := clouds.gcp_settings:
        skus = gcp_prices.Skus(access_of(own))
    for item in dict.fromkeys(one for each in items for one in each.choices):
        if not (api := _api(clouds, skus, item)):
            continue
        (name, ask), key = api, _key(item)
        kept_for = _SPOT_KEPT_FOR if item.mode == "spot" else _KEPT_FOR
        if key not in cache and name not in failures:
            try:
                cache[key] = ask(), time.time() + kept_for
            except CloudError as error:
                failures[name] = str(error)
            except (KeyError, TypeError, ValueError) as error:
                failures[name] = f"Its reply has a form that this version cannot read ({error!r})"
        dollars, ends = cache.get(key, (None, 0))
        if dollars:
            day = time.strftime("%Y-%m-%d", time.gmtime(ends - kept_for))
            found[item] = Price(dollars, name, day)
        elif key in cache:
            lacking.append(f"{item.product} {item.name} ({item.mode}, {item.region})")
    _write_cache(cache)
    instead = "The snapshot's price is used where it has one."
    warnings = [f"The {api} failed: {why.rstrip('.')}. {instead}" for api, why in failures.items()]
    if lacking:
        warnings.append(f"No live price was found for {', '.join(lacking)}. {instead}")
    return partial(estimates.price_of, listed=lambda i: found.get(i) or prices.lookup(i)), warnings


def _api(
    clouds: Clouds, skus: gcp_prices.Skus | None, item: Item
) -> tuple[str, Callable[[], float | None]] | None:
    """The API that would have a price, and how to ask it."""
    if item.cloud == "gcp":
        if skus and gcp_prices.covers(item):
            return "Cloud Billing Catalog API", lambda: skus.price(item)
    elif (item.product, item.mode) == ("ec2", "spot"):
        access = clouds.aws({"region": item.region})
        return "EC2 spot price API", lambda: aws_prices.spot(access, item)
    elif aws_prices.covers(item):
        access = clouds.aws({"region": aws_prices.REGION})
        return "AWS Price List API", lambda: aws_prices.on_demand(access, item)
    return None


def _key(item: Item) -> str:
    """What another endpoint answered is never taken for the cloud's own price."""
    endpoints = {name: value for name, value in os.environ.items() if name.startswith(_ENDPOINTS)}
    return " ".join([*item, digest(sorted(endpoints.items()))[:8]])


def _cache_file() -> Path:
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("ACCELFLEET_CACHE_DIR") or f"{folder}/accelfleet") / "prices.json"


def _read_cache() -> Cache:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        return {
            key: (None if dollars is None else float(dollars), ends)
            for key, (dollars, ends) in json.loads(_cache_file().read_bytes()).items()
            if ends > time.time()
        }
    return {}


def _write_cache(cache: Cache) -> None:
    """A cache that cannot be written costs only time."""
    file = _cache_file()
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(cache))
        draft.replace(file)
