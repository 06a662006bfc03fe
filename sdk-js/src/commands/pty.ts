/** `sandbox.pty`. */
import type { Link } from '../core/link.js'
import type { RequestOpts } from '../core/options.js'
import { Process } from '../gen/process_pb.js'
import { Collector } from './collector.js'
import { CommandHandle } from './handle.js'
import { CommandInputHandle } from './input.js'
import { Output } from './output.js'
import { byPid, describe, feed, sendSignal } from './processes.js'
import type { CommandStreamInputOpts, PtyConnectOpts, PtyCreateOpts, PtySize } from './types.js'

const SHELL = ['/bin/bash', '-i', '-l']
const VARIABLES = { TERM: 'xterm-256color', LANG: 'C.UTF-8', LC_ALL: 'C.UTF-8' }

// `any`, so that it fits where a program written for E2B has a plain `CommandHandle`.
// eslint-disable-next-line @typescript-eslint/no-explicit-any
type PtyHandle = CommandHandle<string, any>

const handleOf = (output: Output, opts: PtyConnectOpts): PtyHandle =>
  new CommandHandle(output, new Collector(output.call), 'pty', { pty: opts.onData })

/** Terminals in a sandbox. Their output is bytes, and is not kept. */
export class Pty {
  /** @internal */
  constructor(private readonly link: Link) {}

  /** Opens a terminal. The failures are those of `commands.run`. */
  async create(opts: PtyCreateOpts): Promise<PtyHandle> {
    const call = this.link.call('pty.create', opts)
    const { cmd = SHELL, cwd, envs, cols, rows } = opts
    const process = describe(call, cmd, { cwd, envs: { ...VARIABLES, ...envs } })
    const request = { process, pty: { size: { cols, rows } } }
    return handleOf(await Output.start(this.link, call, request, opts), opts)
  }

  /** Listens to an open terminal, as `commands.connect` does to a command. */
  async connect(pid: number, opts: PtyConnectOpts = {}): Promise<PtyHandle> {
    const call = this.link.call('pty.connect', opts)
    return handleOf(await Output.connect(this.link, call, pid, opts.timeoutMs), opts)
  }

  /** Types into a terminal, exactly once. */
  async sendInput(pid: number, data: string | Uint8Array, opts?: RequestOpts): Promise<void> {
    await feed(this.link, 'pty.sendInput', pid, 'pty', data, opts)
  }

  /** Opens a handle that types, exactly once and in order, what it is given. */
  streamInput(pid: number, opts?: CommandStreamInputOpts): CommandInputHandle {
    return new CommandInputHandle(this.link, pid, 'pty', opts)
  }

  /** Changes a terminal's size, and tells its programs. */
  async resize(pid: number, { cols, rows }: PtySize, opts?: RequestOpts): Promise<void> {
    const request = { process: byPid(pid), pty: { size: { cols, rows } } }
    await this.link.unary(this.link.call('pty.resize', opts), Process.method.update, request)
  }

  /** Kills a terminal's shell and its jobs. False if no such terminal is open. */
  async kill(pid: number, opts?: RequestOpts): Promise<boolean> {
    return sendSignal(this.link, this.link.call('pty.kill', opts), pid, 'SIGKILL')
  }
}
