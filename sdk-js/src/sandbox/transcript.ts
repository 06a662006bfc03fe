/** What a sandbox was asked to do. */
import type { Call } from '../core/call.js'
import { dateOf, optionalDate } from '../core/connection.js'
import { control, type Wire } from '../core/control.js'
import { type PageOpts, Paginator } from '../core/paginator.js'
import { SandboxNotFoundError } from '../errors.js'
import { egressEntryOf, type SandboxEgressEntry } from './info.js'

const HINTS = {
  sandbox_not_found: 'It may have ended too long ago. `sandlot history` shows those on record.',
}

export interface TranscriptCommand {
  kind: 'command'
  timestamp: Date
  /** A command that was given as a string is the last of a shell's arguments. */
  argv: string[]
  truncated: boolean
  cwd?: string
  user?: string
  terminal: boolean
  pid?: number
  /** Why it could not be started. */
  error?: string
  /** Undefined until it has ended. -1 if a signal ended it. */
  exitCode?: number
  status?: string
  endedAt?: Date
}

export interface TranscriptCell {
  kind: 'cell'
  timestamp: Date
  language: string
  code: string
  truncated: boolean
}

export interface TranscriptEgress extends Omit<SandboxEgressEntry, 'open'> {
  kind: 'egress'
}

export interface TranscriptCut {
  kind: 'cut'
  timestamp: Date
  /** There was no room for more of this kind. */
  of: 'command' | 'cell' | 'egress'
}

export type TranscriptEntry = TranscriptCommand | TranscriptCell | TranscriptEgress | TranscriptCut

function entryOf(wire: Wire[`${'Command' | 'Cell' | 'Connection' | 'Cut'}Entry`]): TranscriptEntry {
  const timestamp = dateOf(wire.timestamp)
  if (wire.kind === 'egress') {
    const { open, ...connection } = egressEntryOf({ ...wire, open: false })
    return { ...connection, kind: wire.kind }
  }
  if (wire.kind !== 'command') return { ...wire, timestamp }
  return {
    ...wire,
    timestamp,
    cwd: wire.cwd ?? undefined,
    user: wire.user ?? undefined,
    pid: wire.pid ?? undefined,
    error: wire.error ?? undefined,
    exitCode: wire.exitCode ?? undefined,
    status: wire.status ?? undefined,
    endedAt: optionalDate(wire.endedAt),
  }
}

export class TranscriptPaginator extends Paginator<TranscriptEntry> {
  protected readonly operation = 'Sandbox.getTranscript'
  protected override readonly telling

  constructor(sandboxId: string, opts: PageOpts) {
    super(opts)
    this.telling = { sandboxId, missing: SandboxNotFoundError, hints: HINTS }
  }

  protected page(call: Call, _: PageOpts, query: object) {
    const request = { path: { sandbox_id: this.telling.sandboxId }, query }
    const route = '/sandlot/v1/sandboxes/{sandbox_id}/transcript'
    return control(call, 'get', route, request, this.each(entryOf))
  }
}
