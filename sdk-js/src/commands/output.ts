/** A command's output, as one unbroken stream over however many connections it takes. */
import type { MessageInitShape } from '@bufbuild/protobuf'
import { type Call, isRetryable } from '../core/call.js'
import { hasCode, PAUSED } from '../core/failures.js'
import type { Link } from '../core/link.js'
import type { Messages } from '../core/messages.js'
import { type SandlotError, TimeoutError } from '../errors.js'
import {
  type ConnectResponseSchema,
  Process,
  type StartRequestSchema,
  type StartResponseSchema,
} from '../gen/process_pb.js'
import { Broken } from '../net/broken.js'
import { byPid } from './processes.js'
import type { OutputChunk } from './types.js'

const FAREWELL_MS = 3000
const UNCONFIRMED = 64 << 10 // the agent keeps a larger tail for a minute, unless it is confirmed
const DEFAULT_TIMEOUT_MS = 60_000

export interface End {
  exitCode: number
  error?: string
}

type Events = Messages<typeof StartResponseSchema> | Messages<typeof ConnectResponseSchema>

export class Output {
  pid = 0
  ended = false
  left = false
  private readonly timeoutMs: number
  /** Of listening, for a command that another started. */
  private deadline = Infinity
  private startedHere = false
  private offset?: number
  private confirmed = 0
  private events?: Events
  private farewell?: Promise<void>

  private constructor(
    readonly link: Link,
    readonly call: Call,
    timeoutMs?: number,
  ) {
    this.timeoutMs = call.milliseconds(timeoutMs ?? DEFAULT_TIMEOUT_MS, 'timeoutMs')
  }

  static async start(
    link: Link,
    call: Call,
    request: MessageInitShape<typeof StartRequestSchema>,
    { user, timeoutMs }: { user?: string; timeoutMs?: number },
  ): Promise<Output> {
    const output = new Output(link, call, timeoutMs)
    const resumable = { ...request, resumable: true }
    output.startedHere = true
    await call.retrying(async () =>
      output.begin(await link.open(call, Process.method.start, resumable, user, output.timeoutMs)),
    )
    return output
  }

  static async connect(link: Link, call: Call, pid: number, timeoutMs?: number): Promise<Output> {
    const output = new Output(link, call, timeoutMs)
    output.pid = pid
    output.deadline = performance.now() + output.timeoutMs
    await call.retrying(() => output.resume())
    return output
  }

  private async resume(): Promise<Events> {
    const left = Math.max(this.deadline - performance.now(), 1)
    const offset = this.offset === undefined ? undefined : BigInt(this.offset)
    const request = { process: byPid(this.pid), resumable: true, offset }
    return this.begin(
      await this.link.open(this.call, Process.method.connect, request, undefined, left),
    )
  }

  private async begin(events: Events): Promise<Events> {
    const first = (await events.receive())?.event?.event
    if (first?.case !== 'start' || this.left) {
      events.close()
      throw new Broken("its stream did not begin with the command's start")
    }
    this.pid = first.value.pid
    this.offset = Number(first.value.offset)
    this.call.noDeadline()
    this.call.wakes = false // or a handle in the background would undo every pause
    return (this.events = events)
  }

  /** Nothing follows an `End`. */
  async next(): Promise<OutputChunk<Uint8Array> | End> {
    for (;;) {
      if (this.left) throw this.disconnected()
      const connected = this.events
      try {
        this.call.signal?.throwIfAborted()
        const event = await this.receive(connected ?? (await this.resume()))
        if (event) return event
      } catch (problem) {
        this.hangUp() // the next call, if there is one, resumes
        if (hasCode(problem, PAUSED)) {
          this.call.healthy() // the pause may outlast any deadline
          if (!connected) throw problem // what an old connection says may no longer be true
        } else if (!this.left) {
          await this.call.recover(problem)
        }
      }
    }
  }

  private async receive(events: Events): Promise<OutputChunk<Uint8Array> | End | undefined> {
    const message = await events.receive()
    if (!message || this.left) throw new Broken('its stream ended before the command did')
    this.call.healthy()
    const event = message.event?.event
    if (event?.case === 'data' && event.value.output.case) {
      const { case: stream, value: data } = event.value.output
      this.offset = (this.offset ?? 0) + data.length
      return { stream, data }
    }
    if (event?.case === 'keepalive' && event.value.confirmWanted) await this.confirm(false)
    if (event?.case !== 'end') return undefined

    this.ended = true
    await events.receive().catch((problem) => {
      if (!isRetryable(problem)) throw problem
    })
    this.hangUp()
    if ((this.offset ?? 0) - this.confirmed > UNCONFIRMED) await this.sayFarewell()
    if (event.value.timedOut && this.startedHere) {
      const message = `the command reached its timeout of ${this.timeoutMs} ms, and was killed`
      throw this.call.error(TimeoutError, message)
    }
    return { exitCode: event.value.exitCode, error: event.value.error }
  }

  private async confirm(leaving: boolean): Promise<void> {
    const opts = leaving ? { requestTimeoutMs: FAREWELL_MS } : { signal: this.call.signal }
    const call = this.link.call(this.call.operation, opts)
    call.key = this.call.key
    call.wakes = false
    this.confirmed = this.offset ?? 0
    const request = { process: byPid(this.pid), offset: BigInt(this.confirmed), leaving }
    await this.link.unary(call, Process.method.confirm, request)
  }

  /** Unless it is told, the agent holds the command's output for a minute, for a resume. */
  private async sayFarewell(): Promise<void> {
    await this.confirm(true).catch(() => {})
  }

  disconnected(): SandlotError {
    return this.call.failed('this handle has been disconnected from its command', {
      code: 'closed',
      hint: `Get another with \`commands.connect(${this.pid})\`.`,
    })
  }

  private hangUp(): void {
    this.events?.close()
    this.events = undefined
  }

  async leave(): Promise<void> {
    this.left = true
    this.hangUp()
    if (!this.ended) await (this.farewell ??= this.sayFarewell())
  }
}
