/** The calls about a sandbox that need only its id. `Sandbox` inherits them as static methods. */
import { Call } from '../core/call.js'
import { Bound } from '../core/config.js'
import { noResult } from '../core/connection.js'
import { control } from '../core/control.js'
import { hasCode } from '../core/failures.js'
import type { ConnectionOpts } from '../core/options.js'
import { NotFoundError, SandboxNotFoundError, ServiceBusyError } from '../errors.js'
import * as info from './info.js'
import { networkUpdate, type SandboxNetworkUpdate } from './network.js'
import { about, SAVING_HINTS } from './opening.js'
import * as options from './options.js'
import { type TranscriptEntry, TranscriptPaginator } from './transcript.js'

const PAUSE_HINTS = {
  unsupported: 'Leave out `hibernate`, and it keeps its memory while the host stays up.',
}

/** A snapshot, its id or its name. */
export type Snapshot = Pick<info.SnapshotInfo, 'snapshotId'> | string

const idOf = (snapshot: Snapshot) =>
  typeof snapshot === 'object' ? snapshot?.snapshotId : snapshot

export class SandboxApi extends Bound {
  private static about(sandboxId: string, name: string, opts?: ConnectionOpts, hints?: object) {
    return about(sandboxId, name, this.resolveOpts(opts), hints)
  }

  /** Lists sandboxes, paused ones too. */
  static list(opts?: options.SandboxListOpts): info.SandboxPaginator {
    return new info.SandboxPaginator(this.resolveOpts(opts))
  }

  /** Ends a sandbox, paused or not, and deletes its data. False if it had already ended. */
  static async kill(sandboxId: string, opts?: ConnectionOpts): Promise<boolean> {
    const { call, path } = await this.about(sandboxId, 'kill', opts)
    return call.removed(control(call, 'delete', '/sandboxes/{sandbox_id}', { path }, noResult))
  }

  /** Has it end that long from now, which may be sooner than it would have. */
  static async setTimeout(
    sandboxId: string,
    timeoutMs: number,
    opts?: ConnectionOpts,
  ): Promise<void> {
    const { call, path } = await this.about(sandboxId, 'setTimeout', opts)
    const body = { timeout: call.checking(() => options.seconds(timeoutMs, 'timeoutMs')) }
    await control(call, 'post', '/sandboxes/{sandbox_id}/timeout', { path, body }, noResult)
  }

  /**
   * Changes its CPUs, its memory or both, for commands that are running too.
   *
   * @throws RateLimitError If the host has no room for it to grow.
   * @throws SandboxError If it is using more memory than that. Nothing is killed.
   */
  static async resize(
    sandboxId: string,
    opts: options.SandboxSize & ConnectionOpts,
  ): Promise<void> {
    const { call, path } = await this.about(sandboxId, 'resize', opts)
    const body = { cpuCount: opts?.cpuCount, memoryMB: opts?.memoryMB }
    await control(
      call,
      'post',
      '/sandlot/v1/sandboxes/{sandbox_id}/resize',
      { path, body },
      noResult,
    )
  }

  /**
   * Replaces its whole egress policy: what is left out is cleared, so `{}` opens it. Connections
   * that the new policy forbids have been cut when this resolves.
   */
  static async updateNetwork(
    sandboxId: string,
    network: SandboxNetworkUpdate,
    opts?: ConnectionOpts,
  ): Promise<void> {
    const { call, path } = await this.about(sandboxId, 'updateNetwork', opts)
    const body = call.checking(() => networkUpdate(network))
    await control(call, 'put', '/sandboxes/{sandbox_id}/network', { path, body }, noResult)
  }

  /** Its last 1,000 tries to reach out, oldest first, since the server last started. */
  static async getEgressLog(
    sandboxId: string,
    opts?: ConnectionOpts,
  ): Promise<info.SandboxEgressEntry[]> {
    const { call, path } = await this.about(sandboxId, 'getEgressLog', opts)
    const route = '/sandlot/v1/sandboxes/{sandbox_id}/egress'
    return control(call, 'get', route, { path }, (wire) => wire.map(info.egressEntryOf))
  }

  /**
   * Its commands, cells and egress, oldest first. They last while it is in the `History`.
   *
   * @throws SandboxError With the code `failed_precondition`, if it keeps no transcript.
   */
  static async getTranscript(sandboxId: string, opts?: ConnectionOpts): Promise<TranscriptEntry[]> {
    const entries = []
    for await (const each of new TranscriptPaginator(sandboxId, this.resolveOpts(opts))) {
      entries.push(each)
    }
    return entries
  }

  /** Its state, template, size, metadata, network, volumes and times. */
  static async getInfo(sandboxId: string, opts?: ConnectionOpts): Promise<info.SandboxInfo> {
    const { call, path } = await this.about(sandboxId, 'getInfo', opts)
    return control(call, 'get', '/sandboxes/{sandbox_id}', { path }, info.detailOf)
  }

  /** E2B's old name for `getInfo`. */
  static async getFullInfo(sandboxId: string, opts?: ConnectionOpts): Promise<info.SandboxInfo> {
    return this.getInfo(sandboxId, opts)
  }

  /** Its use of CPU, memory and disk: a sample every 5 s, by default for the last hour. */
  static async getMetrics(
    sandboxId: string,
    opts?: options.SandboxMetricsOpts,
  ): Promise<info.SandboxMetrics[]> {
    const { call, path } = await this.about(sandboxId, 'getMetrics', opts)
    const [start, end] = (['start', 'end'] as const).map((name) => {
      const date = call.checking(() => options.checkedDate(opts?.[name], name))
      return date && Math.round(date.getTime() / 1000)
    })
    const route = '/sandboxes/{sandbox_id}/metrics'
    return control(call, 'get', route, { path, query: { start, end } }, (wire) =>
      wire.map(info.metricsOf),
    )
  }

  /** Its last 1,000 events, oldest first. They outlast a timeout or a death by an hour. */
  static async getLogs(
    sandboxId: string,
    opts?: ConnectionOpts & { start?: Date },
  ): Promise<info.SandboxLogEntry[]> {
    const { call, path } = await this.about(sandboxId, 'getLogs', opts)
    const query = {
      cursor: call.checking(() => options.checkedDate(opts?.start, 'start'))?.getTime(),
    }
    const route = '/v2/sandboxes/{sandbox_id}/logs'
    return control(call, 'get', route, { path, query }, (wire) => wire.logs.map(info.logEntryOf))
  }

  /**
   * Stops it and its timeout until `connect`. False if it was already paused. It is frozen at once,
   * and the server moves its memory to disk some seconds later.
   *
   * @throws UnsupportedError For `hibernate`, if the server cannot save memory.
   */
  static async pause(sandboxId: string, opts: options.SandboxPauseOpts = {}): Promise<boolean> {
    const { call, path } = await this.about(sandboxId, 'pause', opts, PAUSE_HINTS)
    const memory = call.checking(() => options.keepsMemory(opts))
    const body = { memory, requireHealthyGuest: opts.strict, hibernate: opts.hibernate }
    call.expectSilence()
    try {
      await control(call, 'post', '/sandboxes/{sandbox_id}/pause', { path, body }, noResult)
      return true
    } catch (error) {
      if (hasCode(error, 'already_paused')) return call.mayHaveActed
      if (!hasCode(error, 'guest_unresponsive')) throw error
      const hint = 'It is still running. Without `strict`, it is paused as it is.'
      throw call.error(ServiceBusyError, error.message, { hint })
    }
  }

  /** E2B's old name for `pause`. */
  static async betaPause(sandboxId: string, opts?: options.SandboxPauseOpts): Promise<boolean> {
    return this.pause(sandboxId, opts)
  }

  /** Has it deleted once it has been paused that long, counted from now if it is; with null, never. */
  static async setPausedRetention(
    sandboxId: string,
    retentionMs: number | null,
    opts?: ConnectionOpts,
  ): Promise<void> {
    const { call, path } = await this.about(sandboxId, 'setPausedRetention', opts)
    const pausedRetentionSeconds =
      retentionMs === null ? null : call.checking(() => options.seconds(retentionMs, 'retentionMs'))
    const route = '/sandboxes/{sandbox_id}/paused-retention'
    await control(call, 'put', route, { path, body: { pausedRetentionSeconds } }, noResult)
  }

  /**
   * Saves it as it is now, for `create` or `rollback`. The snapshot outlasts it. It stands still
   * meanwhile, and then its commands, terminals and watches go on.
   *
   * @throws UnsupportedError For the mode 'full', if the server cannot save memory.
   */
  static async createSnapshot(
    sandboxId: string,
    opts: options.CreateSnapshotOpts = {},
  ): Promise<info.SnapshotInfo> {
    const { call, path } = await this.about(sandboxId, 'createSnapshot', opts, SAVING_HINTS)
    const body = { name: opts.name, memory: call.checking(() => options.keepsMemory(opts)) }
    call.expectSilence()
    return control(
      call,
      'post',
      '/sandboxes/{sandbox_id}/snapshots',
      { path, body },
      info.snapshotOf,
    )
  }

  /** Lists the snapshots of one sandbox or of all, newest first. */
  static listSnapshots(opts?: options.SnapshotListOpts): info.SnapshotPaginator {
    return new info.SnapshotPaginator(this.resolveOpts(opts))
  }

  /** False if there was none. */
  static async deleteSnapshot(snapshot: Snapshot, opts?: ConnectionOpts): Promise<boolean> {
    const call = await Call.to(this.resolveOpts(opts), 'Sandbox.deleteSnapshot')
    const path = { reference: idOf(snapshot) }
    return call.removed(control(call, 'delete', '/templates/{reference}', { path }, noResult))
  }

  /**
   * Takes its files and processes back to a snapshot. It keeps its id, size, metadata, network and
   * end, and runs afterwards even if it was paused. Volumes are not taken back. Handles from before
   * are void: use `commands.connect(pid)`.
   *
   * @throws NotFoundError With the code `snapshot_not_found`. Nothing changes.
   */
  static async rollback(
    sandboxId: string,
    snapshot: Snapshot,
    opts?: ConnectionOpts,
  ): Promise<void> {
    const { call, path } = await this.about(sandboxId, 'rollback', opts)
    const body = { snapshotID: idOf(snapshot) }
    call.expectSilence()
    try {
      await control(
        call,
        'post',
        '/sandlot/v1/sandboxes/{sandbox_id}/rollback',
        { path, body },
        noResult,
      )
    } catch (error) {
      if (!(error instanceof SandboxNotFoundError && error.message.startsWith('snapshot ')))
        throw error
      const hint = '`sandlot snapshot list` shows those that exist.'
      throw call.error(NotFoundError, error.message, {
        code: 'snapshot_not_found',
        hint,
        statusCode: 404,
      })
    }
  }
}
