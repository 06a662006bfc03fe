/** Runs git for one call of `sandbox.git`, with no shell and no prompt. */
import { Collector } from '../commands/collector.js'
import { CommandHandle } from '../commands/handle.js'
import { Output } from '../commands/output.js'
import { describe } from '../commands/processes.js'
import type { CommandResult } from '../commands/types.js'
import type { Call } from '../core/call.js'
import type { Link } from '../core/link.js'
import { CommandExitError, GitAuthError, GitUpstreamError } from '../errors.js'
import type { GitConfigOpts, GitCredentials, GitPullOpts, GitRequestOpts } from './options.js'

const HELPER = `!printf 'username=%s\\npassword=%s\\n' "$SANDLOT_GIT_USERNAME" "$SANDLOT_GIT_PASSWORD" #`
const NOT_LET_IN =
  /Authentication failed|could not read (Username|Password)|returned error: 40[13]|Permission denied \(|[Aa]ccess denied/
const NO_UPSTREAM =
  /has no upstream branch|no tracking information|not currently on a branch|did not specify\na branch/

/** Its scheme, any name and password, its host, and the rest. */
export const WEB_URL = /^(https?:\/\/)(?:([^/?#]*)@)?([^/?#]*)(.*)$/s

export class Runner {
  private readonly options: string[] = []
  private readonly envs: Record<string, string>

  constructor(
    private readonly link: Link,
    private readonly name: string,
    private readonly opts: GitRequestOpts,
    path?: string,
  ) {
    if (path) this.options.push('-C', path)
    this.envs = { GIT_TERMINAL_PROMPT: '0', LANGUAGE: 'en', ...opts.envs }
  }

  get call(): Call {
    return this.link.call(`git.${this.name}`, this.opts)
  }

  /** Those that are given. git would take one that begins with a dash for an option. */
  names(...values: (string | undefined)[]): string[] {
    const given = values.filter((value) => value !== undefined)
    const bad = given.find((value) => !/^[^-]/.test(value))
    if (bad === undefined) return given
    throw this.call.invalid(
      `${JSON.stringify(bad)} cannot be the name of a branch, commit, remote or key`,
    )
  }

  config({ scope = 'global', path }: GitConfigOpts): string[] {
    if (!['global', 'local', 'system'].includes(scope)) {
      throw this.call.invalid('scope must be one of global, local, system')
    }
    if (scope !== 'local') return ['config', `--${scope}`]
    if (!path) throw this.call.invalid("the local scope needs the repository's `path`")
    return ['-C', path, 'config', '--local']
  }

  checked(url: string, { username, password }: GitCredentials) {
    if (!username || !password)
      throw this.call.invalid('both a username and a password or token are required')
    if (!WEB_URL.test(url))
      throw this.call.invalid('a username and password work only with an http or https URL')
    if (/\p{Cc}/u.test(url + username + password)) {
      throw this.call.invalid('credentials cannot hold a line break or a control character')
    }
    return { username, password }
  }

  /** Only that URL's host is given them, and they reach neither the disk nor an argument. */
  authenticate(url: string, credentials: GitCredentials): void {
    const { username, password } = this.checked(url, credentials)
    const key = `credential.${url.replace(WEB_URL, '$1$3')}.helper`
    this.options.push('-c', 'credential.helper=', '-c', `${key}=${HELPER}`)
    Object.assign(this.envs, { SANDLOT_GIT_USERNAME: username, SANDLOT_GIT_PASSWORD: password })
  }

  /** Returns the remote that the credentials, if there are any, are for. */
  async authenticateTo(opts: GitPullOpts, ...which: string[]): Promise<string | undefined> {
    if (!opts.password) return opts.remote
    const [remote, other] = opts.remote
      ? [opts.remote]
      : ((await this.run('remote')).stdout.match(/\S+/g) ?? [])
    if (!remote || other)
      throw this.call.invalid('with credentials and several remotes, `remote` is required')
    const url = await this.lookup(2, 'remote', 'get-url', ...which, ...this.names(remote))
    this.authenticate(url ?? remote, opts)
    return remote
  }

  async start(args: string[], stdin: boolean): Promise<CommandHandle> {
    const { call } = this
    const { cwd, user, timeoutMs = 0 } = this.opts
    const process = describe(call, ['git', ...this.options, ...args], { cwd, envs: this.envs })
    const output = await Output.start(this.link, call, { process, stdin }, { user, timeoutMs })
    return new CommandHandle(output, new Collector(call), 'stdin', {}, false)
  }

  async run(...args: string[]): Promise<CommandResult> {
    return (await this.start(args, false)).wait()
  }

  async lookup(statusIfUnset: number, ...args: string[]): Promise<string | undefined> {
    try {
      return (await this.run(...args)).stdout.replace(/\n$/, '') || undefined
    } catch (error) {
      if (error instanceof CommandExitError && error.exitCode === statusIfUnset) return undefined
      throw error
    }
  }

  /** For a command that talks to a remote. */
  async contact(...args: string[]): Promise<CommandResult> {
    try {
      return await this.run(...args)
    } catch (cause) {
      const said = cause instanceof CommandExitError ? String(cause.stderr) : ''
      if (NOT_LET_IN.test(said)) {
        throw this.call.error(
          GitAuthError,
          `git ${args[0]} requires credentials that the remote accepts`,
          { cause },
        )
      }
      if (NO_UPSTREAM.test(said)) {
        throw this.call.error(
          GitUpstreamError,
          `git ${args[0]} failed: no upstream branch is configured`,
          { cause },
        )
      }
      throw cause
    }
  }
}
