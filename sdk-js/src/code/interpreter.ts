/** Cells, each followed to its end over however many connections it takes, and their contexts. */
import type { OutputHandler } from '../commands/types.js'
import { type Busy, Call } from '../core/call.js'
import { asJson, MAX_REPLY, readJson, requireType, segment, text } from '../core/connection.js'
import type { Link } from '../core/link.js'
import type { RequestOpts } from '../core/options.js'
import { NotFoundError, TimeoutError } from '../errors.js'
import type { components } from '../gen/content.js'
import { Broken } from '../net/broken.js'
import type { Execution, ExecutionError, OutputMessage, Result } from './results.js'
import { Transcript } from './transcript.js'

const TIMER_SLACK_MS = 2
const LAST_CHUNK_MS = 1000
const HEADERS = { 'e2b-sandbox-port': '49999', 'content-type': 'application/json' }
const HINTS = {
  not_found: '`listCodeContexts()` shows the contexts that exist.',
  gone: 'The cell may have run, in whole or in part. Check before running it again.',
}

/** Any other is the language or name of a Jupyter kernel in the template. */
export type RunCodeLanguage = 'python' | 'javascript' | 'typescript' | 'bash' | 'r' | (string & {})

/** An interpreter with variables of its own. */
export interface Context {
  id: string
  language: string
  cwd: string
}

export interface RunCodeOpts extends RequestOpts {
  /** Runs it in that language's default context. By default Python's. */
  language?: RunCodeLanguage
  /** Runs it in this one instead. */
  context?: Context | string
  onStdout?: OutputHandler<OutputMessage>
  onStderr?: OutputHandler<OutputMessage>
  onResult?: OutputHandler<Result>
  onError?: OutputHandler<ExecutionError>
  /** For this cell alone. */
  envs?: Record<string, string>
  /** With any wait for an earlier cell: 60,000, or 0 for no limit. */
  timeoutMs?: number
}

export interface CreateCodeContextOpts extends RequestOpts {
  /** By default /home/user. */
  cwd?: string
  /** By default Python. */
  language?: RunCodeLanguage
  /** By default root, as in the default contexts. */
  user?: string
}

/** A call that also ends at the cell's timeout. Hanging up is what interrupts the cell. */
class CellCall extends Call {
  cellMs = Infinity
  finished = false
  private readonly began = performance.now()

  private left(): number {
    const left = this.began + this.cellMs - performance.now()
    if (left >= TIMER_SLACK_MS) return left
    throw this.error(
      TimeoutError,
      `the cell reached its timeout of ${this.cellMs} ms, and was interrupted`,
    )
  }

  override patience(): number {
    return this.finished ? LAST_CHUNK_MS : Math.min(super.patience(), this.left())
  }

  protected override delayAfter(problem: Broken | Busy): number {
    return Math.min(this.left(), super.delayAfter(problem))
  }
}

const idOf = (context: Context | string) => (typeof context === 'object' ? context?.id : context)

/** The server runs nothing for a second request with the call's key, but replays its stream. */
export async function runCode(link: Link, code: string, opts: RunCodeOpts): Promise<Execution> {
  const telling = { sandboxId: link.sandboxId, hints: HINTS }
  const call = new CellCall(link.config, 'Sandbox.runCode', opts, telling)
  call.cellMs = call.milliseconds(opts.timeoutMs ?? 60_000, 'timeoutMs')
  if (typeof code !== 'string') throw call.invalid(`code must be a string, not ${typeof code}`)
  if (opts.language && opts.context) throw call.invalid('pass a language or a context, not both')
  const body = asJson(call, {
    code,
    language: opts.language || undefined,
    context_id: opts.context && text(call, idOf(opts.context), "a context's id"),
    env_vars: opts.envs,
  } satisfies components['schemas']['Cell'])
  const headers = { ...HEADERS, 'keepalive-ping-interval': String(link.keepaliveSeconds) }
  const transcript = new Transcript(call)

  return call.retrying(async () => {
    transcript.rewind()
    // A sandbox that has been rolled back meanwhile does not know the key.
    const began = transcript.execution.executionCount !== undefined && { 'sandlot-replay': 'true' }
    const reply = await link.send(call, 'POST', '/execute', { ...headers, ...began }, body)
    try {
      requireType(call, reply, 'application/x-ndjson')
      call.noDeadline()
      call.wakes = false // or a long cell would undo every pause
      while (!transcript.complete) {
        call.patience() // which throws at the timeout, even if output is always waiting
        const piece = await reply.read()
        if (!piece) throw new Broken('its stream ended before the cell did')
        for (const [name, value] of transcript.feed(piece))
          await call.awaiting(opts[name]?.(value as never))
      }
      call.finished = true
      await reply.read().catch(() => {}) // which frees the connection for another call
      return transcript.execution
    } finally {
      reply.close()
    }
  })
}

const contextOf = ({ id, language, cwd }: components['schemas']['Context']): Context => ({
  id,
  language,
  cwd,
})

function ask<Wire, T>(
  link: Link,
  call: Call,
  method: string,
  parse: (wire: Wire) => T,
  body?: Buffer,
) {
  return call.retrying(async () =>
    readJson(call, await link.send(call, method, '/contexts', HEADERS, body), parse),
  )
}

export function createContext(link: Link, opts: CreateCodeContextOpts): Promise<Context> {
  const call = link.call('Sandbox.createCodeContext', opts, { hints: HINTS })
  const { cwd, language, user } = opts
  const body = { cwd, language, user } satisfies components['schemas']['NewContext']
  return ask(link, call, 'POST', contextOf, asJson(call, body))
}

export function listContexts(link: Link, opts?: RequestOpts): Promise<Context[]> {
  const call = link.call('Sandbox.listCodeContexts', opts, { hints: HINTS })
  return ask(link, call, 'GET', (wire: Context[]) => wire.map(contextOf))
}

export async function changeContext(
  link: Link,
  change: 'restart' | 'remove',
  context: Context | string,
  opts?: RequestOpts,
): Promise<void> {
  const call = link.call(`Sandbox.${change}CodeContext`, opts, { hints: HINTS })
  const path = `/contexts/${segment(call, idOf(context), "a context's id")}`
  const [method, target] = change === 'restart' ? ['POST', `${path}/restart`] : ['DELETE', path]
  try {
    await call.retrying(async () =>
      (await link.send(call, method, target, HEADERS)).readAll(MAX_REPLY),
    )
  } catch (error) {
    if (!(change === 'remove' && error instanceof NotFoundError && call.mayHaveActed)) throw error
  }
}
