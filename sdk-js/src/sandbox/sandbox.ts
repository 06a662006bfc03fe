/** The SDK's front door. */
import * as interpreter from '../code/interpreter.js'
import type { Context, CreateCodeContextOpts, RunCodeOpts } from '../code/interpreter.js'
import type { Execution } from '../code/results.js'
import { Commands } from '../commands/commands.js'
import { Pty } from '../commands/pty.js'
import { isFound } from '../core/call.js'
import type { ConnectionConfig } from '../core/config.js'
import { Link } from '../core/link.js'
import type { ConnectionOpts, RequestOpts } from '../core/options.js'
import { SandboxNotRunningError } from '../errors.js'
import { Filesystem } from '../files/files.js'
import { Git } from '../git/git.js'
import { SandboxApi, type Snapshot } from './api.js'
import { Forward, type ForwardOpts } from './forward.js'
import type * as info from './info.js'
import type { SandboxNetworkUpdate } from './network.js'
import * as opening from './opening.js'
import type * as options from './options.js'
import type { TranscriptEntry } from './transcript.js'
import type { PortUrlOpts, Previews, SandboxUrlOpts } from './urls.js'

/**
 * An isolated Linux machine. Get one from `create` or `connect`. With `await using`, it is killed
 * at the end of the block.
 *
 * Calls about its life also work on the class, given its id, and are described there. They throw
 * `SandboxNotFoundError` once it has ended. Any call can throw `SandboxUnreachableError` if the
 * server cannot be reached, and `AuthenticationError` if that refuses the key.
 */
export class Sandbox extends SandboxApi {
  protected static readonly defaultTemplate: string = 'base'

  readonly sandboxId: string
  /** The suffix of `getHost`'s names. */
  readonly sandboxDomain: string
  readonly commands: Commands
  readonly files: Filesystem
  readonly pty: Pty
  readonly git: Git
  private readonly link: Link
  private readonly previews: Previews

  /** For `create` and `connect` to call. A subclass passes on what it is given. */
  constructor(opened: opening.Opened) {
    if (!(opened?.link instanceof Link))
      throw new TypeError('use Sandbox.create() or Sandbox.connect(id)')
    super()
    const { link, previews } = opened
    this.link = link
    this.previews = previews
    this.sandboxId = link.sandboxId
    this.sandboxDomain = previews.domain
    this.commands = new Commands(link)
    this.files = new Filesystem(link)
    this.pty = new Pty(link)
    this.git = new Git(link)
  }

  /**
   * Starts a sandbox. A retry never starts a second. The first use of a ready-made template waits
   * for its build, however long that takes.
   *
   * @throws ConfigurationError If no server is configured or running.
   * @throws TemplateNotFoundError If there is no such template or snapshot.
   * @throws RateLimitError If the host stays full through all the retries, or with the code
   *   `team_limit`, at once if the team is at a limit.
   * @throws InvalidArgumentError If the size or timeout is beyond the server's limits, or `network`,
   *   `lifecycle` or `volumeMounts` has an unknown key or a wrong value.
   */
  static create<S extends typeof Sandbox>(
    this: S,
    opts?: options.SandboxOpts,
  ): Promise<InstanceType<S>>
  static create<S extends typeof Sandbox>(
    this: S,
    template: string | undefined,
    opts?: options.SandboxOpts,
  ): Promise<InstanceType<S>>
  static async create(first?: string | options.SandboxOpts, second?: options.SandboxOpts) {
    const opts = this.resolveOpts(typeof first === 'string' ? second : (first ?? second))
    const template = (typeof first === 'string' ? first : opts.template) || this.defaultTemplate
    return new this(await opening.create(template, opts))
  }

  /** E2B's old name for `create`. */
  static betaCreate<S extends typeof Sandbox>(
    this: S,
    first?: string | options.SandboxOpts,
    opts?: options.SandboxOpts,
  ): Promise<InstanceType<S>> {
    return typeof first === 'string' ? this.create(first, opts) : this.create(first ?? opts)
  }

  /**
   * Gets a sandbox, resumed if it was paused.
   *
   * @throws RateLimitError If the host has no room to resume it.
   * @throws SandboxError With the code `restore_failed`, if its memory cannot be restored.
   */
  static async connect<S extends typeof Sandbox>(
    this: S,
    sandboxId: string,
    opts?: options.SandboxConnectOpts,
  ): Promise<InstanceType<S>> {
    return new this(await opening.connect(sandboxId, this.resolveOpts(opts))) as InstanceType<S>
  }

  /**
   * Starts copies of a sandbox as it is now. Each result is a sandbox, or why that one failed. In a
   * copy, `commands.connect(pid)` reaches a command that was running.
   *
   * @throws UnsupportedError For the mode 'full', if the server cannot save memory.
   */
  static async fork<S extends typeof Sandbox>(
    this: S,
    sandboxId: string,
    opts?: options.SandboxForkOpts,
  ): Promise<(InstanceType<S> | Error)[]> {
    const forks = await opening.fork(sandboxId, this.resolveOpts(opts))
    return forks.map((each) => (each instanceof Error ? each : (new this(each) as InstanceType<S>)))
  }

  /** The server that it is on, and the options that its calls use. */
  get connectionConfig(): ConnectionConfig {
    return this.link.config
  }

  /** The credential for its ports. */
  get trafficAccessToken(): string {
    return this.previews.trafficToken
  }

  private own<T extends ConnectionOpts>(opts?: T): T {
    return this.link.config.getApiParams(opts)
  }

  /** Resumes it if it was paused. */
  async connect(opts?: options.SandboxConnectOpts): Promise<this> {
    await opening.connect(this.sandboxId, this.own(opts))
    this.link.seenRunning()
    return this
  }

  /** Starts copies of it as it is now. Each result is a sandbox, or why that one failed. */
  async fork(opts?: options.SandboxForkOpts): Promise<(this | Error)[]> {
    return (await (this.constructor as typeof Sandbox).fork(this.sandboxId, this.own(opts))) as (
      this | Error
    )[]
  }

  /** Ends it, paused or not, and deletes its data. False if it had already ended. */
  async kill(opts?: ConnectionOpts): Promise<boolean> {
    return SandboxApi.kill(this.sandboxId, this.own(opts))
  }

  /** Has it end that long from now, which may be sooner than it would have. */
  async setTimeout(timeoutMs: number, opts?: ConnectionOpts): Promise<void> {
    return SandboxApi.setTimeout(this.sandboxId, timeoutMs, this.own(opts))
  }

  /** Changes its CPUs, its memory or both. */
  async resize(opts: options.SandboxSize & ConnectionOpts): Promise<void> {
    return SandboxApi.resize(this.sandboxId, this.own(opts))
  }

  /** Replaces its whole egress policy: what is left out is cleared. */
  async updateNetwork(network: SandboxNetworkUpdate, opts?: ConnectionOpts): Promise<void> {
    return SandboxApi.updateNetwork(this.sandboxId, network, this.own(opts))
  }

  async getEgressLog(opts?: ConnectionOpts): Promise<info.SandboxEgressEntry[]> {
    return SandboxApi.getEgressLog(this.sandboxId, this.own(opts))
  }

  async getTranscript(opts?: ConnectionOpts): Promise<TranscriptEntry[]> {
    return SandboxApi.getTranscript(this.sandboxId, this.own(opts))
  }

  async getInfo(opts?: ConnectionOpts): Promise<info.SandboxInfo> {
    return SandboxApi.getInfo(this.sandboxId, this.own(opts))
  }

  async getMetrics(opts?: options.SandboxMetricsOpts): Promise<info.SandboxMetrics[]> {
    return SandboxApi.getMetrics(this.sandboxId, this.own(opts))
  }

  async getLogs(opts?: ConnectionOpts & { start?: Date }): Promise<info.SandboxLogEntry[]> {
    return SandboxApi.getLogs(this.sandboxId, this.own(opts))
  }

  /** Stops it and its timeout until `connect`. False if it was already paused. */
  async pause(opts?: options.SandboxPauseOpts): Promise<boolean> {
    return SandboxApi.pause(this.sandboxId, this.own(opts))
  }

  /** E2B's old name for `pause`. */
  async betaPause(opts?: options.SandboxPauseOpts): Promise<boolean> {
    return this.pause(opts)
  }

  /** Has it deleted once it has been paused that long; with null, never. */
  async setPausedRetention(retentionMs: number | null, opts?: ConnectionOpts): Promise<void> {
    return SandboxApi.setPausedRetention(this.sandboxId, retentionMs, this.own(opts))
  }

  /** Saves it as it is now, for `create` or `rollback`. */
  async createSnapshot(opts?: options.CreateSnapshotOpts): Promise<info.SnapshotInfo> {
    return SandboxApi.createSnapshot(this.sandboxId, this.own(opts))
  }

  listSnapshots(opts?: Omit<options.SnapshotListOpts, 'sandboxId'>): info.SnapshotPaginator {
    return SandboxApi.listSnapshots({ ...this.own(opts), sandboxId: this.sandboxId })
  }

  /** Takes its files and processes back to a snapshot, given itself, its id or its name. */
  async rollback(snapshot: Snapshot, opts?: ConnectionOpts): Promise<void> {
    return SandboxApi.rollback(this.sandboxId, snapshot, this.own(opts))
  }

  /** False if it has ended or is paused. A server that cannot be reached throws instead. */
  async isRunning(opts?: RequestOpts): Promise<boolean> {
    const call = this.link.call('Sandbox.isRunning', opts)
    const once = async () => (await this.link.send(call, 'GET', '/health')).readAll(1 << 20)
    return isFound(call.retrying(once), SandboxNotRunningError)
  }

  /** The host name that stands for one of its ports. */
  getHost(port: number): string {
    return this.link.config.getHost(this.sandboxId, port, this.sandboxDomain)
  }

  /**
   * A link that opens one of its ports in a browser. If its ports are private, the link is signed.
   *
   * @throws ConfigurationError If the server is on another machine and has no domain.
   */
  getUrl(port: number, opts: PortUrlOpts = {}): string {
    return this.previews.portUrl(port, opts)
  }

  /** Listens on 127.0.0.1, and carries each TCP connection to one of its ports. */
  async forward(port: number, opts: ForwardOpts = {}): Promise<Forward> {
    return Forward.open(this.link, port, opts)
  }

  /** A URL from which anyone can GET the file. */
  async downloadUrl(path: string, opts: SandboxUrlOpts = {}): Promise<string> {
    return this.previews.fileUrl('read', path, opts)
  }

  /** A URL to which anyone can POST the file, as a form's `file`. */
  async uploadUrl(path = '', opts: SandboxUrlOpts = {}): Promise<string> {
    return this.previews.fileUrl('write', path, opts)
  }

  /**
   * Runs a cell, as a notebook would. What the code throws is in the result's `error`.
   *
   * A context runs one cell at a time. The timeout, the `signal` or an error in a callback interrupts
   * the cell, and the context keeps its state. A retry never runs it twice, nor gives a callback
   * anything twice.
   *
   * @throws TimeoutError At the timeout.
   * @throws NotFoundError If there is no such context.
   * @throws InvalidArgumentError If the template cannot run the language.
   */
  async runCode(code: string, opts: RunCodeOpts = {}): Promise<Execution> {
    return interpreter.runCode(this.link, code, opts)
  }

  /** Starts another interpreter, with its own state. Its cells run alongside the others'. */
  async createCodeContext(opts: CreateCodeContextOpts = {}): Promise<Context> {
    return interpreter.createContext(this.link, opts)
  }

  /** Its contexts, the default ones too. */
  async listCodeContexts(opts?: RequestOpts): Promise<Context[]> {
    return interpreter.listContexts(this.link, opts)
  }

  /** Ends any cell that a context is running, and drops its state. It keeps its id. */
  async restartCodeContext(context: Context | string, opts?: RequestOpts): Promise<void> {
    return interpreter.changeContext(this.link, 'restart', context, opts)
  }

  /** Ends a context, with any cell that it is running. */
  async removeCodeContext(context: Context | string, opts?: RequestOpts): Promise<void> {
    return interpreter.changeContext(this.link, 'remove', context, opts)
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.kill()
  }

  [Symbol.for('nodejs.util.inspect.custom')](): string {
    return `Sandbox { sandboxId: '${this.sandboxId}' }`
  }
}
