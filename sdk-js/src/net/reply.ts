/** One request's answer, over either version of HTTP. */
import type { IncomingHttpHeaders } from 'node:http'
import type { Readable } from 'node:stream'
import { LONGEST_TIMER, onAbort } from './abort.js'
import { Broken, Stalled } from './broken.js'

const READ_AHEAD = 1 << 20

export type Headers = Record<string, string>
export type Body = Uint8Array | AsyncIterable<Uint8Array>

/** What limits each wait on the network. */
export interface Pace {
  /** Milliseconds, or Infinity. */
  patience(): number
  signal?: AbortSignal
}

/** Read it to its end, or close it. */
export class Reply {
  status = 0
  headers: IncomingHttpHeaders = {}
  /** While the request waits for the caller's own data, silence is not the server's. */
  private untimed = false
  /** Printing it would show the request's credentials. */
  #source?: Readable
  private queue: Buffer[] = []
  private queued = 0
  private ended = false
  private failure?: { error: unknown }
  private wake?: () => void
  private readonly forget: () => void

  constructor(
    private readonly pace: Pace,
    private readonly destroy: () => void,
  ) {
    this.forget = onAbort(pace.signal, () => this.fail(pace.signal?.reason))
  }

  /** Whether there is no point in sending more of the request. */
  get settled(): boolean {
    return this.status !== 0 || this.failure !== undefined
  }

  header(name: string): string {
    return String(this.headers[name] ?? '')
  }

  /** Starts the wait afresh. */
  setUntimed(untimed: boolean): void {
    this.untimed = untimed
    this.wake?.()
  }

  begin(status: number, headers: IncomingHttpHeaders, source?: Readable): void {
    this.status = status
    this.headers = headers
    this.#source = source
    source?.on('data', (piece: Buffer) => {
      this.queue.push(piece)
      if ((this.queued += piece.length) >= READ_AHEAD) source.pause()
      this.wake?.()
    })
    if (source) source.on('end', () => this.end())
    else this.end()
    this.setUntimed(false)
  }

  private end(): void {
    this.ended = true
    this.forget()
    this.wake?.()
  }

  /** What has arrived can still be read. */
  fail(error: unknown): void {
    if (this.ended || this.failure) return
    this.failure = { error }
    this.forget()
    this.destroy()
    this.wake?.()
  }

  close(): void {
    this.queue = []
    if (!this.ended) this.fail(new Broken('the response was closed'))
  }

  private async change(): Promise<void> {
    if (this.failure) throw this.failure.error
    const limit = this.untimed ? Infinity : this.pace.patience()
    let timer, lastLook
    await new Promise<void>((resolve) => {
      this.wake = resolve
      if (limit === Infinity) return
      // If the program has blocked its loop, the answer may be waiting unread.
      const giveUp = () => this.fail(new Stalled('it stopped answering'))
      timer = setTimeout(() => (lastLook = setImmediate(giveUp)), Math.min(limit, LONGEST_TIMER))
    })
    clearTimeout(timer)
    clearImmediate(lastLook)
  }

  private async until(ready: () => boolean): Promise<void> {
    try {
      while (!ready()) await this.change()
    } catch (error) {
      this.close()
      throw error
    }
  }

  async begun(): Promise<this> {
    await this.until(() => this.status !== 0)
    return this
  }

  /** The next piece of the body; undefined at its end. */
  async read(): Promise<Buffer | undefined> {
    if (!this.queue.length) await this.until(() => this.queue.length > 0 || this.ended)
    this.pace.signal?.throwIfAborted()
    const piece = this.queue.shift()
    if ((this.queued -= piece?.length ?? 0) < READ_AHEAD / 2) this.#source?.resume()
    return piece
  }

  async readAll(limit: number): Promise<Buffer> {
    const pieces = []
    for (let size = 0, piece; (piece = await this.read()); pieces.push(piece)) {
      if ((size += piece.length) > limit) {
        this.close()
        throw new Broken(`its answer is larger than ${limit >> 20} MiB`)
      }
    }
    return Buffer.concat(pieces)
  }
}
