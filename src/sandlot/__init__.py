"""Isolated Linux sandboxes for AI agents, on hardware you own.

```python
from sandlot import Sandbox

with Sandbox.create() as sandbox:
    print(sandbox.commands.run("uname -a").stdout)
```
"""

from importlib import import_module

__version__ = "0.1.0"

# A name is imported when it is first used, so that a program pays for neither asyncio nor protobuf
# until it needs them. Type checkers read __init__.pyi.
_MODULES = {
    "_async.commands": "AsyncCommands",
    "_async.downloads": "AsyncFileStreamReader",
    "_async.events": "AsyncEventPaginator AsyncEvents AsyncEventStream",
    "_async.files": "AsyncFilesystem",
    "_async.git": "AsyncGit",
    "_async.history": "AsyncHistory AsyncHistoryPaginator",
    "_async.native.forward": "AsyncForward",
    "_async.native.handles": "AsyncCommandHandle",
    "_async.native.input": "AsyncCommandInputHandle",
    "_async.native.pty": "AsyncPty",
    "_async.native.watch": "AsyncWatchHandle",
    "_async.paginator": "AsyncSandboxPaginator AsyncSecretPaginator AsyncSnapshotPaginator",
    "_async.sandbox": "AsyncSandbox",
    "_async.secret": "AsyncSecret",
    "_async.teams": "AsyncApiKey AsyncTeam",
    "_async.template": "AsyncTemplate",
    "_async.template_paginator": "AsyncTemplateBuildPaginator AsyncTemplatePaginator",
    "_async.volume": "AsyncVolume",
    "_async.webhook": "AsyncWebhook",
    "_client": "E2B E2BClientParams Sandlot",
    "_shared.config": "ApiParams ConnectionConfig HttpVersion ProxyTypes RetryPolicy",
    "_shared.entries": """
        AsyncWriteData ChangeKind EntryInfo FileChange FilesystemEvent FilesystemEventType FileType
        TransferProgress TransferResult WriteData WriteEntry WriteInfo
    """,
    "_shared.events": "CreatedWebhook EventInfo WebhookInfo",
    "_shared.git_state": "GitBranches GitFileStatus GitResetMode GitStatus",
    "_shared.history": """
        EndedSandbox HistoryQuery HistoryTotal TranscriptCell TranscriptCommand TranscriptCut
        TranscriptEgress TranscriptEntry
    """,
    "_shared.isolation": "Isolation",
    "_shared.lifecycle": """
        SandboxLifecycle SandboxOnResume SandboxOnResumeOptions SandboxOnTimeout SandboxPauseState
        SnapshotMode
    """,
    "_shared.mounts": "SandboxVolumeMountOptions SandboxVolumeMounts",
    "_shared.network": """
        ALL_TRAFFIC SandboxEgressEntry SandboxEgressProxyInfo SandboxEgressProxyOpts
        SandboxEgressProxyTLSInfo SandboxEgressProxyTLSOpts SandboxNetworkInfo SandboxNetworkOpts
        SandboxNetworkRule SandboxNetworkRuleInfo SandboxNetworkRules SandboxNetworkSelector
        SandboxNetworkSelectorContext SandboxNetworkTransform SandboxNetworkTransformContext
        SandboxNetworkTransformResolver SandboxNetworkUpdate
    """,
    "_shared.results": """
        CommandResult OutputHandler ProcessInfo PtyOutput PtySize Stderr Stdout Username
    """,
    "_shared.sandboxes": """
        SandboxInfo SandboxInfoLifecycle SandboxListOrder SandboxLogEntry
        SandboxMetrics SandboxQuery SandboxState
    """,
    "_shared.secrets": "SecretInfo",
    "_shared.signing": "get_signature",
    "_shared.snapshots": "SnapshotInfo",
    "_shared.teams": "ApiKeyInfo CreatedApiKey Identity TeamInfo TeamLimits TeamUsage",
    "_shared.template.bases": "TemplateBase",
    "_shared.template.builder": "CopyItem TemplateBuilder TemplateClass TemplateFinal",
    "_shared.template.disk": "DiskUsage DiskUse TemplateDiskUse",
    "_shared.template.info": """
        BuildInfo BuildStatusReason TemplateBuildInfo TemplateBuildStatus
        TemplateBuildStatusResponse TemplateBuildWithTags TemplateDetail TemplateInfo TemplateTag
        TemplateTagInfo
    """,
    "_shared.template.logs": """
        LogEntry LogEntryEnd LogEntryKind LogEntryLevel LogEntryStart default_build_logger
    """,
    "_shared.template.ready": """
        ReadyCmd wait_for_file wait_for_port wait_for_process wait_for_timeout wait_for_url
    """,
    "_shared.volumes": """
        VolumeAndToken VolumeApiParams VolumeConnectionConfig VolumeEntryStat VolumeFileType
        VolumeInfo
    """,
    "_sync.commands": "Commands",
    "_sync.downloads": "FileStreamReader",
    "_sync.events": "EventPaginator Events EventStream",
    "_sync.files": "Filesystem",
    "_sync.git": "Git",
    "_sync.history": "History HistoryPaginator",
    "_sync.native.forward": "Forward",
    "_sync.native.handles": "CommandHandle",
    "_sync.native.pty": "Pty",
    "_sync.native.watch": "WatchHandle",
    "_sync.paginator": "SandboxPaginator SecretPaginator SnapshotPaginator",
    "_sync.sandbox": "Sandbox",
    "_sync.secret": "Secret",
    "_sync.teams": "ApiKey Team",
    "_sync.template": "Template",
    "_sync.template_paginator": "TemplateBuildPaginator TemplatePaginator",
    "_sync.volume": "Volume",
    "_sync.webhook": "Webhook",
    "code_interpreter.charts": """
        BarChart BarData BoxAndWhiskerChart BoxAndWhiskerData Chart Chart2D ChartType ChartTypes
        LineChart PieChart PieData PointChart PointData ScaleType ScatterChart SuperChart
    """,
    "code_interpreter.models": """
        Context Execution ExecutionError Logs MIMEType OutputMessage Result RunCodeLanguage
    """,
    "exceptions": """
        AuthenticationException BuildException CommandExitException ConfigurationException
        DockerfileSyntaxError FileNotFoundException FileUploadException GitAuthException
        GitUpstreamException GuestUnresponsiveException InvalidArgumentException
        NotEnoughSpaceException NotFoundException RateLimitException SandboxException
        SandboxNotFoundException SandboxNotRunningException SandboxUnreachableException
        SandlotException SecretException SecretNotFoundException ServiceBusyException
        TeamNotFoundException TemplateException TemplateNotFoundException TimeoutException
        UnsupportedException VolumeException VolumeNotFoundException VolumePathNotFoundException
    """,
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'sandlot' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"sandlot.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
