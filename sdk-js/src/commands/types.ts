/** What the SDK takes and returns about commands and terminals. */
import type { RequestOpts, Username } from '../core/options.js'

export type Stdout = string
export type Stderr = string
export type PtyOutput = Uint8Array
export type CommandOutputValue = string | Uint8Array | undefined

/** What is kept of the output, given `retainOutput`. */
export type CommandOutput<
  RetainOutput extends boolean | undefined = true,
  Data = string,
> = RetainOutput extends false ? undefined : Data

export interface CommandResult<Output extends CommandOutputValue = string> {
  /** -1 if a signal ended it. */
  exitCode: number
  /** If it failed: its status, and any limit that it hit. */
  error?: string
  stdout: Output
  stderr: Output
}

/** A piece of output, as iterating over a handle gives it. */
export interface OutputChunk<Data = string> {
  stream: 'stdout' | 'stderr' | 'pty'
  data: Data
}

/** If it returns a promise, the next piece waits for that. If it throws, the listening ends. */
export type OutputHandler<Data> = (data: Data) => unknown

export type CommandRequestOpts = RequestOpts

export interface CommandConnectOpts<Data = string> extends RequestOpts {
  onStdout?: OutputHandler<Data>
  onStderr?: OutputHandler<Data>
  /** False keeps no output in memory; the result's is then undefined. */
  retainOutput?: boolean
  /** False gives bytes. By default output is UTF-8, with U+FFFD for what is not. */
  text?: Data extends string ? true : false
  /** 60,000, or 0 for no limit. `run` then kills the command; `connect` only stops listening. */
  timeoutMs?: number
}

export interface CommandStartOpts<Data = string> extends CommandConnectOpts<Data> {
  /** Gives a handle as soon as it has started, instead of its result. */
  background?: boolean
  /** By default the user's home folder. */
  cwd?: string
  /** By default the template's, `user`. */
  user?: Username
  /** On top of the sandbox's. */
  envs?: Record<string, string>
  /** Keeps stdin open for `sendStdin`. By default it is empty. */
  stdin?: boolean
  /** What runs a string. By default `['/bin/bash', '-l', '-c']`. */
  shell?: readonly string[]
}

export interface CommandStreamInputOpts {
  /** How long the command may take over one MiB: 60,000, or 0 for no limit. */
  timeoutMs?: number
  signal?: AbortSignal
}

/** A string for the shell, or a program and its arguments to run with no shell. */
export type Command = string | readonly string[]

export type CommandSignal =
  `SIG${'HUP' | 'INT' | 'QUIT' | 'KILL' | 'USR1' | 'USR2' | 'PIPE' | 'TERM'}`

export interface ProcessInfo {
  pid: number
  tag?: string
  cmd: string
  args: string[]
  envs: Record<string, string>
  cwd?: string
}

export interface PtySize {
  cols: number
  rows: number
}

export interface PtyConnectOpts extends RequestOpts {
  /** Output is not kept. Take it here, or iterate over the handle. */
  onData?: OutputHandler<Uint8Array>
  /** 60,000, or 0 for no limit. `create` then kills it; `connect` only stops listening. */
  timeoutMs?: number
}

export interface PtyCreateOpts
  extends PtyConnectOpts, PtySize, Pick<CommandStartOpts, 'user' | 'envs' | 'cwd'> {
  /** By default a login shell. */
  cmd?: Command
}
