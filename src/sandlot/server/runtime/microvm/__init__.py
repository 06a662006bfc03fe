"""The `microvm` runtime: QEMU, with a kernel for each sandbox, itself confined as a container."""

from sandlot.server.runtime.microvm.runtime import VmRuntime

__all__ = ["VmRuntime"]
