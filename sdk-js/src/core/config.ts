/** Connection options, checked and with the defaults filled in. */
import { InvalidArgumentError, SandlotError, UnsupportedError } from '../errors.js'
import { VERSION } from '../gen/version.js'
import { unlessAborted } from '../net/abort.js'
import type { Headers } from '../net/reply.js'
import { type Route, routeTo } from '../net/route.js'
import { checkedUrl, locate } from './discovery.js'
import { NotRunning, start } from './local.js'
import {
  checkedHeaders,
  type ConnectionOpts,
  type HttpVersion,
  lasting,
  type Logger,
  merged,
  milliseconds,
  retryPolicy,
  type RetryPolicy,
} from './options.js'

let integration = ''

/** Printing one shows no key or header. */
export class ConnectionConfig {
  static readonly envdPort = 49983
  readonly apiUrl: string
  /** Empty for the key's own. */
  readonly team: string
  readonly sandboxUrl: string
  readonly domain: string
  readonly httpVersion: HttpVersion
  /** Infinity for no limit. */
  readonly requestTimeoutMs: number
  readonly retryPolicy: Required<RetryPolicy>
  readonly logger?: Logger
  readonly debug = false
  readonly #given: ConnectionOpts & { apiKey: string }
  readonly #routes: { api: Route; sandbox: Route }
  readonly #headers: { api: Headers; sandbox: Headers }

  /** @throws ConfigurationError If no usable server is configured. */
  constructor(opts?: ConnectionOpts) {
    const given = lasting(opts)
    if (given.debug)
      throw new UnsupportedError("debug is not supported: Sandlot's sandboxes are real")
    this.httpVersion = given.httpVersion ?? '2'
    if (!['1.1', '2'].includes(this.httpVersion)) {
      throw new InvalidArgumentError("httpVersion must be '1.1' or '2'")
    }
    const { url, apiKey } = locate(given.apiUrl, given.apiKey)
    const team = (this.team = given.team ?? process.env.SANDLOT_TEAM ?? '')
    if (typeof team !== 'string' || !/^[a-z0-9_-]{0,63}$/.test(team)) {
      throw new InvalidArgumentError(
        "team and SANDLOT_TEAM take a team's name: lower-case letters, digits, _ and -",
      )
    }
    this.#given = { ...given, apiUrl: url, apiKey, team }
    this.apiUrl = url
    this.sandboxUrl = given.sandboxUrl ? checkedUrl(given.sandboxUrl) : url
    const api = routeTo(url, given.proxy)
    this.#routes = { api, sandbox: given.sandboxUrl ? routeTo(this.sandboxUrl, given.proxy) : api }
    this.domain = given.domain || api.authority
    this.requestTimeoutMs = milliseconds(given.requestTimeoutMs ?? 60_000, 'requestTimeoutMs')
    this.retryPolicy = retryPolicy(given.retries)
    this.logger = given.logger
    const agent = `sandlot-js/${VERSION} ${integration}`
    const sandbox = checkedHeaders({ 'user-agent': agent, ...given.headers })
    const own = { ...checkedHeaders(given.apiHeaders), ...(team && { 'sandlot-team': team }) }
    this.#headers = { sandbox, api: { ...sandbox, ...own } }
  }

  /** Names a library that is built on the SDK, in the User-Agent of later connections. */
  static setIntegration(name: string | undefined): void {
    integration = name ?? ''
  }

  get apiKey(): string {
    return this.#given.apiKey
  }

  get proxy(): string | undefined {
    return this.#given.proxy
  }

  get retries(): number {
    return this.retryPolicy.retries
  }

  /** For the control plane. */
  get headers(): Headers {
    return this.#headers.api
  }

  /** @internal */
  get sandboxHeaders(): Headers {
    return this.#headers.sandbox
  }

  /** @internal */
  get routes(): { api: Route; sandbox: Route } {
    return this.#routes
  }

  /** @internal Whether the caller set this, so that no other default may take its place. */
  chose(option: 'retries' | 'requestTimeoutMs'): boolean {
    return option in this.#given
  }

  /** The options that lead another call to the same server, with `opts` on top. */
  getApiParams<T extends ConnectionOpts>(opts?: T): T {
    return merged(this.#given, opts)
  }

  getHost(sandboxId: string, port: number, sandboxDomain = this.domain): string {
    return `${port}-${sandboxId}.${sandboxDomain}`
  }
}

/** Starts the local server if that is the one to use, it is not running, and this is root. */
export async function configure(opts: ConnectionOpts, operation: string, sandboxId?: string) {
  try {
    try {
      return new ConnectionConfig(opts)
    } catch (error) {
      if (!(error instanceof NotRunning) || process.geteuid?.() !== 0) throw error
      await unlessAborted(start(error), opts.signal)
      return new ConnectionConfig(opts)
    }
  } catch (error) {
    throw error instanceof SandlotError ? Object.assign(error, { operation, sandboxId }) : error
  }
}

/** A class whose static calls take connection options. `Sandlot` binds a subclass to its own. */
export class Bound {
  protected static readonly boundOpts: ConnectionOpts = {}

  protected static resolveOpts<T extends ConnectionOpts>(opts?: T): T {
    return merged(this.boundOpts, opts)
  }
}
