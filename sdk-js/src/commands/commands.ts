/** `sandbox.commands`. */
import type { Link } from '../core/link.js'
import type { RequestOpts } from '../core/options.js'
import { Process } from '../gen/process_pb.js'
import { Collector } from './collector.js'
import { CommandHandle } from './handle.js'
import { CommandInputHandle } from './input.js'
import { Output } from './output.js'
import { closeStdin, describe, feed, sendSignal } from './processes.js'
import type {
  Command,
  CommandConnectOpts,
  CommandOutput,
  CommandResult,
  CommandSignal,
  CommandStartOpts,
  CommandStreamInputOpts,
  ProcessInfo,
} from './types.js'

type Flag = boolean | undefined
type Text<Retain> = CommandStartOpts & { retainOutput?: Retain }
type Bytes<Retain> = CommandStartOpts<Uint8Array> & { text: false; retainOutput?: Retain }
type BytesOut<Retain extends Flag> = CommandOutput<Retain, Uint8Array>

function handleOf(output: Output, opts: CommandConnectOpts<never>, background: boolean) {
  const handlers = { stdout: opts.onStdout, stderr: opts.onStderr }
  return new CommandHandle(output, new Collector(output.call, opts), 'stdin', handlers, background)
}

/** Runs commands in a sandbox. Every call throws `SandboxNotRunningError` once that has ended. */
export class Commands {
  readonly supportsStdinClose = true

  /** @internal */
  constructor(private readonly link: Link) {}

  /**
   * Runs a command, once, however often the connection breaks or the server restarts. As in E2B, a
   * `signal` ends the listening and leaves the command running.
   *
   * @throws CommandExitError If it ends with a status other than 0.
   * @throws TimeoutError If it reaches `timeoutMs`.
   * @throws InvalidArgumentError If the program or `cwd` does not exist.
   * @throws AuthenticationError If `user` does not exist.
   * @throws RateLimitError If the sandbox is at its limit of processes.
   */
  run<Retain extends Flag = undefined>(
    cmd: Command,
    opts?: Text<Retain> & { background?: false },
  ): Promise<CommandResult<CommandOutput<Retain>>>
  run<Retain extends Flag = undefined>(
    cmd: Command,
    opts: Text<Retain> & { background: true },
  ): Promise<CommandHandle<CommandOutput<Retain>>>
  run<Retain extends Flag = undefined>(
    cmd: Command,
    opts: Bytes<Retain> & { background?: false },
  ): Promise<CommandResult<BytesOut<Retain>>>
  run<Retain extends Flag = undefined>(
    cmd: Command,
    opts: Bytes<Retain> & { background: true },
  ): Promise<CommandHandle<BytesOut<Retain>, Uint8Array>>
  run<Retain extends Flag = undefined>(
    cmd: Command,
    opts?: Text<Retain>,
  ): Promise<CommandHandle<CommandOutput<Retain>> | CommandResult<CommandOutput<Retain>>>
  async run(cmd: Command, given?: object): Promise<unknown> {
    const opts: CommandStartOpts<never> = given ?? {}
    const call = this.link.call('commands.run', opts)
    const request = { process: describe(call, cmd, opts), stdin: Boolean(opts.stdin) }
    const output = await Output.start(this.link, call, request, opts)
    const handle = handleOf(output, opts, Boolean(opts.background))
    return opts.background ? handle : handle.wait()
  }

  /**
   * Listens to a command, running or ended, from the first output that nobody has received.
   *
   * @throws NotFoundError If no command has that pid.
   */
  connect<Retain extends Flag = undefined>(
    pid: number,
    opts?: CommandConnectOpts & { retainOutput?: Retain },
  ): Promise<CommandHandle<CommandOutput<Retain>>>
  connect<Retain extends Flag = undefined>(
    pid: number,
    opts: CommandConnectOpts<Uint8Array> & { text: false; retainOutput?: Retain },
  ): Promise<CommandHandle<BytesOut<Retain>, Uint8Array>>
  async connect(pid: number, given?: object): Promise<unknown> {
    const opts: CommandConnectOpts<never> = given ?? {}
    const call = this.link.call('commands.connect', opts)
    return handleOf(await Output.connect(this.link, call, pid, opts.timeoutMs), opts, true)
  }

  /** The running commands and terminals, oldest first. */
  async list(opts?: RequestOpts): Promise<ProcessInfo[]> {
    const call = this.link.call('commands.list', opts)
    const { processes } = await this.link.unary(call, Process.method.list, {})
    return processes.map(({ pid, tag, config }) => {
      const { cmd = '', args = [], envs = {}, cwd } = config ?? {}
      return { pid, ...(tag && { tag }), cmd, args, envs, ...(cwd && { cwd }) }
    })
  }

  /** Kills a command and its children. False if no such command is running. */
  async kill(pid: number, opts?: RequestOpts): Promise<boolean> {
    return sendSignal(this.link, this.link.call('commands.kill', opts), pid, 'SIGKILL')
  }

  /** Signals a command and its children. False if no such command is running. */
  async sendSignal(pid: number, signal: CommandSignal, opts?: RequestOpts): Promise<boolean> {
    return sendSignal(this.link, this.link.call('commands.sendSignal', opts), pid, signal)
  }

  /**
   * Writes to a command's stdin, exactly once, and resolves when its pipe has taken it all.
   *
   * @throws NotFoundError If no such command is running.
   * @throws CommandError If it was started without `stdin`, or its stdin is closed.
   */
  async sendStdin(pid: number, data: string | Uint8Array, opts?: RequestOpts): Promise<void> {
    await feed(this.link, 'commands.sendStdin', pid, 'stdin', data, opts)
  }

  /** Opens a handle that sends input, exactly once and in order, as it is given. */
  streamInput(pid: number, opts?: CommandStreamInputOpts): CommandInputHandle {
    return new CommandInputHandle(this.link, pid, 'stdin', opts)
  }

  /** Ends a command's input. */
  async closeStdin(pid: number, opts?: RequestOpts): Promise<void> {
    await closeStdin(this.link, this.link.call('commands.closeStdin', opts), pid)
  }
}
