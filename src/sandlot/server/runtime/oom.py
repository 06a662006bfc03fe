"""Whose memory ran out: the sandbox's or the host's. The kernel counts both kinds of kill alike."""

import threading

from sandlot.server.runtime.cgroups import Cgroup


class OomWitness:
    def __init__(self) -> None:
        self.own_limit = False  # the verdict on the latest kill
        self._kills = 0
        self._was_at_limit = False
        self._looking = threading.Lock()

    def look(self, cgroup: Cgroup) -> int:
        """Returns the number of kills so far. Blocks briefly."""
        with self._looking:
            kills, at_limit = cgroup.oom_kills(), cgroup.reached_memory_limit()
            if kills > self._kills:
                # The last look may have fallen between the limit being reached and the kill.
                self.own_limit, at_limit = at_limit or self._was_at_limit, False
            self._kills, self._was_at_limit = kills, at_limit
            return kills
