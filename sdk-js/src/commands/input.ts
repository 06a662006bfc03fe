/** Input that is sent as it comes. What piles up during one request goes together in the next. */
import type { Call } from '../core/call.js'
import { asBytes } from '../core/connection.js'
import type { Link } from '../core/link.js'
import type { RequestOpts } from '../core/options.js'
import { feed, INPUT_PIECE, type InputKind } from './processes.js'
import type { CommandStreamInputOpts } from './types.js'

/** Close it, or hold it with `await using`, to learn that all was delivered. */
export class CommandInputHandle {
  private readonly call: Call
  private readonly opts: RequestOpts
  private unsent: Uint8Array[] = []
  private size = 0
  private sender?: Promise<void>
  private failure?: { error: unknown }
  private closed = false

  /** @internal */
  constructor(
    private readonly link: Link,
    private readonly pid: number,
    private readonly kind: InputKind,
    opts?: CommandStreamInputOpts,
  ) {
    this.opts = { requestTimeoutMs: opts?.timeoutMs ?? 60_000, signal: opts?.signal }
    this.call = link.call(`${kind === 'pty' ? 'pty' : 'commands'}.streamInput`, this.opts)
  }

  private async sendAll(): Promise<void> {
    try {
      while (this.unsent.length) {
        const data = Buffer.concat(this.unsent)
        this.unsent = []
        this.size = 0
        await feed(this.link, this.call.operation, this.pid, this.kind, data, this.opts)
      }
    } catch (error) {
      this.failure = { error }
    }
    this.sender = undefined
  }

  private async drain(): Promise<void> {
    await this.sender
    if (this.failure) throw this.failure.error
  }

  /**
   * Queues data, in order. It waits only while more than 4 MiB is queued, and throws if this is
   * closed or earlier data could not be delivered.
   */
  async send(data: string | Uint8Array): Promise<void> {
    if (this.failure) throw this.failure.error
    this.call.signal?.throwIfAborted()
    if (this.closed) {
      const hint = 'Open another with `streamInput`.'
      throw this.call.failed('the input handle is closed', { code: 'closed', hint })
    }
    const copy = Buffer.from(asBytes(this.call, data)) // the caller may reuse its buffer
    this.unsent.push(copy)
    this.size += copy.length
    this.sender ??= this.sendAll()
    if (this.size > 4 * INPUT_PIECE) await this.drain()
  }

  /** Waits until all has been delivered. The command's stdin stays open. */
  async close(): Promise<void> {
    this.closed = true
    await this.drain()
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close()
  }
}
