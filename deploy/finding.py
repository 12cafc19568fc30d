"""Ask both clouds when and where accelerators can be had. It buys nothing."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime

from accelfleet.clouds import threads
from accelfleet.clouds.aws.offers import AwsSeller
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.gcp.offers import GcpSeller
from accelfleet.clouds.offers import Inquiry, Seller
from accelfleet.plan import inquiries
from accelfleet.plan.inquiries import RESERVED, Avenue
from accelfleet.plan.offers import (
    CapacityOffer,
    Offers,
    Unanswered,
    anything_fits,
    arranged,
    offers_of,
)
from accelfleet.plan.wanted import Want, require_project, want

_AT_ONCE = 128
"""Each region has limits of its own, and gets only a few of these calls."""


def find(
    name: str,
    count: int,
    days: int,
    start: date | str | None = None,
    regions: Iterable[str] = (),
    project: str | None = None,
) -> Offers:
    """The offers of `count` accelerators for `days`, by start and then by price.

    A cloud's failure is not raised, but listed in `unread`. Bad input raises a ValueError.
    """
    wanted = want(name, count, days, start, regions, datetime.now(UTC).replace(microsecond=0))
    require_project(project)
    avenues = inquiries.avenues(wanted)
    sellers: dict[str, Seller] = {
        one.cloud: AwsSeller(one.region) if one.cloud == "aws" else GcpSeller(project)
        for one in reversed(avenues)
    }
    return search(wanted, avenues, sellers)


def search(wanted: Want, avenues: Sequence[Avenue], sellers: Mapping[str, Seller]) -> Offers:
    """Ask for what is wanted, and then for less and less until something can be reserved."""
    shut = dict(inquiries.unsearchable(wanted, avenues))
    refusals = threads.side_by_side(lambda cloud: _signed_out(sellers[cloud]), sellers)
    shut |= {cloud: why for cloud, why in refusals.items() if why}
    answers: dict[tuple[Avenue, Inquiry], list[CapacityOffer] | Unanswered] = {}

    def ask(question: tuple[Avenue, Inquiry]) -> list[CapacityOffer] | Unanswered:
        avenue, inquiry = question
        try:
            return offers_of(wanted, avenue, sellers[avenue.cloud].quotes(inquiry))
        except CloudError as error:
            why = str(error)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            why = f"The reply could not be understood ({error!r})."
        return Unanswered(cloud=avenue.cloud, region=avenue.region, how=avenue.how, why=why)

    offers: list[CapacityOffer] = []
    for step in range(inquiries.STEPS + 1):
        spoilt = {avenue for (avenue, _), one in answers.items() if isinstance(one, Unanswered)}
        questions = [
            (avenue, inquiry)
            for avenue in avenues
            if avenue.cloud not in shut and avenue not in spoilt
            for inquiry in (
                inquiries.nearer(wanted, avenue, step)
                if step
                else [inquiries.exact(wanted, avenue)]
            )
            if inquiry and (avenue, inquiry) not in answers
        ]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            answers.update(zip(questions, pool.map(ask, questions), strict=True))
        offers = [offer for one in answers.values() if isinstance(one, list) for offer in one]
        if anything_fits(offers) or (step and any(one.how in RESERVED for one in offers)):
            break
    unread = [
        Unanswered(cloud=c, region=None, how=None, why=why) for c, why in sorted(shut.items())
    ]
    for one in answers.values():
        if isinstance(one, Unanswered) and one not in unread:
            unread.append(one)
    answered = any(isinstance(one, list) for one in answers.values())
    return Offers(offers=arranged(offers), unread=unread, failed=bool(avenues) and not answered)


def _signed_out(seller: Seller) -> str | None:
    try:
        seller.sign_in()
    except CloudError as error:
        return str(error)
    return None
