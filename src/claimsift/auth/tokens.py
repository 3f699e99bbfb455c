"""Named access tokens and their browser sessions. Only digests of the secrets are stored.

They are in a file rather than in the store, so that they can be created before a database is
configured, revoked during a long write, and checked while the database is down.
"""

import hashlib
import json
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from time import time
from typing import Any, Self

from filelock import FileLock

from claimsift.errors import InputError, WorkspaceError
from claimsift.workspace.directory import WorkspaceDirectory, write_private_file

SUBMIT, REVIEW, ADMIN = ROLES = ("submit", "review", "admin")
SESSION_SECONDS = 7 * 24 * 3600
LINK_SECONDS = 24 * 3600

_FORMAT_VERSION = 1
_MAX_SESSIONS_PER_TOKEN = 20
_NAME_PATTERN = re.compile(r"\w([\w .@'+-]{0,62}[\w.])?")


@dataclass
class Token:
    """An access token. `created` and `revoked` are ISO 8601 timestamps in UTC."""

    name: str
    role: str
    digest: str
    created_at: str
    created_by: str
    revoked_at: str | None = None
    revoked_by: str | None = None
    # The expiry of each session in Unix seconds, by the digest of the session's secret.
    sessions: dict[str, float] = field(default_factory=dict)
    # Set if the token's own secret was discarded, so that only its single-use link signs in.
    link_digest: str | None = None
    # In Unix seconds, and 0 once the link has been used.
    link_expires_at: float = 0

    def has_role(self, role: str) -> bool:
        return self.role in (role, ADMIN)

    def has_link(self, secret: str) -> bool:
        return self.link_digest == _hash_secret(secret)

    def has_session(self) -> bool:
        return any(expires_at > time() for expires_at in self.sessions.values())

    def mark_revoked(self, actor: str) -> None:
        self.revoked_at, self.revoked_by, self.sessions = _get_timestamp(), actor, {}

    def to_state(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "role": self.role,
            "digest": self.digest,
            "created": self.created_at,
            "created_by": self.created_by,
            "revoked": self.revoked_at,
            "revoked_by": self.revoked_by,
            "sessions": self.sessions,
            "link_digest": self.link_digest,
            "link_expires": self.link_expires_at,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(
            name=state["name"],
            role=state["role"],
            digest=state["digest"],
            created_at=state["created"],
            created_by=state["created_by"],
            revoked_at=state["revoked"],
            revoked_by=state["revoked_by"],
            sessions=state["sessions"],
            link_digest=state.get("link_digest"),
            link_expires_at=state.get("link_expires", 0),
        )


class TokenStore:
    """The tokens file. Safe across threads and processes; the next lookup sees any change."""

    def __init__(self, directory: WorkspaceDirectory) -> None:
        self._directory = directory
        self._file_signature: tuple[int, ...] | None = None
        self._tokens_by_digest: dict[str, Token] = {}

    def list_tokens(self) -> list[Token]:
        """Return all tokens, oldest first, including revoked ones: the audit trail names them."""
        path = self._directory.tokens_path
        try:
            state = json.loads(path.read_bytes())
            if state["format"] > _FORMAT_VERSION:
                raise WorkspaceError(f"{path} was written by a newer claimsift. Upgrade to use it.")
            return list(map(Token.from_state, state["tokens"]))
        except FileNotFoundError:
            return []
        except ValueError, KeyError, TypeError:
            raise WorkspaceError(f"{path} is damaged. Delete it and make new tokens.") from None

    def create_token(self, name: str, role: str, actor: str) -> str:
        """Create a token and return its secret, which is not stored."""
        if not _NAME_PATTERN.fullmatch(name):
            raise InputError("A token's name is up to 64 letters, digits, spaces and . @ ' + - _")
        secret = f"cs_{secrets.token_urlsafe(32)}"
        with self._edit_tokens() as tokens:
            if _find_active_by_name(tokens, name):
                raise InputError(f"There is a token named {name}. Revoke it, or use another name.")
            tokens.append(Token(name, role, _hash_secret(secret), _get_timestamp(), actor))
        return secret

    def needs_link(self) -> bool:
        """Return whether there has never been a token, except that of a link with no session."""
        return all(
            token.link_digest and not token.revoked_at and not token.has_session()
            for token in self.list_tokens()
        )

    def create_link(self, name: str, actor: str) -> str:
        """Return the secret of a single-use sign-in link for the admin token `name`.

        It replaces that token's earlier link. A token of that name that has a secret is revoked.
        """
        secret = secrets.token_urlsafe(32)
        with self._edit_tokens() as tokens:
            for token in _find_active_by_name(tokens, name):
                if not token.link_digest:
                    token.mark_revoked(actor)
            if not _find_active_by_name(tokens, name):
                unusable_digest = _hash_secret(secrets.token_urlsafe(32))
                tokens.append(Token(name, ADMIN, unusable_digest, _get_timestamp(), actor))
            [token] = _find_active_by_name(tokens, name)
            token.link_digest, token.link_expires_at = _hash_secret(secret), time() + LINK_SECONDS
        return secret

    def redeem_link(self, secret: str) -> Token | None:
        """Invalidate the link and return its token, or None if it is unknown, used or expired."""
        # Checked first without the lock, so that a wrong secret causes no write.
        if not _find_by_link(self.list_tokens(), secret):
            return None
        with self._edit_tokens() as tokens:
            if token := _find_by_link(tokens, secret):
                token.link_expires_at = 0
        return token

    def revoke_token(self, name: str, actor: str) -> None:
        if not _find_active_by_name(self.list_tokens(), name):
            raise InputError(f"No token in use is named {name}. See: claimsift token list")
        with self._edit_tokens() as tokens:
            for token in _find_active_by_name(tokens, name):
                token.mark_revoked(actor)

    def find_by_secret(self, secret: str) -> Token | None:
        digest = _hash_secret(secret)
        token = self._load_active_tokens().get(digest)
        return token if token and token.digest == digest else None

    def find_by_session(self, session_secret: str) -> Token | None:
        digest = _hash_secret(session_secret)
        token = self._load_active_tokens().get(digest)
        return token if token and token.sessions.get(digest, 0) > time() else None

    def open_session(self, user: Token) -> str:
        """Return the secret of a new session, evicting the oldest beyond the per-token limit."""
        session_secret = secrets.token_urlsafe(32)
        with self._edit_tokens() as tokens:
            for token in tokens:
                if token.digest == user.digest:
                    token.sessions[_hash_secret(session_secret)] = time() + SESSION_SECONDS
                    token.sessions = dict(list(token.sessions.items())[-_MAX_SESSIONS_PER_TOKEN:])
        return session_secret

    def close_session(self, session_secret: str) -> None:
        with self._edit_tokens() as tokens:
            for token in tokens:
                token.sessions.pop(_hash_secret(session_secret), None)

    def _load_active_tokens(self) -> dict[str, Token]:
        """Return the active tokens by token and session digest, reloading a changed file."""
        try:
            file_stat = self._directory.tokens_path.stat()
        except FileNotFoundError:
            return {}
        file_signature = file_stat.st_ino, file_stat.st_mtime_ns, file_stat.st_size
        if file_signature != self._file_signature:
            self._tokens_by_digest = {
                digest: token
                for token in self.list_tokens()
                if not token.revoked_at
                for digest in (token.digest, *token.sessions)
            }
            self._file_signature = file_signature
        return self._tokens_by_digest

    @contextmanager
    def _edit_tokens(self) -> Iterator[list[Token]]:
        """Yield the tokens under a file lock, then write them back."""
        self._directory.create_if_missing()
        with FileLock(self._directory.path / ".tokens.lock", mode=0o600):
            tokens = self.list_tokens()
            yield tokens
            state = {"format": _FORMAT_VERSION, "tokens": [token.to_state() for token in tokens]}
            write_private_file(self._directory.tokens_path, json.dumps(state, indent=1))


def _find_active_by_name(tokens: list[Token], name: str) -> list[Token]:
    return [
        token
        for token in tokens
        if not token.revoked_at and token.name.casefold() == name.casefold()
    ]


def _find_by_link(tokens: list[Token], secret: str) -> Token | None:
    for token in tokens:
        if token.has_link(secret) and not token.revoked_at and token.link_expires_at > time():
            return token
    return None


def _hash_secret(secret: str) -> str:
    # The secrets are 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
