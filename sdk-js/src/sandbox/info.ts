/** What the SDK returns about sandboxes and snapshots. */
import type { Call } from '../core/call.js'
import { dateOf } from '../core/connection.js'
import { control, type Wire } from '../core/control.js'
import { Paginator } from '../core/paginator.js'
import { type Isolation, isolationIn } from './isolation.js'
import { networkOf, type SandboxNetworkInfo } from './network.js'
import {
  checkedDate,
  metadataFilter,
  type SandboxListOpts,
  type SandboxState,
  type SnapshotListOpts,
  type SnapshotMode,
} from './options.js'

export interface SandboxInfoLifecycle {
  onTimeout: 'pause' | 'kill'
  autoResume: boolean
  pausedRetentionMs?: number
}

export interface SandboxInfo {
  sandboxId: string
  templateId: string
  /** The template's name. */
  name?: string
  metadata: Record<string, string>
  startedAt: Date
  endAt: Date
  state: SandboxState
  cpuCount: number
  memoryMB: number
  envdVersion: string
  /** The build of the template that it runs. */
  buildId?: string
  hasTranscript?: boolean
  isolation?: Isolation
  volumeMounts?: { name: string; path: string; readOnly?: boolean }[]
  /** While it is paused: whether its memory was kept. */
  pauseMode?: SnapshotMode
  /** Where a paused sandbox's memory is: still in the host's, on disk, or gone. */
  pauseState?: 'frozen' | 'hibernated' | 'stopped'
  /** When it is to be deleted, if it is paused and has a retention. */
  pausedExpiresAt?: Date
  /** This and the rest come from `getInfo`, not from `list`. */
  sandboxDomain?: string
  allowInternetAccess?: boolean
  network?: SandboxNetworkInfo
  lifecycle?: SandboxInfoLifecycle
  /** Why it stays frozen, or lost its memory. */
  pauseNote?: string
}

function listedOf(wire: Wire['Listed']): SandboxInfo {
  const { metadata, state, cpuCount, memoryMB, envdVersion } = wire
  return {
    sandboxId: wire.sandboxID,
    templateId: wire.templateID,
    name: wire.alias,
    buildId: wire.buildID,
    hasTranscript: wire.hasTranscript,
    isolation: isolationIn(wire),
    startedAt: dateOf(wire.startedAt),
    endAt: dateOf(wire.endAt),
    ...{ metadata, state, cpuCount, memoryMB, envdVersion },
    volumeMounts: wire.volumeMounts.map(({ name, path, readOnly }) =>
      readOnly ? { name, path, readOnly } : { name, path },
    ),
    ...(wire.pauseMode && { pauseMode: wire.pauseMode }),
    ...(wire.pauseState && { pauseState: wire.pauseState }),
    ...(wire.expiresAt && { pausedExpiresAt: dateOf(wire.expiresAt) }),
  }
}

export function detailOf(wire: Wire['Detail']): SandboxInfo {
  const retention = wire.pausedRetentionSeconds
  return {
    ...listedOf(wire),
    sandboxDomain: wire.domain,
    allowInternetAccess: wire.allowInternetAccess,
    network: networkOf(wire.network),
    lifecycle: { ...wire.lifecycle, ...(retention && { pausedRetentionMs: retention * 1000 }) },
    ...(wire.pauseNote && { pauseNote: wire.pauseNote }),
  }
}

/** One sample. Memory and disk are in bytes. */
export interface SandboxMetrics {
  timestamp: Date
  cpuCount: number
  cpuUsedPct: number
  memUsed: number
  memTotal: number
  memCache: number
  diskUsed: number
  diskTotal: number
}

export function metricsOf({ timestamp, timestampUnix, ...rest }: Wire['Metric']): SandboxMetrics {
  return { timestamp: dateOf(timestamp), ...rest }
}

/** Something that happened to a sandbox. Commands' output is not logged. */
export interface SandboxLogEntry {
  timestamp: Date
  level: string
  message: string
}

export function logEntryOf({ timestamp, level, message }: Wire['LogEntry']): SandboxLogEntry {
  return { timestamp: dateOf(timestamp), level, message }
}

/** A connection, a refused datagram, or a lookup that gave no answer. */
export interface SandboxEgressEntry {
  /** When it began. */
  timestamp: Date
  protocol: 'tcp' | 'udp' | 'dns'
  /** The guest chose this text. */
  name?: string
  address?: string
  port?: number
  verdict: 'allowed' | 'denied' | 'failed'
  reason?: string
  bytesSent: number
  bytesReceived: number
  /** While it is, its verdict and counts can still change. */
  open: boolean
}

export function egressEntryOf(wire: Wire['EgressEntry']): SandboxEgressEntry {
  return {
    ...wire,
    timestamp: dateOf(wire.timestamp),
    protocol: wire.protocol as SandboxEgressEntry['protocol'],
    name: wire.name ?? undefined,
    address: wire.address ?? undefined,
    port: wire.port ?? undefined,
    reason: wire.reason ?? undefined,
  }
}

export interface SnapshotInfo {
  /** What `Sandbox.create`, `rollback` and `deleteSnapshot` take. */
  snapshotId: string
  names: string[]
  /** The sandbox that it was taken of, which may have ended since. */
  sandboxId: string
  createdAt: Date
  mode: SnapshotMode
  cpuCount: number
  memoryMB: number
  /** What it takes of the server's disk. */
  sizeBytes: number
  /** What its sandboxes have. */
  isolation: Isolation
}

export function snapshotOf(wire: Wire['SnapshotInfo']): SnapshotInfo {
  const { snapshotID: snapshotId, sandboxID: sandboxId, createdAt, memory, ...rest } = wire
  const mode = memory ? 'full' : 'filesystem'
  return {
    snapshotId,
    sandboxId,
    createdAt: dateOf(createdAt),
    mode,
    ...rest,
    isolation: isolationIn(wire),
  }
}

export class SandboxPaginator extends Paginator<SandboxInfo, SandboxListOpts> {
  protected readonly operation = 'Sandbox.list'

  protected page(call: Call, { query: wanted = {}, order }: SandboxListOpts, paging: object) {
    const query = {
      metadata: metadataFilter(wanted.metadata),
      state: wanted.state?.length ? wanted.state : undefined,
      startedAfter: call
        .checking(() => checkedDate(wanted.startedAfter, 'startedAfter'))
        ?.toISOString(),
      template: wanted.template,
      order,
      ...paging,
    }
    return control(call, 'get', '/v2/sandboxes', { query }, this.each(listedOf))
  }
}

export class SnapshotPaginator extends Paginator<SnapshotInfo, SnapshotListOpts> {
  protected readonly operation = 'Sandbox.listSnapshots'

  protected page(call: Call, { sandboxId, name }: SnapshotListOpts, paging: object) {
    const query = { sandboxID: sandboxId || undefined, name: name || undefined, ...paging }
    return control(call, 'get', '/snapshots', { query }, this.each(snapshotOf))
  }
}
