"""Sets of IPv4 addresses."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network


@dataclass(frozen=True, slots=True)
class Ranges:
    edges: tuple[int, ...] = ()  # in turn, a range's first address and the one after its last

    @classmethod
    def of(cls, networks: Iterable[IPv4Network]) -> "Ranges":
        edges: list[int] = []
        for first, size in sorted((int(each[0]), each.num_addresses) for each in networks):
            if edges and first <= edges[-1]:
                edges[-1] = max(edges[-1], first + size)
            else:
                edges += first, first + size
        return cls(tuple(edges))

    def __bool__(self) -> bool:
        return bool(self.edges)

    def __contains__(self, address: IPv4Address | int) -> bool:
        return bisect_right(self.edges, int(address)) % 2 == 1

    def _where(self, other: "Ranges", keep: Callable[[int], bool]) -> "Ranges":
        edges: list[int] = []
        for edge in sorted({*self.edges, *other.edges}):
            if keep(edge) != len(edges) % 2:
                edges.append(edge)
        return Ranges(tuple(edges))

    def __or__(self, other: "Ranges") -> "Ranges":
        return self._where(other, lambda edge: edge in self or edge in other)

    def __sub__(self, other: "Ranges") -> "Ranges":
        return self._where(other, lambda edge: edge in self and edge not in other)

    def texts(self) -> tuple[str, ...]:
        """Each an address, or `first-last`."""
        pairs = zip(self.edges[::2], self.edges[1::2], strict=True)
        ends = (dict.fromkeys((first, after - 1)) for first, after in pairs)
        return tuple("-".join(str(IPv4Address(end)) for end in each) for each in ends)
