/** The options that say which server to use, and how to talk to it. */
import { InvalidArgumentError } from '../errors.js'
import type { Headers } from '../net/reply.js'

export type HttpVersion = '1.1' | '2'
export type Username = string

/** `console` is one. It gets each request at `debug` and each retry at `warn`, without content. */
export interface Logger {
  debug?(...args: unknown[]): void
  info?(...args: unknown[]): void
  warn?(...args: unknown[]): void
  error?(...args: unknown[]): void
}

/**
 * How a call is retried after a broken or silent connection, or a 429, 502, 503 or 504. A retry
 * never creates or runs anything twice.
 */
export interface RetryPolicy {
  /** How many, in a row: 10. */
  retries?: number
  /** The wait before the first: 100. It doubles each time, unless `Retry-After` is longer. */
  backoffMs?: number
  /** By default 5000. */
  maxBackoffMs?: number
  /** The silence after which another connection is tried: 30,000, and at least 1500. */
  stallTimeoutMs?: number
}

export interface RequestOpts {
  /**
   * How long a call, with its retries, may go without progress: 60,000, or 0 for no limit. For a
   * call that saves or restores a sandbox, by default 900,000.
   */
  requestTimeoutMs?: number
  /** Ends the call, which rejects with the signal's reason. */
  signal?: AbortSignal
}

export interface ConnectionOpts extends RequestOpts {
  /** The server. By default `SANDLOT_URL`, else the saved login, else the local server. */
  apiUrl?: string
  /** By default `SANDLOT_API_KEY`, else the saved or local key of that server. */
  apiKey?: string
  /** The team that an administrator's key acts for. By default `SANDLOT_TEAM`; '' is its own. */
  team?: string
  /** Where commands and files go, if not to `apiUrl`. */
  sandboxUrl?: string
  /** The suffix for `getHost`, if the server gives none. It is never dialled. */
  domain?: string
  /** A count, or a whole policy. By default 10, or 2 until the server has first answered. */
  retries?: number | RetryPolicy
  /** Sent with every request. */
  headers?: Record<string, string>
  /** Sent to the control plane only. */
  apiHeaders?: Record<string, string>
  /** An http, https, socks5 or socks5h URL. By default the proxy variables, except on loopback. */
  proxy?: string
  /** '1.1' keeps to Connect over HTTP/1.1 even where the server offers gRPC. */
  httpVersion?: HttpVersion
  logger?: Logger
  /** For programs written for E2B. Only the server judges a key. */
  validateApiKey?: boolean
  /** E2B's pretend sandboxes. True is refused. */
  debug?: boolean
}

const KEPT = [
  ...(['apiUrl', 'apiKey', 'sandboxUrl', 'domain', 'requestTimeoutMs', 'retries'] as const),
  ...(['headers', 'apiHeaders', 'proxy', 'httpVersion', 'logger', 'debug', 'team'] as const),
]
const MAX_MS = 100 * 24 * 3600_000 // fits in Connect's ten digits
const FRAMING = ['host', 'content-length', 'transfer-encoding', 'connection', 'upgrade']

/** Those that later calls inherit, which a signal is not. */
export function lasting(opts: ConnectionOpts = {}): ConnectionOpts {
  return Object.fromEntries(KEPT.flatMap((key) => (opts[key] == null ? [] : [[key, opts[key]]])))
}

export function merged<T extends ConnectionOpts>(base: ConnectionOpts, opts?: T): T {
  const result: ConnectionOpts = { ...opts, ...base, ...lasting(opts) }
  for (const key of ['headers', 'apiHeaders'] as const) {
    if (base[key]) result[key] = { ...base[key], ...opts?.[key] }
  }
  const elsewhere =
    base.apiUrl && result.apiUrl?.replace(/\/+$/, '') !== base.apiUrl.replace(/\/+$/, '')
  if (elsewhere && !opts?.apiKey) delete result.apiKey // it is the first server's
  return result as T
}

/** A timeout, with Infinity for no limit. */
export function milliseconds(value: number, name: string): number {
  if (value === 0 || value === Infinity) return Infinity
  if (typeof value === 'number' && value > 0 && value <= MAX_MS) return value
  throw new InvalidArgumentError(`${name} must be milliseconds, up to 100 days, or 0 for no limit`)
}

export function checkedHeaders(headers: Record<string, string> = {}): Headers {
  const entries = Object.entries(headers).map(([name, value]) => {
    if (!/^[\w!#$%&'*+.^`|~-]+$/.test(name) || FRAMING.includes(name.toLowerCase())) {
      throw new InvalidArgumentError(`${JSON.stringify(name)} cannot be used as a header's name`)
    }
    if (typeof value !== 'string' || !/^[ -~]*$/.test(value)) {
      throw new InvalidArgumentError(`the value of ${name} must be printable ASCII`)
    }
    return [name.toLowerCase(), value.trim()] as const
  })
  return Object.fromEntries(entries)
}

export function retryPolicy(given: number | RetryPolicy = {}): Required<RetryPolicy> {
  const chosen: RetryPolicy = typeof given === 'object' ? given : { retries: given }
  const { retries = 10, backoffMs = 100, maxBackoffMs = 5000, stallTimeoutMs = 30_000 } = chosen
  if (!Number.isInteger(retries) || retries < 0) {
    throw new InvalidArgumentError('retries must be a whole number, 0 or more')
  }
  if (!(
    backoffMs >= 0 &&
    backoffMs <= maxBackoffMs &&
    stallTimeoutMs >= 1500 &&
    stallTimeoutMs <= MAX_MS
  )) {
    throw new InvalidArgumentError(
      'a retry policy needs 0 <= backoffMs <= maxBackoffMs, and stallTimeoutMs >= 1500',
    )
  }
  return { retries, backoffMs, maxBackoffMs, stallTimeoutMs }
}

/** For options in which a misspelling would leave a sandbox more open than was meant. */
export function onlyKnown<T extends object>(value: T, known: (keyof T)[], where: string): T {
  if (typeof value !== 'object' || value === null || Array.isArray(value) || 'then' in value) {
    throw new InvalidArgumentError(`${where} must be an object with ${known.join(', ')}`)
  }
  const unknown = Object.keys(value).find((key) => !known.includes(key as keyof T))
  if (unknown === undefined) return value
  throw new InvalidArgumentError(`${where} has no option ${unknown}: it takes ${known.join(', ')}`)
}
