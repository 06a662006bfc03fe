/** One operation of the SDK, through all its tries: its key, its deadline and its errors. */
import { randomUUID } from 'node:crypto'
import {
  CommandError,
  type ErrorClass,
  type ErrorDetails,
  FilesystemError,
  InvalidArgumentError,
  NotFoundError,
  SandboxError,
  SandboxUnreachableError,
  SandlotError,
  TimeoutError,
} from '../errors.js'
import { sleep, unlessAborted } from '../net/abort.js'
import { Broken, Refused, Stalled, Unconnected } from '../net/broken.js'
import type { Pace } from '../net/reply.js'
import { originOf, type Route } from '../net/route.js'
import { configure, type ConnectionConfig } from './config.js'
import { type ConnectionOpts, milliseconds, type RequestOpts } from './options.js'

const RETRIES_FOR_A_STRANGER = 2
const LAST_LOOK_MS = 2 // a timer can fire a millisecond early
const SAVING_MS = 900_000

/** A server that has answered before is probably restarting. Another is probably a wrong URL. */
export const answered = new Set<string>()

/** An answer that is worth asking again. `error` is thrown if that does not help. */
export class Busy extends Error {
  constructor(
    readonly error: SandlotError,
    readonly retryAfterMs = 0,
  ) {
    super(error.message)
  }
}

/** The sandbox is being paused or saved. The server holds the next try until that is done. */
export class Interrupted extends Busy {}

/** The team has made too many requests. Nothing of this one was done. */
export class Throttled extends Busy {}

export const isRetryable = (problem: unknown) =>
  problem instanceof Broken || problem instanceof Busy

/** How an operation's refusals are told. */
export interface Telling {
  sandboxId?: string
  /** What "not found" means here. */
  missing?: ErrorClass
  /** Where E2B has one error for most refusals. */
  refusal?: ErrorClass
  /** By code, where this operation has a better one than the usual. */
  hints?: Record<string, string>
}

export class Call implements Pace {
  readonly signal?: AbortSignal
  readonly missing: ErrorClass
  key: string = randomUUID()
  /** Of the latest try. */
  route: Route
  /** In a try whose answer was lost. */
  mayHaveActed = false
  /** In the sandbox, so that silence is no sign of failure. */
  mayBlock = false
  /** To a silent connection, since asking again would repeat the work. */
  holdsOn = false
  /** A paused sandbox that has auto-resume. */
  wakes = true
  timeoutMs: number
  private failures = 0
  private deadline = Infinity
  private slow = false
  private readonly choseTimeout: boolean

  constructor(
    readonly config: ConnectionConfig,
    readonly operation: string,
    { requestTimeoutMs, signal }: RequestOpts = {},
    readonly telling: Telling = {},
  ) {
    this.signal = signal ?? undefined
    this.missing = telling.missing ?? NotFoundError
    this.route = config.routes.api
    this.choseTimeout = requestTimeoutMs != null || config.chose('requestTimeoutMs')
    this.timeoutMs = this.milliseconds(
      requestTimeoutMs ?? config.requestTimeoutMs,
      'requestTimeoutMs',
    )
    this.progress()
  }

  /** For a call that has yet to find its server. */
  static async to(opts: ConnectionOpts, operation: string, telling: Telling = {}): Promise<Call> {
    return new Call(await configure(opts, operation, telling.sandboxId), operation, opts, telling)
  }

  /** What every error of this call says about it. */
  get names(): ErrorDetails {
    return { operation: this.operation, sandboxId: this.telling.sandboxId }
  }

  error<E extends SandlotError>(kind: ErrorClass<E>, message: string, details?: ErrorDetails): E {
    const error = new kind(message, { ...details, ...this.names })
    error.hint = this.telling.hints?.[error.code] ?? error.hint
    return error
  }

  /** For a failure that has no class of its own. */
  failed(message: string, details: ErrorDetails): SandboxError {
    if (this.operation.startsWith('files.')) return this.error(FilesystemError, message, details)
    const isCommand = /^(commands|pty|git)\./.test(this.operation)
    return this.error(isCommand ? CommandError : SandboxError, message, details)
  }

  invalid(message: string, details?: ErrorDetails): InvalidArgumentError {
    return this.error(InvalidArgumentError, message, details)
  }

  /** Runs a check of arguments, and adds this call's names to its error. */
  checking<T>(check: () => T): T {
    try {
      return check()
    } catch (error) {
      throw error instanceof SandlotError ? Object.assign(error, this.names) : error
    }
  }

  /** Waits for what a callback has returned, unless the call is aborted first. */
  awaiting(returned: unknown): Promise<unknown> {
    return unlessAborted(Promise.resolve(returned), this.signal)
  }

  /** For a callback that nobody awaits, whose error would end the program. */
  async notify(name: string, callback: () => unknown): Promise<void> {
    try {
      await callback()
    } catch (error) {
      this.config.logger?.error?.(`${this.operation}: ${name} threw`, error)
    }
  }

  milliseconds(value: number, name: string): number {
    return this.checking(() => milliseconds(value, name))
  }

  private get limit(): number {
    return this.slow && !this.choseTimeout ? SAVING_MS : this.timeoutMs
  }

  /** Starts `requestTimeoutMs` afresh. */
  progress(): void {
    this.deadline = performance.now() + this.limit
  }

  /**
   * The answer waits for a sandbox to be saved or restored, which can take minutes. A silent
   * connection is still replaced, since it may be dead, but that costs no retry.
   */
  expectSilence(): void {
    this.slow = true
    this.progress()
  }

  /** For a stream that has begun, and may now be quiet for ever. */
  noDeadline(): void {
    this.deadline = Infinity
    this.slow = false
  }

  /** For a stream that has delivered something. Its next break gets all the retries. */
  healthy(): void {
    this.failures = 0
    this.noDeadline()
  }

  patience(): number {
    const { retries, stallTimeoutMs } = this.config.retryPolicy
    const left = Math.max(this.deadline - performance.now(), LAST_LOOK_MS)
    return retries && !this.holdsOn ? Math.min(stallTimeoutMs, left) : left
  }

  /** Milliseconds to wait before the next try. Throws the call's error if there is to be none. */
  protected delayAfter(problem: Broken | Busy): number {
    const { retries, backoffMs, maxBackoffMs } = this.config.retryPolicy
    if (problem instanceof Interrupted && !this.slow) {
      this.expectSilence()
      this.wakes &&= !this.mayBlock // input that nothing reads would undo every pause
    } else if (this.deadline === Infinity) {
      this.progress()
    }
    const left = this.deadline - performance.now()
    if (problem instanceof Stalled && left <= LAST_LOOK_MS) {
      throw this.error(TimeoutError, `${this.operation} made no progress for ${this.limit} ms`, {
        hint: 'Pass a larger `requestTimeoutMs`, or 0 for none.',
      })
    }
    const isPatient = problem instanceof Stalled && (this.mayBlock || this.slow)
    // An interruption is no failure, and a quiet command may sit through any number of snapshots.
    if (isPatient || (problem instanceof Interrupted && retries && left > backoffMs)) {
      this.mayHaveActed = true
      return isPatient ? 0 : backoffMs
    }

    const isKnown = answered.has(originOf(this.route)) || this.config.chose('retries')
    // The spread keeps many clients from coming back together.
    const backoff =
      Math.min(backoffMs * 2 ** Math.min(this.failures, 60), maxBackoffMs) *
      (0.75 + Math.random() / 4)
    const delay = Math.max(backoff, problem instanceof Busy ? problem.retryAfterMs : 0)
    const allowed = isKnown ? retries : RETRIES_FOR_A_STRANGER
    // Many callers may be waiting for each turn, so by default only the deadline ends that.
    const counts = this.config.chose('retries') || !(problem instanceof Throttled)
    if ((counts && this.failures >= allowed) || delay >= left || problem instanceof Refused) {
      throw this.final(problem)
    }
    if (counts) this.failures++
    this.mayHaveActed ||= !(problem instanceof Unconnected || problem instanceof Throttled)
    this.config.logger?.warn?.(
      `${this.operation}: ${problem.message}; retry ${this.failures || 1} in ${Math.round(delay)} ms`,
    )
    return delay
  }

  /** Waits until the next try is due. Throws if there is to be none. */
  async recover(problem: unknown): Promise<void> {
    if (!isRetryable(problem)) throw problem
    await sleep(this.delayAfter(problem), this.signal)
  }

  async retrying<T>(once: () => Promise<T>): Promise<T> {
    for (;;) {
      try {
        return await once()
      } catch (problem) {
        await this.recover(problem)
      }
    }
  }

  final(problem: Broken | Busy): SandlotError {
    if (problem instanceof Busy) return problem.error
    const way = this.route.proxy ? ` through the proxy at ${this.route.proxy.host}` : ''
    return this.error(
      SandboxUnreachableError,
      `cannot reach the server at ${originOf(this.route)}${way}: ${problem.message}`,
      { hint: problem instanceof Refused ? problem.hint : undefined },
    )
  }

  /** For a removal: true if it found something, or if a try whose answer was lost may have. */
  async removed(removal: Promise<unknown>): Promise<boolean> {
    try {
      await removal
      return true
    } catch (error) {
      if (error instanceof this.missing) return this.mayHaveActed
      throw error
    }
  }
}

/** Names the operation in those errors of `work` that arose outside any `Call`. */
export async function during<T>(operation: string, work: () => Promise<T>): Promise<T> {
  try {
    return await work()
  } catch (error) {
    if (error instanceof SandlotError) error.operation ??= operation
    throw error
  }
}

/** False if `lookup` fails with that kind of error. */
export async function isFound(lookup: Promise<unknown>, missing: ErrorClass): Promise<boolean> {
  try {
    await lookup
    return true
  } catch (error) {
    if (error instanceof missing) return false
    throw error
  }
}
