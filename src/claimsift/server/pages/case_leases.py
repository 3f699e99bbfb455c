"""Leases on cases, so that two reviewers are never assigned the same case or claim."""

import json
import logging
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from time import time

from claimsift.workspace.directory import write_private_file

LEASE_SECONDS = 15 * 60

_logger = logging.getLogger(__name__)


class CaseLeases:
    """At most one lease for each reviewer. Leases and skips persist in the file `path`."""

    def __init__(self, path: Path, clock: Callable[[], float] = time) -> None:
        self._path, self._clock = path, clock
        self._lock = threading.RLock()
        # The record number and the expiry time, by reviewer.
        self._leases: dict[str, tuple[int, float]] = {}
        self._skipped_numbers: dict[str, set[int]] = {}
        with suppress(FileNotFoundError, json.JSONDecodeError):
            state = json.loads(path.read_text())
            for reviewer, lease in state["leases"].items():
                self._leases[reviewer] = lease["record_number"], lease["expires_at"]
            self._skipped_numbers = {name: set(n) for name, n in state["skipped_numbers"].items()}

    def get_holders(self) -> dict[int, str]:
        """Return the reviewer of each unexpired lease, by record number."""
        with self._lock:
            now = self._clock()
            return {
                record_number: reviewer
                for reviewer, (record_number, expires_at) in self._leases.items()
                if expires_at > now
            }

    def acquire_lease(
        self, reviewer: str, record_number: int, claim_numbers: Collection[int] = ()
    ) -> None:
        """Acquire or renew the lease, unless another reviewer holds it or any `claim_numbers`."""
        with self._lock:
            holders = self.get_holders()
            if all(holders.get(n, reviewer) == reviewer for n in (record_number, *claim_numbers)):
                self._leases[reviewer] = record_number, self._clock() + LEASE_SECONDS
                self._save_state()

    def skip_case(self, reviewer: str, record_number: int) -> None:
        """Mark the case as skipped. The `lease_next_case` call that follows saves the mark."""
        with self._lock:
            self._skipped_numbers.setdefault(reviewer, set()).add(record_number)

    def lease_next_case(
        self, reviewer: str, find_first_case: Callable[[Collection[int]], int | None]
    ) -> int | None:
        """Move the reviewer's lease to the next available case, and return its record number.

        `find_first_case(excluded_numbers)` selects the case. Cases that the reviewer skipped are
        offered again only when no other remains.
        """
        with self._lock:
            self._leases.pop(reviewer, None)
            leased_numbers = set(self.get_holders())
            number = find_first_case(leased_numbers | self._skipped_numbers.get(reviewer, set()))
            if number is None and self._skipped_numbers.pop(reviewer, set()):
                number = find_first_case(leased_numbers)
            if number is not None:
                self._leases[reviewer] = number, self._clock() + LEASE_SECONDS
            self._save_state()
            return number

    def _save_state(self) -> None:
        state = {
            "leases": {
                reviewer: {"record_number": number, "expires_at": expires_at}
                for reviewer, (number, expires_at) in self._leases.items()
            },
            "skipped_numbers": {name: sorted(n) for name, n in self._skipped_numbers.items()},
        }
        try:
            write_private_file(self._path, json.dumps(state))
        except OSError as error:
            # The request may already have stored a verdict, so it must not fail.
            _logger.warning("The case leases could not be saved: %s", error)
