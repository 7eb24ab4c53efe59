"""Loopback host detection. It is separate from api/auth.py so that the CLI does not import FastAPI."""

import functools
import ipaddress


@functools.lru_cache(16)
def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
