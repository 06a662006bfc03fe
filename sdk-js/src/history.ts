/** Sandboxes that have ended. */
import { Call, type Telling } from './core/call.js'
import { Bound } from './core/config.js'
import { dateOf } from './core/connection.js'
import { control, type Wire } from './core/control.js'
import { type ConnectionOpts, onlyKnown } from './core/options.js'
import { type PageOpts, Paginator } from './core/paginator.js'
import { InvalidArgumentError, SandboxNotFoundError } from './errors.js'
import { checkedDate, metadataFilter } from './sandbox/options.js'

const HINTS = {
  sandbox_not_found: 'It may not have ended. `sandlot history` shows those that have.',
}

/** A sandbox counts if it matches all that is given. */
export interface HistoryQuery {
  metadata?: Record<string, string>
  template?: string
  endedAfter?: Date
  endedBefore?: Date
}

export interface HistoryListOpts extends PageOpts {
  query?: HistoryQuery
}

export interface HistoryTotalsOpts extends ConnectionOpts {
  /** A key of the metadata. Without it, all are added up in one. */
  by?: string
  query?: HistoryQuery
}

interface Spending {
  /** Without pauses. */
  runMs: number
  cpuMs: number
  /** With the files that the kernel had cached. In a total, the highest of any one. */
  peakMemoryBytes: number
}

export interface EndedSandbox extends Spending {
  sandboxId: string
  templateId: string
  /** The template's name. */
  name: string
  buildId: string
  cpuCount: number
  memoryMB: number
  metadata: Record<string, string>
  startedAt: Date
  endedAt: Date
  endKind: 'killed' | 'timeout' | 'expired' | 'died' | 'lost'
  endReason: string
  hasTranscript: boolean
}

export interface HistoryTotal extends Spending {
  /** Of the key of the metadata. Undefined for the sandboxes that lack it. */
  value?: string
  sandboxes: number
}

function spendingOf(wire: Wire['Total' | 'EndedSandbox']): Spending {
  return {
    runMs: Math.round(wire.runSeconds * 1000),
    cpuMs: Math.round(wire.cpuSeconds * 1000),
    peakMemoryBytes: wire.peakMemoryBytes,
  }
}

function endedOf(wire: Wire['EndedSandbox']): EndedSandbox {
  const { cpuCount, memoryMB, metadata, endKind, endReason, hasTranscript } = wire
  return {
    sandboxId: wire.sandboxID,
    templateId: wire.templateID,
    name: wire.alias,
    buildId: wire.buildID,
    startedAt: dateOf(wire.startedAt),
    endedAt: dateOf(wire.endedAt),
    ...{ cpuCount, memoryMB, metadata, endKind, endReason, hasTranscript },
    ...spendingOf(wire),
  }
}

/** The server takes an empty filter for none, and would answer with everything. */
function checkedName(call: Call, value: string | undefined, name: string): string | undefined {
  if (value == null || (typeof value === 'string' && value)) return value ?? undefined
  throw call.invalid(`${name} must be a string, and not an empty one`)
}

function filtersOf(call: Call, given?: HistoryQuery) {
  const query = call.checking(() =>
    onlyKnown(given ?? {}, ['metadata', 'template', 'endedAfter', 'endedBefore'], 'query'),
  )
  const labels = query.metadata ?? {}
  // A `Map` has no entries to be seen, and so would match everything.
  if (
    typeof labels !== 'object' ||
    Symbol.iterator in labels ||
    Object.values(labels).some((each) => typeof each !== 'string')
  ) {
    throw call.invalid('metadata must be an object of strings')
  }
  return call.checking(() => ({
    metadata: metadataFilter(query.metadata),
    template: checkedName(call, query.template, 'template'),
    endedAfter: checkedDate(query.endedAfter, 'endedAfter')?.toISOString(),
    endedBefore: checkedDate(query.endedBefore, 'endedBefore')?.toISOString(),
  }))
}

export class HistoryPaginator extends Paginator<EndedSandbox, HistoryListOpts> {
  protected readonly operation = 'History.list'

  protected page(call: Call, opts: HistoryListOpts, paging: object) {
    const query = { ...filtersOf(call, opts.query), ...paging }
    return control(call, 'get', '/sandlot/v1/history', { query }, this.each(endedOf))
  }
}

/** The team's ended sandboxes, for the server's `history_days`. */
export class History extends Bound {
  private static begin(name: string, opts?: ConnectionOpts, telling?: Telling): Promise<Call> {
    return Call.to(this.resolveOpts(opts), `History.${name}`, telling)
  }

  /** Lists them, the last to end first. */
  static list(opts?: HistoryListOpts): HistoryPaginator {
    return new HistoryPaginator(this.resolveOpts(opts))
  }

  /**
   * Its template's build, why it ended, and what it used.
   *
   * @throws SandboxNotFoundError If it has not ended, or ended too long ago.
   */
  static async getInfo(sandboxId: string, opts?: ConnectionOpts): Promise<EndedSandbox> {
    const telling = { sandboxId, missing: SandboxNotFoundError, hints: HINTS }
    const call = await this.begin('getInfo', opts, telling)
    if (sandboxId === 'totals') {
      throw call.error(SandboxNotFoundError, 'sandbox totals is not in the history') // but a route
    }
    const path = { sandbox_id: sandboxId }
    return control(call, 'get', '/sandlot/v1/history/{sandbox_id}', { path }, endedOf)
  }

  /** Adds them up for each value of `by`. Most CPU time comes first, and there are at most 10,000. */
  static async getTotals(opts: HistoryTotalsOpts = {}): Promise<HistoryTotal[]> {
    const call = await this.begin('getTotals', opts)
    const query = { by: checkedName(call, opts.by, 'by'), ...filtersOf(call, opts.query) }
    return control(call, 'get', '/sandlot/v1/history/totals', { query }, (wire) =>
      wire.map((each) => ({
        value: each.value ?? undefined,
        sandboxes: each.sandboxes,
        ...spendingOf(each),
      })),
    )
  }

  /**
   * Erases every team's that ended before then, with their transcripts, and counts them. It needs
   * an administrator's key, and is refused with the option `team`.
   */
  static async prune(endedBefore: Date, opts?: ConnectionOpts): Promise<number> {
    const call = await this.begin('prune', opts)
    if (call.config.team) {
      const message = `a prune erases every team's history, not only that of ${call.config.team}`
      throw call.error(InvalidArgumentError, message, {
        hint: "If that is meant, pass `team: ''`.",
      })
    }
    const time = filtersOf(call, { endedBefore }).endedBefore
    if (!time) throw call.invalid('endedBefore must be a valid Date')
    call.holdsOn = true
    const query = { endedBefore: time }
    return control(call, 'delete', '/sandlot/v1/history', { query }, (wire) => wire.sandboxes)
  }
}
