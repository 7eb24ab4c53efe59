"""Authentication and authorisation with bearer keys."""

import contextlib
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from fastapi.requests import HTTPConnection
from pydantic import SecretStr

from facespace.app.errors import RequestError
from facespace.app.limits import MAX_CLIENT_FALSE_MATCH_RATE
from facespace.app.loopback import is_loopback
from facespace.app.settings import Settings
from facespace.app.storage.collections import KEY_PREFIX
from facespace.app.storage.scope import CollectionKey
from facespace.core.errors import FacespaceError
from facespace.models.atomic_write import OWNER_ONLY, write_atomically
from facespace.models.model import Model
from facespace.models.paths import path_exists

_FORWARDING_HEADERS = set(b"forwarded via x-forwarded-for x-forwarded-host x-forwarded-proto x-real-ip".split())
COLLECTION_KEY_ENTRY = "facespace.collection_key"  # The entry of the ASGI scope for an authenticated collection key.


@dataclass(frozen=True)
class Keys:
    """The configured keys. Each `authorise_*` method raises `RequestError` if the request is not permitted."""

    admin: SecretStr
    client: SecretStr
    metrics: SecretStr | None
    # True if no client key is configured, the service listens only on loopback, and `root_path` is empty.
    allows_local_without_key: bool
    trusted_origins: tuple[str, ...]  # Cross-origin pages that count as local callers. The wildcard "*" is excluded.

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Read the keys from `settings`. Unset admin and client keys are loaded from, or created in, `data_dir`."""
        if settings.database_url and not (settings.admin_key and settings.api_key):
            raise FacespaceError(
                "with PostgreSQL, set FACESPACE_ADMIN_KEY and FACESPACE_API_KEY, so that replicas agree on the keys"
            )
        keys = cls(
            settings.admin_key or _load_or_create_key(settings.data_dir / "admin.key"),
            settings.api_key or _load_or_create_key(settings.data_dir / "api.key"),
            settings.metrics_key,
            allows_local_without_key=settings.api_key is None and is_loopback(settings.host) and not settings.root_path,
            trusted_origins=tuple(origin for origin in settings.cors_origins if origin != "*"),
        )
        if keys.admin == keys.client:
            raise FacespaceError(
                "the admin key and the client key are the same, so every client is an admin; change one"
            )
        if keys.metrics in (keys.admin, keys.client):
            raise FacespaceError(
                "the metrics key is the same as another key, so it grants access to more than /metrics; change it"
            )
        return keys

    def find_collection_token(self, request: HTTPConnection) -> str | None:
        """Return the bearer token of `request` if it has the form of a collection key and is not a configured key."""
        token = _read_bearer_token(request)
        is_candidate = token.startswith(KEY_PREFIX) and not any(
            _has_bearer_key(request, key) for key in (self.admin, self.client, self.metrics)
        )
        return token if is_candidate else None

    def is_admin(self, request: HTTPConnection) -> bool:
        """Return whether `request` has the service's admin key or a collection's admin key."""
        collection_key = get_collection_key(request)
        return collection_key.role == "admin" if collection_key else _has_bearer_key(request, self.admin)

    def authorise_service_admin(self, request: HTTPConnection) -> None:
        if get_collection_key(request):
            raise RequestError("forbidden", "a collection's key is not valid here; send the service's admin key")
        self.authorise_admin(request)

    def authorise_admin(self, request: HTTPConnection) -> None:
        if not self.is_admin(request):
            if get_collection_key(request) or _has_bearer_key(request, self.client):
                raise RequestError("forbidden", "the client key is not valid for the admin routes; send the admin key")
            raise _make_unauthorized_error("admin")

    def authorise_client(self, request: HTTPConnection) -> None:
        if not self._is_trusted_local_request(request):
            self.require_key(request)

    def authorise_metrics(self, request: HTTPConnection) -> None:
        """Reject the client key, because the metrics expose the gallery size and the traffic of all clients."""
        is_trusted = self._is_trusted_local_request(request) and not get_collection_key(request)
        if not (is_trusted or _has_bearer_key(request, self.metrics)):
            self.authorise_service_admin(request)

    def authorise_model(self, request: HTTPConnection, model: Model) -> None:
        """Require a key, even from a local caller, if `model` was trained on the gallery.

        Such a model can reconstruct enrolled faces, and its reconstruction error reveals who is enrolled.
        """
        if model.is_private:
            self.require_key(request, "this model was trained on the gallery; ")

    def authorise_false_match_rate(self, request: HTTPConnection, false_match_rate: float) -> None:
        """Require the admin key for a high `false_match_rate`, at which impostor probes could enumerate names."""
        if false_match_rate > MAX_CLIENT_FALSE_MATCH_RATE and not self.is_admin(request):
            raise RequestError(
                "forbidden", f"a `false_match_rate` over {MAX_CLIENT_FALSE_MATCH_RATE} needs the admin key"
            )

    def require_key(self, request: HTTPConnection, detail_prefix: str = "") -> None:
        """Require a client key or an admin key, even from a local caller."""
        if not (
            get_collection_key(request) or _has_bearer_key(request, self.client) or _has_bearer_key(request, self.admin)
        ):
            raise _make_unauthorized_error("api", detail_prefix)

    def _is_trusted_local_request(self, request: HTTPConnection) -> bool:
        """Return whether `request` is from a local caller that may omit the key.

        The Host check prevents DNS rebinding, and the Origin check rejects cross-origin requests from web pages.
        """
        if not self.allows_local_without_key:
            return False
        headers = dict(request.scope["headers"])
        host = headers.get(b"host", b"").decode("latin-1")
        origin = headers.get(b"origin", b"").decode("latin-1")
        hostname = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        return (
            is_loopback(hostname)
            and _FORWARDING_HEADERS.isdisjoint(headers)
            and (not origin or origin in (f"http://{host}", *self.trusted_origins))
        )


def get_collection_key(request: HTTPConnection) -> CollectionKey | None:
    """Return the collection key of `request`, which the route's key dependency has authenticated."""
    return request.scope.get(COLLECTION_KEY_ENTRY)


def _make_unauthorized_error(key_type: Literal["api", "admin"], detail_prefix: str = "") -> RequestError:
    key_source = f"FACESPACE_{key_type.upper()}_KEY or, if that is not set, the data directory's {key_type}.key"
    return RequestError("unauthorized", f"{detail_prefix}send `Authorization: Bearer KEY`, with {key_source}")


def _read_bearer_token(request: HTTPConnection) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _has_bearer_key(request: HTTPConnection, key: SecretStr | None) -> bool:
    token = _read_bearer_token(request).encode("latin-1")
    return key is not None and bool(token) and secrets.compare_digest(token, key.get_secret_value().encode())


def _load_or_create_key(path: Path) -> SecretStr:
    """Return the key stored at `path`. A missing file is created atomically, so concurrent workers get one key."""
    if not path_exists(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            write_atomically(path, f"{secrets.token_urlsafe(32)}\n".encode(), permissions=OWNER_ONLY, overwrite=False)
    if key := path.read_text().strip():
        return SecretStr(key)
    raise FacespaceError(f"{path} is empty; write a key to it, or delete it to generate a new key")
