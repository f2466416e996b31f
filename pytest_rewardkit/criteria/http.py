"""Built-ins that send a GET."""

import http.client
import string
import urllib.request
from typing import Any, Unpack
from urllib.parse import quote, urljoin, urlsplit

from pytest_rewardkit.criteria import text as texts
from pytest_rewardkit.criteria.builtin import Result, add, fails, require, show
from pytest_rewardkit.criteria.registry import Check, CheckOptions
from pytest_rewardkit.errors import ConfigError, SubmissionError, describe
from pytest_rewardkit.sandbox.forks import bounded
from pytest_rewardkit.sandbox.places import NotThere, decode

MAX_BODY_BYTES = 64 << 20
MAX_REDIRECTS = 10
_SCHEMES = ("http", "https")
_REDIRECTS = (301, 302, 303, 307, 308)


def http_status_equals(
    url: str, status: int = 200, timeout: float = 10, **options: Unpack[CheckOptions]
) -> Check:
    """The response has this status. Redirects are followed, up to one that is expected."""
    _validate(kind := "http_status_equals", url, timeout)
    require(kind, int, status=status)

    def run() -> Result:
        def get() -> int:
            with _open(url, stop_at=status) as response:
                return int(response.status)

        found = bounded(get, timeout, f"GET {url}")
        return found == status or fails(f"GET {url} gave the status {found}, not {status}")

    return add(kind, url, f"GET {url} gives the status {status}", run, options)


def http_response_contains(
    url: str, text: str, timeout: float = 10, **options: Unpack[CheckOptions]
) -> Check:
    """The body holds `text`, whatever the status. `timeout` is for the whole exchange."""
    _validate(kind := "http_response_contains", url, timeout)
    require(kind, str, text=text)

    def run() -> Result:
        with _open(url) as response:
            try:
                body = response.read(MAX_BODY_BYTES + 1)
            except (OSError, http.client.HTTPException) as error:
                raise SubmissionError(f"GET {url} broke off: {describe(error)}") from None
        if len(body) > MAX_BODY_BYTES:
            raise SubmissionError(f"the body is past the limit of {MAX_BODY_BYTES >> 20} MiB")
        return texts.contains(f"the body (status {response.status})", [decode(body)], text)

    description = f"GET {url} gives {show(text)}"
    return add(kind, url, description, lambda: bounded(run, timeout, f"GET {url}"), options)


def _validate(kind: str, url: str, timeout: float) -> None:
    require(kind, str, url=url)
    require(kind, (int, float), timeout=timeout)
    if urlsplit(url).scheme not in _SCHEMES:
        raise ConfigError(f"{kind}(): url must start with http:// or https://, not {url!r}")


def _open(url: str, stop_at: int | None = None) -> Any:
    # Only these handlers: none that raises on a status, or that reads a file: URL.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    for _ in range(MAX_REDIRECTS + 1):
        secure = urlsplit(url).scheme == "https"
        opener.add_handler(
            urllib.request.HTTPSHandler() if secure else urllib.request.HTTPHandler()
        )
        try:
            response = opener.open(url)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise NotThere(f"GET {url} failed: {getattr(error, 'reason', error)}") from None
        location = response.headers.get("Location")
        if response.status == stop_at or response.status not in _REDIRECTS or not location:
            return response
        response.close()
        url = urljoin(url, quote(location, safe=string.punctuation, encoding="latin-1"))
        if urlsplit(url).scheme not in _SCHEMES:
            raise SubmissionError(f"redirected to {url}, which is not HTTP")
    raise SubmissionError(f"past the limit of {MAX_REDIRECTS} redirects, at {url}")
