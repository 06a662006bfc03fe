/** A running command, whose output is received in the background. */
import { hasCode, PAUSED } from '../core/failures.js'
import { Feed } from '../core/feed.js'
import type { Link } from '../core/link.js'
import type { RequestOpts } from '../core/options.js'
import { SandboxNotRunningError } from '../errors.js'
import { unlessAborted } from '../net/abort.js'
import type { Collector, Piece } from './collector.js'
import type { Output as Source } from './output.js'
import { closeStdin, feed, type InputKind, sendSignal } from './processes.js'
import type {
  CommandOutputValue,
  CommandResult,
  CommandSignal,
  OutputChunk,
  OutputHandler,
} from './types.js'

type Handlers<Data> = Partial<Record<OutputChunk['stream'], OutputHandler<Data>>>

/**
 * A command or terminal that was started in the background, or connected to. It keeps Node running
 * until the command ends or `disconnect` is called. With `await using`, the command is killed.
 */
export class CommandHandle<Output extends CommandOutputValue = string, Data = string> {
  /** The command's process id, inside the sandbox. */
  readonly pid: number
  private readonly link: Link
  private readonly feeds = new Set<Feed<Piece>>()
  private listening: Promise<void>
  private stopped = false
  private failure?: { error: unknown }
  /** The listening has stopped for that reason, and can begin again. */
  private paused = false
  private disconnected = false
  /** Ends the wait for a callback that is running. */
  private release?: () => void

  /** @internal */
  constructor(
    private readonly source: Source,
    private readonly collector: Collector,
    private readonly takes: InputKind,
    private readonly handlers: Handlers<Data>,
    private readonly background = true,
  ) {
    this.pid = source.pid
    this.link = source.link
    // The caller gets its handle, and can begin to iterate, before the first piece is passed on.
    this.listening = background
      ? new Promise(setImmediate).then(() => this.listen())
      : this.listen()
  }

  /** What has been received so far. */
  get stdout(): Output {
    return this.collector.kept('stdout') as Output
  }

  /** What has been received so far. */
  get stderr(): Output {
    return this.collector.kept('stderr') as Output
  }

  /** Undefined until the command's end has been received. -1 if a signal ended it. */
  get exitCode(): number | undefined {
    return this.collector.end?.exitCode
  }

  /** Once it has failed: its status, and any limit that it hit. */
  get error(): string | undefined {
    return this.collector.end?.error
  }

  private async next() {
    for (;;) {
      const signs = this.link.signsOfLife
      try {
        return await this.source.next()
      } catch (error) {
        // News of a pause can be overtaken by the answer to the call that resumes it.
        if (hasCode(error, PAUSED) && signs !== this.link.signsOfLife) continue
        this.paused = this.background && hasCode(error, PAUSED)
        throw error
      }
    }
  }

  private async pass(piece: Piece): Promise<void> {
    const room = [...this.feeds].map((each) => each.push(piece))
    if (!this.source.left) await this.handlers[piece.stream]?.(piece.data as Data)
    if (!this.isRetained) await Promise.all(room)
  }

  private async listen(): Promise<void> {
    try {
      while (!this.collector.end) {
        for (const piece of this.collector.take(await this.next())) {
          const released = new Promise<void>((resolve, reject) => {
            this.release = resolve
            this.pass(piece).then(resolve, reject)
          })
          await this.source.call.awaiting(released)
        }
      }
    } catch (error) {
      this.failure = { error }
    }
    this.stopped = true
    this.feeds.forEach((each) => each.close())
    if (this.paused) this.link.onResume.add(this.listenAgain)
    else void this.source.leave()
  }

  private get isRetained(): boolean {
    return this.takes === 'stdin' && this.collector.pieces !== undefined
  }

  private readonly listenAgain = (): void => {
    if (!this.paused || !this.stopped) return
    this.paused = this.stopped = false
    this.failure = undefined
    this.listening = this.listen()
  }

  /**
   * Waits for the command to end. A `signal` ends only this wait.
   *
   * @throws CommandExitError If it ends with a status other than 0.
   * @throws TimeoutError If it, or the listening, reaches its `timeoutMs`.
   * @throws SandboxNotRunningError If the sandbox ends first, or is paused. Once it has been
   *   resumed, the wait can be made again.
   */
  async wait(opts?: { signal?: AbortSignal }): Promise<CommandResult<Output>> {
    this.listenAgain()
    while (!this.stopped) await unlessAborted(this.listening, opts?.signal)
    return this.outcome()
  }

  private outcome(): CommandResult<Output> {
    if (this.failure) throw this.failure.error
    if (!this.collector.end) throw this.source.disconnected()
    return this.collector.result(this.collector.end)
  }

  /**
   * Gives the output, and ends as `wait` does. Retained output is given from its start. Any other
   * is given from now on, and the command is slowed to the loop's pace.
   */
  async *[Symbol.asyncIterator](): AsyncGenerator<OutputChunk<Data>, void, undefined> {
    const pieces = new Feed(this.collector.pieces?.slice())
    this.listenAgain()
    if (this.stopped) pieces.close()
    this.feeds.add(pieces)
    try {
      yield* pieces as AsyncIterable<OutputChunk<Data>>
    } finally {
      this.feeds.delete(pieces)
    }
    if (!this.disconnected) this.outcome()
  }

  /** Stops listening. The command runs on, and `connect` goes on from here. */
  async disconnect(): Promise<void> {
    this.disconnected = true
    this.release?.()
    if (this.paused) this.failure = undefined
    this.paused = false
    this.link.onResume.delete(this.listenAgain)
    this.feeds.forEach((each) => each.close())
    await this.source.leave()
  }

  /** Kills the command and its children. False if it had already ended. */
  async kill(opts?: RequestOpts): Promise<boolean> {
    return sendSignal(this.link, this.link.call('commands.kill', opts), this.pid, 'SIGKILL')
  }

  /** As `commands.sendSignal`. */
  async sendSignal(signal: CommandSignal, opts?: RequestOpts): Promise<boolean> {
    return sendSignal(this.link, this.link.call('commands.sendSignal', opts), this.pid, signal)
  }

  /** As `commands.sendStdin`, or for a terminal, `pty.sendInput`. */
  async sendStdin(data: string | Uint8Array, opts?: RequestOpts): Promise<void> {
    const operation = this.takes === 'pty' ? 'pty.sendInput' : 'commands.sendStdin'
    await feed(this.link, operation, this.pid, this.takes, data, opts)
  }

  /** As `commands.closeStdin`. */
  async closeStdin(opts?: RequestOpts): Promise<void> {
    await closeStdin(this.link, this.link.call('commands.closeStdin', opts), this.pid)
  }

  async [Symbol.asyncDispose](): Promise<void> {
    try {
      if (!this.source.ended) await this.kill()
    } catch (error) {
      if (!(error instanceof SandboxNotRunningError)) throw error
    } finally {
      await this.disconnect()
    }
  }
}
