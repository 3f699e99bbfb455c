"""A server's rescore: planned on another thread, and applied in short steps by the writer."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from math import inf
from time import monotonic

from claimsift.store import events, stored_settings
from claimsift.workspace.rescoring.plans import RescorePlan, plan_rescore
from claimsift.workspace.writer import WorkspaceWriter

# A reviewer's verdicts come in runs, so a search waits this long after the first.
START_DELAY_SECONDS = 1.0
_POLL_SECONDS = 0.2
# Searching takes at most 1/5 of the wall time, and 1/100 while records keep arriving.
_DELAY_FACTOR, _BUSY_DELAY_FACTOR = 4, 99


class BackgroundRescorer:
    """It stores no progress: a new one starts with a search, which finds what is still to do."""

    def __init__(self, workspace: WorkspaceWriter) -> None:
        self._workspace = workspace
        # The last event and the state of the profiles when the latest search began.
        self._searched_inputs: tuple[int, object] | None = None
        self._future: Future[RescorePlan] | None = None
        self._steps: deque[RescorePlan] = deque()
        self._search_end_time, self._search_seconds = -inf, 0.0

    def run_step(self, is_ingesting: bool) -> float:
        """Start or poll a search, or apply a part of its plan. Return the delay until the next."""
        start = monotonic()
        if self._future is not None:
            if not self._future.done():
                return _POLL_SECONDS
            future, self._future = self._future, None
            if future.exception():
                self._searched_inputs = None
            self._steps.extend(future.result().split_steps())
        if self._steps:
            self._workspace.apply_rescore(self._steps[0])
            self._steps.popleft()
            return (monotonic() - start) * (_DELAY_FACTOR if is_ingesting else 1)
        with self._workspace.begin_transaction() as connection:
            profile_state = stored_settings.read_setting(connection, "profiles")
            inputs = events.get_last_event_number(connection), profile_state
        if inputs == self._searched_inputs:
            return inf
        factor = _BUSY_DELAY_FACTOR if is_ingesting else _DELAY_FACTOR
        if start < self._search_end_time + factor * self._search_seconds:
            return START_DELAY_SECONDS
        executor = ThreadPoolExecutor(1, "rescore")
        self._searched_inputs, self._future = inputs, executor.submit(self._search_store)
        executor.shutdown(wait=False)
        return _POLL_SECONDS

    def _search_store(self) -> RescorePlan:
        start = monotonic()
        with self._workspace.database.begin_read() as connection:
            plan = plan_rescore(connection)
        self._search_end_time = monotonic()
        self._search_seconds = self._search_end_time - start
        return plan
