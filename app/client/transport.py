"""The HTTP transport: connection pooling, and the proxy and certificates that the environment specifies."""

import urllib.request

import httpx

from facespace.app.limits import SERVER_KEEP_ALIVE_S
from facespace.app.loopback import is_loopback
from facespace.core.errors import FacespaceError

# Idle connections expire well before the server closes them, so that no request is sent on a closing connection.
_POOL_LIMITS = httpx.Limits(
    max_connections=None, max_keepalive_connections=None, keepalive_expiry=SERVER_KEEP_ALIVE_S / 2
)


def create_transport(url: httpx.URL) -> httpx.HTTPTransport:
    """Return a transport for requests to `url`. Errors do not quote the proxy URL, which may contain a password."""
    proxy_variables = f"{url.scheme.upper()}_PROXY or ALL_PROXY"
    try:
        # Loading certificates is slow, and an http URL never needs them because redirects are not followed.
        return httpx.HTTPTransport(verify=url.scheme == "https", limits=_POOL_LIMITS, proxy=_find_proxy(url))
    except ImportError:
        raise FacespaceError(
            f"{proxy_variables} specifies a SOCKS proxy; install `httpx[socks]`, or add {url.host} to NO_PROXY"
        ) from None
    except ValueError, httpx.InvalidURL:
        raise FacespaceError(f"{proxy_variables} is not a valid http, https or socks5 URL") from None
    except OSError as error:
        raise FacespaceError(f"the certificates cannot be loaded ({error}); check SSL_CERT_FILE") from error


def _find_proxy(url: httpx.URL) -> str | None:
    """Return the proxy URL for `url`. httpx's own lookup fails on any entry that it cannot parse, even an unused one.

    Loopback is never proxied, since the proxy would receive the key and the images.
    """
    if is_loopback(url.host) or any(map(urllib.request.proxy_bypass, (url.host, url.netloc.decode()))):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
