/** What the SDK throws: E2B's hierarchy, under one root. */
import type { CommandOutputValue, CommandResult } from './commands/types.js'

export interface ErrorDetails {
  code?: string
  hint?: string
  operation?: string
  sandboxId?: string
  statusCode?: number
  cause?: unknown
}

/** The name is spelt out because a minifier renames classes. */
type Defaults = readonly [name: string, code: string, hint?: string]

/** The root of every error that the SDK throws. An aborted call throws its signal's reason. */
export class SandlotError extends Error {
  static readonly defaults: Defaults = ['SandlotError', 'unknown']
  /** A stable name for the kind of failure, such as `not_found`. */
  code: string
  /** What to do about it. */
  hint: string
  /** The call that failed, such as `files.read`. */
  declare operation?: string
  declare sandboxId?: string
  /** The HTTP status, if the failure came as one. */
  declare statusCode?: number

  constructor(message?: string, details: ErrorDetails = {}) {
    super(message, details.cause === undefined ? {} : { cause: details.cause })
    const [name, code, hint] = new.target.defaults
    this.name = name
    this.code = details.code ?? code
    this.hint = details.hint ?? hint ?? "If this goes on, see the server's log."
    if (details.operation) this.operation = details.operation
    if (details.sandboxId) this.sandboxId = details.sandboxId
    if (details.statusCode) this.statusCode = details.statusCode
  }
}

export type ErrorClass<E extends SandlotError = SandlotError> = {
  new (message: string, details?: ErrorDetails): E
  readonly defaults: Defaults
}

/** A call to a sandbox, or about one, failed. */
export class SandboxError extends SandlotError {
  static override readonly defaults: Defaults = ['SandboxError', 'unknown']
}

/** E2B's classes already have their parents, so the two groups below also match by operation. */
function isOwnFailure(error: unknown, operations: RegExp): boolean {
  return (
    error instanceof SandboxError &&
    operations.test(error.operation ?? '') &&
    !(error instanceof SandboxNotRunningError || error instanceof SandboxUnreachableError)
  )
}

const inherits = (kind: object, value: unknown) =>
  Function.prototype[Symbol.hasInstance].call(kind, value)

/**
 * A call of `sandbox.files` failed, in a sandbox that is running. `instanceof` is also true of such
 * a call's more exact errors, such as `FileNotFoundError`.
 */
export class FilesystemError extends SandboxError {
  static override readonly defaults: Defaults = ['FilesystemError', 'filesystem']

  static override [Symbol.hasInstance](value: unknown): boolean {
    return inherits(this, value) || (this === FilesystemError && isOwnFailure(value, /^files\./))
  }
}

/**
 * A call of `sandbox.commands`, `pty` or `git` failed, in a sandbox that is running. `instanceof`
 * is also true of such a call's more exact errors, such as `TimeoutError`.
 */
export class CommandError extends SandboxError {
  static override readonly defaults: Defaults = ['CommandError', 'command']

  static override [Symbol.hasInstance](value: unknown): boolean {
    return (
      inherits(this, value) ||
      (this === CommandError && isOwnFailure(value, /^(commands|pty|git)\./))
    )
  }
}

const QUOTED_STDERR = 2000

/** A command ended with a status other than 0. This is also its result. */
export class CommandExitError<Output extends CommandOutputValue = string>
  extends CommandError
  implements CommandResult<Output>
{
  static override readonly defaults: Defaults = [
    'CommandExitError',
    'command_failed',
    "Its output is in this error's `stdout` and `stderr`.",
  ]
  readonly exitCode: number
  readonly error?: string
  readonly stdout: Output
  readonly stderr: Output

  constructor(result: CommandResult<Output>, details?: ErrorDetails) {
    // Programs written for E2B match on how this begins.
    const status = result.error ?? `exit status ${result.exitCode}`
    const tail = result.stderr?.slice(-QUOTED_STDERR) ?? ''
    const said = (typeof tail === 'string' ? tail : new TextDecoder().decode(tail)).trimEnd()
    super(said ? `${status}\n${said}` : status, details)
    this.exitCode = result.exitCode
    this.error = result.error
    this.stdout = result.stdout
    this.stderr = result.stderr
  }
}

/** No server is configured, or the local one is not running and could not be started. */
export class ConfigurationError extends SandboxError {
  static override readonly defaults: Defaults = [
    'ConfigurationError',
    'configuration',
    'Set SANDLOT_URL and SANDLOT_API_KEY, or run `sandlot auth login`.',
  ]
}

/** The request can never succeed as it is. */
export class InvalidArgumentError extends SandboxError {
  static override readonly defaults: Defaults = [
    'InvalidArgumentError',
    'invalid_argument',
    'Correct the argument that the message names.',
  ]
}

/** A part of E2B's API that Sandlot does not provide. */
export class UnsupportedError extends InvalidArgumentError {
  static override readonly defaults: Defaults = [
    'UnsupportedError',
    'unsupported',
    'docs/compatibility.md lists what Sandlot provides.',
  ]
}

/** A command, stream or request ran out of time. */
export class TimeoutError extends SandboxError {
  static override readonly defaults: Defaults = [
    'TimeoutError',
    'deadline_exceeded',
    'Pass a larger `timeoutMs`, or 0 for none.',
  ]
}

/** The sandbox was killed, reached its timeout or died; or `code` is `sandbox_paused`. */
export class SandboxNotRunningError extends TimeoutError {
  static override readonly defaults: Defaults = [
    'SandboxNotRunningError',
    'sandbox_not_running',
    'Create a new sandbox. To keep one longer, pass `timeoutMs` or call `setTimeout`.',
  ]
}

/** The server, or the sandbox behind it, did not answer. The sandbox may still be running. */
export class SandboxUnreachableError extends TimeoutError {
  static override readonly defaults: Defaults = [
    'SandboxUnreachableError',
    'unreachable',
    'Check that the server is running and that its URL is right.',
  ]
}

export class NotFoundError extends SandboxError {
  static override readonly defaults: Defaults = [
    'NotFoundError',
    'not_found',
    'It may have ended or been removed. `commands.list()` shows the running commands.',
  ]
}

export class FileNotFoundError extends NotFoundError {
  static override readonly defaults: Defaults = [
    'FileNotFoundError',
    'file_not_found',
    "A relative path starts at the user's home folder.",
  ]
}

export class SandboxNotFoundError extends NotFoundError {
  static override readonly defaults: Defaults = [
    'SandboxNotFoundError',
    'sandbox_not_found',
    'It may have ended. `sandlot sandbox list` shows those that exist.',
  ]
}

export class NotEnoughSpaceError extends SandboxError {
  static override readonly defaults: Defaults = [
    'NotEnoughSpaceError',
    'no_space',
    "Remove some files, or raise the server's `disk_mb` for new sandboxes.",
  ]
}

/**
 * The host, the team or the sandbox is at a limit. The call may work later. A team's limits have
 * the codes `team_limit` and `rate_limited`.
 */
export class RateLimitError extends SandboxError {
  static override readonly defaults: Defaults = [
    'RateLimitError',
    'resource_exhausted',
    'End what is no longer needed and try again, or raise the limit on the server.',
  ]
}

export class GitUpstreamError extends SandboxError {
  static override readonly defaults: Defaults = [
    'GitUpstreamError',
    'git_upstream',
    'Name the `remote` and `branch`, or push once with `setUpstream`.',
  ]
}

export class TemplateError extends SandboxError {
  static override readonly defaults: Defaults = ['TemplateError', 'template']
}

export class TemplateNotFoundError extends TemplateError {
  static override readonly defaults: Defaults = [
    'TemplateNotFoundError',
    'template_not_found',
    "Check the template's name. The default is `base`.",
  ]
}

/** A template's build was refused or failed. The template's earlier version stays in use. */
export class BuildError extends SandlotError {
  static override readonly defaults: Defaults = ['BuildError', 'build']
  /** If it began: `base`, a step's number, or `finalize`. */
  declare step?: string
  /** The last lines of that step's output. */
  output: string[] = []
}

/** The files for a build could not be found, read or sent. */
export class FileUploadError extends BuildError {
  static override readonly defaults: Defaults = ['FileUploadError', 'file_upload']
}

/** A Dockerfile is wrong, or uses what is not supported. */
export class DockerfileSyntaxError extends BuildError {
  static override readonly defaults: Defaults = [
    'DockerfileSyntaxError',
    'invalid_dockerfile',
    'Correct the Dockerfile. docs/templates.md lists what is supported.',
  ]
  declare line?: number
}

/** A call about a secret was refused. `code` says why: `invalid_argument`, `already_exists`. */
export class SecretError extends SandlotError {
  static override readonly defaults: Defaults = ['SecretError', 'secret']
}

export class SecretNotFoundError extends SecretError {
  static override readonly defaults: Defaults = [
    'SecretNotFoundError',
    'secret_not_found',
    '`sandlot secret list` shows those that exist.',
  ]
}

/** From a call about that team, or from any whose option `team` names it. */
export class TeamNotFoundError extends SandlotError {
  static override readonly defaults: Defaults = [
    'TeamNotFoundError',
    'team_not_found',
    "`sandlot team list` shows those that exist. If it is SANDLOT_TEAM's, unset that.",
  ]
}

/** A call about a volume was refused. `code` says why: `already_exists`, `no_space`. */
export class VolumeError extends SandlotError {
  static override readonly defaults: Defaults = ['VolumeError', 'volume']
}

export class VolumeNotFoundError extends VolumeError {
  static override readonly defaults: Defaults = [
    'VolumeNotFoundError',
    'volume_not_found',
    '`sandlot volume list` shows those that exist.',
  ]
}

export class VolumePathNotFoundError extends VolumeError {
  static override readonly defaults: Defaults = [
    'VolumePathNotFoundError',
    'volume_path_not_found',
    "A path starts at the volume's root, not at where a sandbox mounts it.",
  ]
}

/** The server, or a proxy before it, cannot take the request now. */
export class ServiceBusyError extends SandlotError {
  static override readonly defaults: Defaults = [
    'ServiceBusyError',
    'unavailable',
    'Try again in a moment, or pass more `retries`.',
  ]
  override statusCode = 503
}

export class AuthenticationError extends SandlotError {
  static override readonly defaults: Defaults = [
    'AuthenticationError',
    'unauthenticated',
    'Check the API key (`sandlot auth info`), and that any `user` exists in the sandbox.',
  ]
}

export class GitAuthError extends AuthenticationError {
  static override readonly defaults: Defaults = [
    'GitAuthError',
    'git_auth',
    'Pass a `username`, and a token as `password`.',
  ]
}
