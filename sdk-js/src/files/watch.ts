/** A watch that the agent keeps, so that no event is lost while the connection is broken. */
import { Feed } from '../core/feed.js'
import type { Link } from '../core/link.js'
import { TimeoutError } from '../errors.js'
import { Filesystem } from '../gen/filesystem_pb.js'
import { onAbort, sleep } from '../net/abort.js'
import { eventOf } from './entries.js'
import type { FilesystemEvent, WatchOpts } from './types.js'

const OPERATION = 'files.watchDir'
const LONGEST_POLL_MS = 60_000
const FAREWELL_MS = 5000

export type OnEvent = (event: FilesystemEvent) => unknown

/**
 * A watch that is running. If it was given no callback, iterate over it for its events; leaving the
 * loop stops it, as does `await using`.
 */
export class WatchHandle {
  private readonly stopper = new AbortController()
  private readonly feed = new Feed<FilesystemEvent>()
  private readonly exited: Promise<void>
  private failure?: Error
  private inCallback = false

  /** @internal */
  constructor(
    private readonly link: Link,
    private readonly watcherId: string,
    private readonly onEvent: OnEvent | undefined,
    private readonly opts: WatchOpts & { timeoutMs: number },
  ) {
    this.exited = this.run()
  }

  private async poll(): Promise<FilesystemEvent[]> {
    const call = this.link.call(OPERATION, { signal: this.stopper.signal })
    const waitMs = Math.min(this.link.keepaliveSeconds * 1000, LONGEST_POLL_MS)
    call.timeoutMs += waitMs
    call.progress()
    call.wakes = false // or a watch in the background would undo every pause
    const request = { watcherId: this.watcherId, waitMs }
    const reply = await this.link.unary(call, Filesystem.method.getWatcherEvents, request)
    return reply.events.map(eventOf)
  }

  private async pass(): Promise<never> {
    for (;;) {
      for (const event of await this.poll()) {
        this.stopper.signal.throwIfAborted()
        this.inCallback = Boolean(this.onEvent)
        await (this.onEvent ? this.onEvent(event) : this.feed.push(event))
        this.inCallback = false
      }
    }
  }

  private async run(): Promise<void> {
    const { signal, onExit, timeoutMs } = this.opts
    const own = this.link.call(OPERATION)
    const forget = onAbort(signal, () => this.end(signal?.reason))
    sleep(timeoutMs, this.stopper.signal).then(
      () => this.end(own.error(TimeoutError, `the watch reached its timeout of ${timeoutMs} ms`)),
      () => {},
    )
    await this.pass().catch((error) => {
      if (error !== this) this.failure = error as Error
    })
    forget()
    this.end(this)
    this.inCallback = true
    await own.notify('onExit', () => (this.failure ? onExit?.(this.failure) : onExit?.()))
    const call = this.link.call(OPERATION, { requestTimeoutMs: FAREWELL_MS })
    call.wakes = false
    const { watcherId } = this
    this.link.unary(call, Filesystem.method.removeWatcher, { watcherId }).catch(() => {})
  }

  private end(reason: unknown): void {
    this.stopper.abort(reason)
    this.feed.close()
  }

  /** Ends the watch. It waits for `onExit`, unless a callback is running, which may be the caller. */
  async stop(): Promise<void> {
    this.end(this)
    if (!this.inCallback) await this.exited
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<FilesystemEvent, void, undefined> {
    if (this.onEvent)
      throw this.link.call(OPERATION).invalid("this watch's events go to its callback")
    try {
      yield* this.feed
    } finally {
      this.end(this)
      await this.exited
    }
    if (this.failure) throw this.failure
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop()
  }
}
