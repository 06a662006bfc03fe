/** The audit log: what has happened, and what happens next. */
import { Call } from './core/call.js'
import { Bound, type ConnectionConfig } from './core/config.js'
import { dateOf, query, readJson, send } from './core/connection.js'
import { control, type Wire } from './core/control.js'
import type { ConnectionOpts } from './core/options.js'
import { type PageOpts, Paginator } from './core/paginator.js'
import { onAbort, sleep } from './net/abort.js'

const OPERATION = 'Events.stream'
const LONGEST_WAIT_MS = 30_000 // that the server allows
const NAP_MS = 100

/** An entry of the audit log. */
export interface EventInfo {
  /** It grows with each event, and is what `Events.stream` takes as `after`. */
  id: number
  type: string
  timestamp: Date
  team?: string
  /** Of the sandbox, build, key or other thing concerned. */
  subjectId: string
  /** Undefined if the server acted by itself. */
  keyId?: string
  requestId?: string
  /** With the server's names, as a webhook gets it. docs/monitoring.md lists them. */
  data: Record<string, unknown>
}

export interface EventFilter {
  /** Such as `sandbox.ended`, or families such as `sandbox`. By default all. */
  types?: string | string[]
  /** The id of the sandbox, build, key or other thing concerned. */
  subjectId?: string
  /** Needs an administrator's key. */
  allTeams?: boolean
}

export interface EventListOpts extends PageOpts, EventFilter {}

export interface EventStreamOpts extends ConnectionOpts, EventFilter {
  /** Starts after this event's `id` or stream's `cursor`. 0 is the start of the log. */
  after?: number
}

export function eventOf(wire: Wire['Event']): EventInfo {
  return {
    id: wire.id,
    type: wire.type,
    timestamp: dateOf(wire.timestamp),
    team: wire.teamID ?? undefined,
    subjectId: wire.subjectID,
    keyId: wire.keyID ?? undefined,
    requestId: wire.requestID ?? undefined,
    data: wire.data,
  }
}

/** The server takes an empty filter for none, and would answer with everything. */
function filtersOf(call: Call, { types, subjectId, allTeams }: EventFilter) {
  const type = [types ?? []].flat()
  if (!type.every((each) => typeof each === 'string' && /[^,]/.test(each))) {
    throw call.invalid('each type must be a name, such as `sandbox` or `sandbox.ended`')
  }
  if (subjectId != null && !(typeof subjectId === 'string' && subjectId)) {
    throw call.invalid("subjectId must be an id, such as a sandbox's")
  }
  return { type: type.length ? type : undefined, subjectID: subjectId, allTeams }
}

/**
 * Iterate over it with `for await` for each event as it comes, oldest first, until it is closed.
 * It has one reader at a time, and holds no connection between reads. After a loop that was left or
 * that threw, the next goes on where that was.
 */
export class EventStream implements AsyncIterable<EventInfo> {
  readonly #closing = new AbortController()
  readonly #config: ConnectionConfig
  readonly #filters: ReturnType<typeof filtersOf>
  readonly #signal?: AbortSignal
  #held: EventInfo[] = []
  #fetched = 0

  private constructor(call: Call, opts: EventStreamOpts) {
    this.#config = call.config
    this.#filters = filtersOf(call, opts)
    this.#signal = call.signal
  }

  /** @internal */
  static async open(call: Call, opts: EventStreamOpts): Promise<EventStream> {
    const stream = new EventStream(call, opts)
    await stream.fetch(call, opts.after, false)
    return stream
  }

  /** The `after` with which another stream would give what this one has not yet. */
  get cursor(): number {
    return this.#held[0] ? this.#held[0].id - 1 : this.#fetched
  }

  /** Ends the loop over it, at once if that is waiting. */
  close(): void {
    this.#closing.abort()
  }

  [Symbol.dispose](): void {
    this.close()
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<EventInfo, void, undefined> {
    while (!this.#closing.signal.aborted) {
      this.#signal?.throwIfAborted()
      const event = this.#held.shift()
      if (event) yield event
      else await this.wait()
    }
  }

  private async wait(): Promise<void> {
    const stopping = new AbortController()
    const { signal } = stopping
    const ends = [this.#signal, this.#closing.signal]
    const forget = ends.map((each) => onAbort(each, () => stopping.abort()))
    try {
      await this.fetch(new Call(this.#config, OPERATION, { signal }), this.#fetched, true)
      // A server that is stopping answers without waiting.
      if (!this.#held.length) await sleep(NAP_MS, signal)
    } catch (error) {
      if (!signal.aborted) throw error
    } finally {
      forget.forEach((each) => each())
    }
  }

  private async fetch(call: Call, after: number | undefined, waits: boolean): Promise<void> {
    const { routes, headers, apiKey } = this.#config
    const { events, cursor } = await call.retrying(async () => {
      // Well within the silence at which the connection would be given up.
      const wait = waits ? Math.round(Math.min(call.patience() / 2, LONGEST_WAIT_MS)) / 1000 : 0
      waits = false // for a retry, whose quick answer gives the next break all its retries
      const target = `/sandlot/v1/events/next${query(call, { after, wait, ...this.#filters })}`
      const reply = await send(call, routes.api, 'GET', target, { ...headers, 'x-api-key': apiKey })
      return readJson(call, reply, (wire: Wire['NextEvents']) => ({
        events: wire.events.map(eventOf),
        cursor: wire.cursor,
      }))
    })
    this.#held = events
    this.#fetched = cursor
  }
}

export class EventPaginator extends Paginator<EventInfo, EventListOpts> {
  protected readonly operation = 'Events.list'

  protected page(call: Call, opts: EventListOpts, paging: object) {
    const query = { ...filtersOf(call, opts), ...paging }
    return control(call, 'get', '/sandlot/v1/events', { query }, this.each(eventOf))
  }
}

/** The team's events. */
export class Events extends Bound {
  /**
   * Gives each event from the moment that this resolves, however late the stream is read. It misses
   * and repeats none across a broken connection or a restart of the server, for which it waits as
   * long as `retries` and `requestTimeoutMs` allow. `signal` has a loop over it throw.
   *
   * @throws InvalidArgumentError For an unknown type, or a cursor beyond the newest event.
   */
  static async stream(opts: EventStreamOpts = {}): Promise<EventStream> {
    return EventStream.open(await Call.to(this.resolveOpts(opts), OPERATION), opts)
  }

  /** Lists the audit log, newest first. */
  static list(opts?: EventListOpts): EventPaginator {
    return new EventPaginator(this.resolveOpts(opts))
  }
}
