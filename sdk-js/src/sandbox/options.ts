/** What the calls about a sandbox's life take, and its form in the control plane's JSON. */
import type { Wire } from '../core/control.js'
import { type ConnectionOpts, onlyKnown } from '../core/options.js'
import type { PageOpts } from '../core/paginator.js'
import { InvalidArgumentError, UnsupportedError } from '../errors.js'
import type { LogEntry } from '../template/logs.js'
import { checkedIsolation, type Isolation } from './isolation.js'
import { newNetwork, type SandboxNetworkOpts } from './network.js'

/** What is kept: files, memory and processes; or files alone. */
export type SnapshotMode = 'full' | 'filesystem'
export type SandboxState = 'running' | 'paused'
export type SandboxListOrder = 'asc' | 'desc'
export type SandboxOnResume = 'restore' | 'reboot'
export type SandboxApiOpts = ConnectionOpts

interface Keeping {
  /** By default 'full'. */
  mode?: SnapshotMode
  /** E2B's old spelling of `mode`: false is 'filesystem'. */
  keepMemory?: boolean
}

export type SandboxOnTimeout =
  'pause' | 'kill' | ({ action: 'pause' } & Keeping) | { action: 'kill' }

export interface SandboxLifecycle {
  /** By default 'kill'. */
  onTimeout?: SandboxOnTimeout
  /** Has any request to its commands, files or ports resume it. It must pause with its memory. */
  autoResume?: boolean
  /** How long it may stay paused before it is deleted. By default for ever. */
  pausedRetentionMs?: number
}

export interface SandboxSize {
  /** By default the server's, 2. */
  cpuCount?: number
  /** By default the server's, 1024. */
  memoryMB?: number
}

/** A `Volume`, or its name. */
type Mountable = string | { name: string }
export type SandboxVolumeMounts = Record<
  string,
  Mountable | { volume: Mountable; readOnly?: boolean }
>

export interface SandboxOpts extends ConnectionOpts, SandboxSize {
  /** By default `base`. A snapshot's id or name starts it from that snapshot. */
  template?: string
  /** Until it is killed or paused: 300,000. `setTimeout` changes that. */
  timeoutMs?: number
  /** Labels that `list` can filter by. */
  metadata?: Record<string, string>
  /** Variables for every command. */
  envs?: Record<string, string>
  /** By default true. False denies all but `network.allowOut`. */
  allowInternetAccess?: boolean
  /** What it may reach, the headers to set on the way, and who may reach its ports. */
  network?: SandboxNetworkOpts
  lifecycle?: SandboxLifecycle
  /** By absolute path. */
  volumeMounts?: SandboxVolumeMounts
  /**
   * 'microvm' gives it a kernel of its own. By default it is a container, unless its template,
   * snapshot, team or server calls for a microVM.
   */
  isolation?: Isolation
  /** Has it keep a list of its commands, cells and egress, for `getTranscript`. */
  transcript?: boolean
  /** While the sandbox runs, a create with the same key returns it. */
  idempotencyKey?: string
  /** Gets the log of a ready-made template's first build, which otherwise goes to `logger` or stderr. */
  onBuildLogs?: (entry: LogEntry) => void
  /** E2B's old spelling of `lifecycle: { onTimeout: 'pause' }`. */
  autoPause?: boolean
  /** Changes nothing: every sandbox needs its token. */
  secure?: boolean
  /** Is refused. */
  mcp?: object
  /** Is refused. */
  iam?: object
}

export interface SandboxConnectOpts extends ConnectionOpts {
  /** It lasts at least this much longer: 300,000. */
  timeoutMs?: number
  /** For a paused sandbox. 'reboot' drops its memory and starts it from its files. */
  onResume?: SandboxOnResume | ({ action?: SandboxOnResume } & SandboxSize)
}

export interface SandboxPauseOpts extends ConnectionOpts, Keeping {
  /** Throws `ServiceBusyError` in place of pausing one that does not answer. */
  strict?: boolean
  /** Waits until its memory is on disk. One that was only frozen gives true. */
  hibernate?: boolean
}

export interface SandboxForkOpts extends ConnectionOpts, Pick<Keeping, 'mode'> {
  /** From 1, the default, to 100. */
  count?: number
  /** How long each copy lasts: 300,000. */
  timeoutMs?: number
}

export interface CreateSnapshotOpts extends ConnectionOpts, Pick<Keeping, 'mode'> {
  /** Can be given in place of the id. A snapshot that has it already is replaced. */
  name?: string
}

export interface SandboxMetricsOpts extends ConnectionOpts {
  start?: Date
  end?: Date
}

export interface SandboxListOpts extends PageOpts {
  /** A sandbox is listed if it matches all that is given. */
  query?: {
    metadata?: Record<string, string>
    state?: SandboxState[]
    startedAfter?: Date
    template?: string
  }
  /** By start. By default the newest is first. */
  order?: SandboxListOrder
}

export interface SnapshotListOpts extends PageOpts {
  sandboxId?: string
  /** Keeps those with this name or id. */
  name?: string
}

/** The server counts in whole seconds. */
export function seconds(ms: number, name: string): number {
  if (Number.isFinite(ms)) return Math.ceil(ms / 1000)
  throw new InvalidArgumentError(`${name} must be a number of milliseconds`)
}

export const lifetime = (timeoutMs?: number) => seconds(timeoutMs ?? 300_000, 'timeoutMs')

export function checkedDate(date: Date | undefined, name: string): Date | undefined {
  if (date == null || Number.isFinite(date.getTime?.())) return date ?? undefined
  throw new InvalidArgumentError(`${name} must be a valid Date`)
}

export function metadataFilter(metadata?: Record<string, string>): string | undefined {
  // Twice here and once more in the URL, as E2B has it.
  const escaped = (text: string) => encodeURIComponent(encodeURIComponent(text))
  const pairs = Object.entries(metadata ?? {}).map((pair) => pair.map(escaped).join('='))
  return pairs.join('&') || undefined
}

/** Undefined leaves it to the server. */
export function keepsMemory({ mode, keepMemory }: Keeping): boolean | undefined {
  if (mode == null) return keepMemory
  if (keepMemory != null)
    throw new InvalidArgumentError('give mode or keepMemory, its old spelling, but not both')
  if (mode === 'full' || mode === 'filesystem') return mode === 'full'
  throw new InvalidArgumentError("mode must be 'full' or 'filesystem'")
}

function lifecycleFields({ lifecycle, autoPause }: SandboxOpts) {
  const given = onlyKnown(
    lifecycle ?? {},
    ['onTimeout', 'autoResume', 'pausedRetentionMs'],
    'lifecycle',
  )
  const { autoResume, pausedRetentionMs } = given
  const onTimeout = given.onTimeout ?? (autoPause ? 'pause' : 'kill')
  const options: { action: string } & Keeping =
    typeof onTimeout === 'string' ? { action: onTimeout } : onTimeout
  const { action } = onlyKnown(options, ['action', 'mode', 'keepMemory'], 'lifecycle.onTimeout')
  const memory = keepsMemory(options)
  if (!(action === 'pause' || (action === 'kill' && memory === undefined))) {
    throw new InvalidArgumentError("onTimeout is 'pause' or 'kill', and only 'pause' takes a mode")
  }
  if (autoResume && (action !== 'pause' || memory === false)) {
    throw new InvalidArgumentError("autoResume needs onTimeout 'pause', with the mode 'full'")
  }
  return {
    autoPause: action === 'pause',
    autoPauseMemory: memory,
    autoResume: autoResume ? { enabled: true } : undefined,
    pausedRetentionSeconds:
      pausedRetentionMs == null ? undefined : seconds(pausedRetentionMs, 'pausedRetentionMs'),
  }
}

function mountFields([path, wanted]: [string, SandboxVolumeMounts[string]]): Wire['VolumeMount'] {
  const where = `the mount at ${path}`
  // `{ name, readOnly }` and a misspelt `readOnly` must not give a mount that can be written to.
  const isPlain =
    typeof wanted === 'object' && Object.getPrototypeOf(wanted ?? {}) === Object.prototype
  const isVolume =
    !isPlain || 'volumeId' in Object(wanted) || Object.keys(wanted ?? {}).join() === 'name'
  const options = (isVolume ? { volume: wanted } : wanted) as {
    volume?: Mountable
    readOnly?: boolean
  }
  const { volume, readOnly } = onlyKnown(options, ['volume', 'readOnly'], where)
  const name = typeof volume === 'string' ? volume : volume?.name
  if (typeof name === 'string') return { name, path, readOnly }
  throw new InvalidArgumentError(`${where} must be a volume, its name, or { volume, readOnly }`)
}

export function newSandbox(templateID: string, opts: SandboxOpts): Wire['NewSandbox'] {
  if (opts.mcp) throw new UnsupportedError('mcp cannot be honoured: Sandlot has no MCP gateway')
  if (opts.iam) {
    throw new UnsupportedError(
      'iam cannot be honoured: Sandlot does not mint workload identity tokens',
    )
  }
  return {
    templateID,
    timeout: lifetime(opts.timeoutMs),
    metadata: opts.metadata,
    envVars: opts.envs,
    allow_internet_access: opts.allowInternetAccess,
    cpuCount: opts.cpuCount,
    memoryMB: opts.memoryMB,
    isolation: checkedIsolation(opts.isolation),
    transcript: opts.transcript,
    network: opts.network && newNetwork(opts.network),
    volumeMounts: opts.volumeMounts && Object.entries(opts.volumeMounts).map(mountFields),
    ...lifecycleFields(opts),
  }
}

export function resumeFields({ timeoutMs, onResume }: SandboxConnectOpts): Wire['Connect'] {
  const options = typeof onResume === 'string' ? { action: onResume } : (onResume ?? {})
  const { action = 'restore', ...size } = onlyKnown(
    options,
    ['action', 'cpuCount', 'memoryMB'],
    'onResume',
  )
  if (action !== 'restore' && action !== 'reboot') {
    throw new InvalidArgumentError("onResume must be 'restore' or 'reboot'")
  }
  return { timeout: lifetime(timeoutMs), memory: action === 'reboot' ? false : undefined, ...size }
}
