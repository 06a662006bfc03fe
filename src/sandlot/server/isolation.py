"""The runtimes, by the names that callers choose them by."""

from enum import StrEnum


class Isolation(StrEnum):
    CONTAINER = "container"
    MICROVM = "microvm"
