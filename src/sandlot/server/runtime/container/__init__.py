"""The `container` runtime: runc, with namespaces, seccomp and cgroup limits."""

from sandlot.server.runtime.container.runtime import ContainerRuntime

__all__ = ["ContainerRuntime"]
