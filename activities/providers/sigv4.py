"""Signs requests to AWS with the worker's credentials."""

import asyncio
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from yarl import URL

from temporal_rollouts.activities.providers.common import TIMEOUT
from temporal_rollouts.activities.providers.provider import NoReading
from temporal_rollouts.spec.analysis.sources import Sigv4

_AMAZONS = re.compile(
    r"(vpce-[-a-z0-9]+\.)?aps-workspaces(-fips)?\.(?P<region>[a-z]{2,4}(-[a-z]+)+-[0-9]+)"
    r"\.((vpce\.)?amazonaws\.com(\.cn)?|api\.aws)"
)


def region_of(url: URL) -> str | None:
    """None unless the URL is Amazon's Prometheus. Whoever gets a signed request can replay it."""
    match = _AMAZONS.fullmatch(url.raw_host or "")
    return match["region"] if match and url.scheme == "https" else None


async def signed(
    settings: Sigv4,
    method: str,
    url: URL,
    headers: Mapping[str, str],
    params: Mapping[str, str],
    body: bytes | None,
    hide: Callable[[str], None],
    service: str = "aps",
) -> dict[str, str]:
    """`headers` with a signature."""

    def sign() -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        source, region = _source(
            settings.region or region_of(url), settings.profile, settings.role_arn
        )
        keys = source.get_frozen_credentials()
        for secret in filter(None, (keys.secret_key, keys.token)):
            hide(secret)  # AWS quotes the token when it rejects a signature.
        request = AWSRequest(method, str(url), dict(headers), body, dict(params))
        SigV4Auth(keys, service, region).add_auth(request)
        return dict(request.headers)

    return await with_botocore(sign)


async def with_botocore[T](work: Callable[[], T]) -> T:
    """It blocks, even to import."""
    try:
        async with asyncio.timeout(TIMEOUT):
            return await asyncio.to_thread(work)
    except ImportError:
        raise NoReading("signing for AWS needs botocore; install temporal-rollouts[aws]") from None
    except Exception as error:  # Of botocore's many kinds.
        why = " ".join(str(error).split()) or "timed out"
        raise NoReading(f"cannot sign for AWS: {why}") from None


@lru_cache(maxsize=64)
def _source(region: str | None, profile: str, role: str) -> tuple[Any, str]:
    """Credentials that renew themselves, and the region."""
    from botocore import credentials, exceptions
    from botocore.config import Config
    from botocore.session import Session

    session = Session(profile=profile or None)
    if not (region := region or session.get_config_variable("region")):
        raise exceptions.NoRegionError
    session.set_config_variable("region", region)
    session.set_default_client_config(
        Config(connect_timeout=5, read_timeout=10, retries={"total_max_attempts": 1})
    )
    if not (own := session.get_credentials()):
        raise exceptions.NoCredentialsError
    if not role:
        return own, region
    fetcher = credentials.AssumeRoleCredentialFetcher(session.create_client, own, role)
    return credentials.DeferredRefreshableCredentials(fetcher.fetch_credentials, "role"), region
