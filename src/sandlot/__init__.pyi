# Generated from __init__.py by scripts/generate. Do not edit.
from sandlot._async.commands import AsyncCommands
from sandlot._async.downloads import AsyncFileStreamReader
from sandlot._async.files import AsyncFilesystem
from sandlot._async.git import AsyncGit
from sandlot._async.native.forward import AsyncForward
from sandlot._async.native.handles import AsyncCommandHandle, OutputHandler
from sandlot._async.native.input import AsyncCommandInputHandle
from sandlot._async.native.pty import AsyncPty
from sandlot._async.native.watch import AsyncWatchHandle
from sandlot._async.paginator import (
    AsyncSandboxPaginator,
    AsyncSecretPaginator,
    AsyncSnapshotPaginator,
)
from sandlot._async.sandbox import AsyncSandbox
from sandlot._async.secret import AsyncSecret
from sandlot._async.volume import AsyncVolume
from sandlot._client import E2B, E2BClientParams, Sandlot
from sandlot._shared.config import ApiParams, ConnectionConfig, HttpVersion, ProxyTypes, RetryPolicy
from sandlot._shared.entries import (
    AsyncWriteData,
    ChangeKind,
    EntryInfo,
    FileChange,
    FilesystemEvent,
    FilesystemEventType,
    FileType,
    TransferProgress,
    TransferResult,
    WriteData,
    WriteEntry,
    WriteInfo,
)
from sandlot._shared.git_state import GitBranches, GitFileStatus, GitResetMode, GitStatus
from sandlot._shared.lifecycle import (
    SandboxLifecycle,
    SandboxOnResume,
    SandboxOnResumeOptions,
    SandboxOnTimeout,
    SandboxPauseState,
    SnapshotMode,
)
from sandlot._shared.mounts import SandboxVolumeMountOptions, SandboxVolumeMounts
from sandlot._shared.network import (
    ALL_TRAFFIC,
    SandboxEgressEntry,
    SandboxEgressProxyInfo,
    SandboxEgressProxyOpts,
    SandboxEgressProxyTLSInfo,
    SandboxEgressProxyTLSOpts,
    SandboxNetworkInfo,
    SandboxNetworkOpts,
    SandboxNetworkRule,
    SandboxNetworkRuleInfo,
    SandboxNetworkRules,
    SandboxNetworkSelector,
    SandboxNetworkSelectorContext,
    SandboxNetworkTransform,
    SandboxNetworkTransformContext,
    SandboxNetworkTransformResolver,
    SandboxNetworkUpdate,
)
from sandlot._shared.results import (
    CommandResult,
    ProcessInfo,
    PtyOutput,
    PtySize,
    Stderr,
    Stdout,
    Username,
)
from sandlot._shared.sandboxes import (
    SandboxInfo,
    SandboxInfoLifecycle,
    SandboxListOrder,
    SandboxLogEntry,
    SandboxMetrics,
    SandboxQuery,
    SandboxState,
)
from sandlot._shared.secrets import SecretInfo
from sandlot._shared.signing import get_signature
from sandlot._shared.snapshots import SnapshotInfo
from sandlot._shared.volumes import (
    VolumeAndToken,
    VolumeApiParams,
    VolumeConnectionConfig,
    VolumeEntryStat,
    VolumeFileType,
    VolumeInfo,
)
from sandlot._sync.commands import Commands
from sandlot._sync.downloads import FileStreamReader
from sandlot._sync.files import Filesystem
from sandlot._sync.git import Git
from sandlot._sync.native.forward import Forward
from sandlot._sync.native.handles import CommandHandle
from sandlot._sync.native.pty import Pty
from sandlot._sync.native.watch import WatchHandle
from sandlot._sync.paginator import SandboxPaginator, SecretPaginator, SnapshotPaginator
from sandlot._sync.sandbox import Sandbox
from sandlot._sync.secret import Secret
from sandlot._sync.volume import Volume
from sandlot.exceptions import (
    AuthenticationException,
    CommandExitException,
    ConfigurationException,
    FileNotFoundException,
    GitAuthException,
    GitUpstreamException,
    GuestUnresponsiveException,
    InvalidArgumentException,
    NotEnoughSpaceException,
    NotFoundException,
    RateLimitException,
    SandboxException,
    SandboxNotFoundException,
    SandboxNotRunningException,
    SandboxUnreachableException,
    SandlotException,
    SecretException,
    SecretNotFoundException,
    ServiceBusyException,
    TemplateException,
    TemplateNotFoundException,
    TimeoutException,
    UnsupportedException,
    VolumeException,
    VolumeNotFoundException,
    VolumePathNotFoundException,
)

__version__: str
__all__ = [
    "ALL_TRAFFIC",
    "E2B",
    "ApiParams",
    "AsyncCommandHandle",
    "AsyncCommandInputHandle",
    "AsyncCommands",
    "AsyncFileStreamReader",
    "AsyncFilesystem",
    "AsyncForward",
    "AsyncGit",
    "AsyncPty",
    "AsyncSandbox",
    "AsyncSandboxPaginator",
    "AsyncSecret",
    "AsyncSecretPaginator",
    "AsyncSnapshotPaginator",
    "AsyncVolume",
    "AsyncWatchHandle",
    "AsyncWriteData",
    "AuthenticationException",
    "ChangeKind",
    "CommandExitException",
    "CommandHandle",
    "CommandResult",
    "Commands",
    "ConfigurationException",
    "ConnectionConfig",
    "E2BClientParams",
    "EntryInfo",
    "FileChange",
    "FileNotFoundException",
    "FileStreamReader",
    "FileType",
    "Filesystem",
    "FilesystemEvent",
    "FilesystemEventType",
    "Forward",
    "Git",
    "GitAuthException",
    "GitBranches",
    "GitFileStatus",
    "GitResetMode",
    "GitStatus",
    "GitUpstreamException",
    "GuestUnresponsiveException",
    "HttpVersion",
    "InvalidArgumentException",
    "NotEnoughSpaceException",
    "NotFoundException",
    "OutputHandler",
    "ProcessInfo",
    "ProxyTypes",
    "Pty",
    "PtyOutput",
    "PtySize",
    "RateLimitException",
    "RetryPolicy",
    "Sandbox",
    "SandboxEgressEntry",
    "SandboxEgressProxyInfo",
    "SandboxEgressProxyOpts",
    "SandboxEgressProxyTLSInfo",
    "SandboxEgressProxyTLSOpts",
    "SandboxException",
    "SandboxInfo",
    "SandboxInfoLifecycle",
    "SandboxLifecycle",
    "SandboxListOrder",
    "SandboxLogEntry",
    "SandboxMetrics",
    "SandboxNetworkInfo",
    "SandboxNetworkOpts",
    "SandboxNetworkRule",
    "SandboxNetworkRuleInfo",
    "SandboxNetworkRules",
    "SandboxNetworkSelector",
    "SandboxNetworkSelectorContext",
    "SandboxNetworkTransform",
    "SandboxNetworkTransformContext",
    "SandboxNetworkTransformResolver",
    "SandboxNetworkUpdate",
    "SandboxNotFoundException",
    "SandboxNotRunningException",
    "SandboxOnResume",
    "SandboxOnResumeOptions",
    "SandboxOnTimeout",
    "SandboxPaginator",
    "SandboxPauseState",
    "SandboxQuery",
    "SandboxState",
    "SandboxUnreachableException",
    "SandboxVolumeMountOptions",
    "SandboxVolumeMounts",
    "Sandlot",
    "SandlotException",
    "Secret",
    "SecretException",
    "SecretInfo",
    "SecretNotFoundException",
    "SecretPaginator",
    "ServiceBusyException",
    "SnapshotInfo",
    "SnapshotMode",
    "SnapshotPaginator",
    "Stderr",
    "Stdout",
    "TemplateException",
    "TemplateNotFoundException",
    "TimeoutException",
    "TransferProgress",
    "TransferResult",
    "UnsupportedException",
    "Username",
    "Volume",
    "VolumeAndToken",
    "VolumeApiParams",
    "VolumeConnectionConfig",
    "VolumeEntryStat",
    "VolumeException",
    "VolumeFileType",
    "VolumeInfo",
    "VolumeNotFoundException",
    "VolumePathNotFoundException",
    "WatchHandle",
    "WriteData",
    "WriteEntry",
    "WriteInfo",
    "get_signature",
]
