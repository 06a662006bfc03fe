/// <reference lib="esnext.disposable" preserve="true" />
/// <reference types="node" preserve="true" />
/**
 * Isolated Linux sandboxes for AI agents, on hardware you own.
 *
 * ```ts
 * import { Sandbox } from 'sandlot'
 *
 * await using sandbox = await Sandbox.create()
 * console.log((await sandbox.commands.run('uname -a')).stdout)
 * ```
 */
export {
  Sandlot,
  Sandlot as E2B,
  type SandlotOpts,
  type SandlotOpts as E2BClientOpts,
} from './client.js'
export * from './errors.js'
export { VERSION } from './gen/version.js'

export { ConnectionConfig } from './core/config.js'
export type {
  ConnectionOpts,
  ConnectionOpts as ConnectionConfigOpts,
  HttpVersion,
  Logger,
  RequestOpts,
  RetryPolicy,
  Username,
} from './core/options.js'
export type { PageOpts } from './core/paginator.js'

export { Sandbox, Sandbox as default } from './sandbox/sandbox.js'
export type { Isolation } from './sandbox/isolation.js'
export { Forward, type ForwardOpts } from './sandbox/forward.js'
export type {
  SandboxEgressEntry,
  SandboxInfo,
  SandboxInfoLifecycle,
  SandboxLogEntry,
  SandboxMetrics,
  SnapshotInfo,
} from './sandbox/info.js'
export { SandboxPaginator, SnapshotPaginator } from './sandbox/info.js'
export type {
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
} from './sandbox/network.js'
export { ALL_TRAFFIC } from './sandbox/network.js'
export type {
  CreateSnapshotOpts,
  SandboxApiOpts,
  SandboxConnectOpts,
  SandboxForkOpts,
  SandboxLifecycle,
  SandboxListOpts,
  SandboxListOrder,
  SandboxMetricsOpts,
  SandboxOnResume,
  SandboxOnTimeout,
  SandboxOpts,
  SandboxPauseOpts,
  SandboxSize,
  SandboxState,
  SandboxVolumeMounts,
  SnapshotListOpts,
  SnapshotMode,
} from './sandbox/options.js'
export type {
  TranscriptCell,
  TranscriptCommand,
  TranscriptCut,
  TranscriptEgress,
  TranscriptEntry,
} from './sandbox/transcript.js'
export { getSignature, type PortUrlOpts, type SandboxUrlOpts } from './sandbox/urls.js'

export { Commands } from './commands/commands.js'
export { CommandHandle } from './commands/handle.js'
export { CommandInputHandle } from './commands/input.js'
export { Pty } from './commands/pty.js'
export type * from './commands/types.js'

export { Filesystem } from './files/files.js'
export * from './files/types.js'
export { WatchHandle } from './files/watch.js'

export { Git } from './git/git.js'
export type {
  GitAddOpts,
  GitCloneOpts,
  GitCommitOpts,
  GitConfigOpts,
  GitConfigScope,
  GitCredentials,
  GitDangerouslyAuthenticateOpts,
  GitDeleteBranchOpts,
  GitInitOpts,
  GitPullOpts,
  GitPushOpts,
  GitRemoteAddOpts,
  GitRequestOpts,
  GitResetMode,
  GitResetOpts,
  GitRestoreOpts,
} from './git/options.js'
export type { GitBranches, GitFileStatus, GitStatus, GitStatusLabel } from './git/state.js'

export * from './code/charts.js'
export type {
  Context,
  CreateCodeContextOpts,
  RunCodeLanguage,
  RunCodeOpts,
} from './code/interpreter.js'
export {
  Execution,
  ExecutionError,
  type Logs,
  type MIMEType,
  OutputMessage,
  type RawData,
  Result,
} from './code/results.js'

export {
  type EventFilter,
  type EventInfo,
  type EventListOpts,
  EventPaginator,
  Events,
  EventStream,
  type EventStreamOpts,
} from './events.js'
export * from './history.js'
export * from './secret.js'
export * from './teams.js'
export * from './webhook.js'

export type {
  VolumeAndToken,
  VolumeApiOpts,
  VolumeEntryStat,
  VolumeInfo,
  VolumeMetadataOptions,
  VolumeMetadataOpts,
  VolumeReadOpts,
  VolumeWriteOptions,
  VolumeWriteOpts,
} from './volume/types.js'
export { VolumeFileType } from './volume/types.js'
export { Volume } from './volume/volume.js'

export type { DockerfileOpts, RegistryLogin, TemplateOptions } from './template/bases.js'
export {
  type CopyItem,
  type CopyOpts,
  TemplateBuilder,
  type TemplateClass,
  type TemplateFinal,
} from './template/builder.js'
export type {
  BuildOptions,
  BuildReference,
  FollowBuildOptions,
  GetBuildStatusOptions,
} from './template/building.js'
export type {
  BuildInfo,
  BuildStatusReason,
  DiskUsage,
  TemplateBuildInfo,
  TemplateBuildListOpts,
  TemplateBuildStatus,
  TemplateBuildStatusResponse,
  TemplateInfo,
  TemplateTag,
  TemplateTagInfo,
} from './template/info.js'
export { TemplateBuildPaginator, TemplatePaginator } from './template/info.js'
export {
  defaultBuildLogger,
  LogEntry,
  LogEntryEnd,
  type LogEntryKind,
  type LogEntryLevel,
  LogEntryStart,
} from './template/logs.js'
export * from './template/ready.js'
export { Template, TemplateBase } from './template/template.js'
