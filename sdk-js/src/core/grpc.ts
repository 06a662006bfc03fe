/** A server's gRPC listener, which is used for as long as it is seen to work. */
import { unlessAborted } from '../net/abort.js'
import { Broken, Stalled } from '../net/broken.js'
import * as http2 from '../net/http2.js'
import type { Headers, Reply } from '../net/reply.js'
import { originOf, type Route } from '../net/route.js'
import type { Call } from './call.js'
import { log } from './connection.js'

const PROBE_MS = 1500
const BLOCKED_MS = 300_000
const HEADERS = { 'content-type': 'application/grpc', te: 'trailers' }

/** For each listener that has been tried: whether it works, and until when that is believed. */
const verdicts = new Map<string, { works: Promise<boolean>; until: number }>()

export class Grpc {
  private readonly route: Route
  private readonly name: string

  /** The scheme is kept, so that a token meant for TLS is never sent in the clear. */
  constructor(
    beside: Route,
    port: number,
    private readonly mark: string,
  ) {
    this.route = { ...beside, port, authority: `${beside.authority.replace(/:\d+$/, '')}:${port}` }
    this.name = `${originOf(this.route)} ${mark}`
  }

  /** The next call probes it again. */
  doubt(): void {
    verdicts.delete(this.name)
    http2.retire(this.route)
  }

  private block(): false {
    verdicts.set(this.name, {
      works: Promise.resolve(false),
      until: performance.now() + BLOCKED_MS,
    })
    http2.retire(this.route)
    return false
  }

  /** It carries no token. Behind a tunnel, the port may be some other server's. */
  private async probe(call: Call): Promise<boolean> {
    const pace = { patience: () => Math.min(PROBE_MS, call.timeoutMs / 4) }
    try {
      const reply = await http2.post(
        this.route,
        '/process.Process/List',
        HEADERS,
        Buffer.alloc(5),
        pace,
      )
      await reply.readAll(1 << 20)
      if (reply.header('sandlot-mark') === this.mark && reply.header('grpc-status')) return true
    } catch (error) {
      if (!(error instanceof Broken)) throw error
    }
    call.config.logger?.info?.(
      `gRPC does not get through to ${this.route.authority}; using Connect`,
    )
    return this.block()
  }

  private getsThrough(call: Call): Promise<boolean> {
    let verdict = verdicts.get(this.name)
    if (!verdict || verdict.until < performance.now()) {
      verdicts.set(this.name, (verdict = { works: this.probe(call), until: Infinity }))
    }
    return unlessAborted(verdict.works, call.signal)
  }

  /** One try. Undefined if Connect is to be used. The call's key makes it safe to send both. */
  async post(call: Call, path: string, headers: Headers, frame: Buffer, timeoutMs: number) {
    if (!(await this.getsThrough(call))) return undefined
    const fields: Headers = { ...headers, ...HEADERS }
    if (timeoutMs !== Infinity) {
      const fits = timeoutMs < 1e8 - 1 // in 8 digits
      fields['grpc-timeout'] = fits ? `${Math.ceil(timeoutMs)}m` : `${Math.ceil(timeoutMs / 1000)}S`
    }
    try {
      const began = performance.now()
      const reply: Reply = await http2.post(this.route, path, fields, frame, call)
      log(call, 'gRPC', path, reply, began)
      // The server itself never refuses by a status.
      if (reply.status === 200 && reply.header('content-type').startsWith('application/grpc')) {
        return reply
      }
      reply.close()
    } catch (error) {
      if (error instanceof Stalled) this.doubt() // which may be the sandbox's doing
      if (error instanceof Stalled || !(error instanceof Broken)) throw error
    }
    this.block()
    return undefined
  }
}
