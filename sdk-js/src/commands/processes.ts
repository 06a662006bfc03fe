/** What commands and terminals have in common: being described, signalled and fed. */
import { type Call, isFound } from '../core/call.js'
import { asBytes, text } from '../core/connection.js'
import type { Link } from '../core/link.js'
import type { RequestOpts } from '../core/options.js'
import { NotFoundError } from '../errors.js'
import { Process, Signal } from '../gen/process_pb.js'
import type { Command, CommandSignal, CommandStartOpts } from './types.js'

export const INPUT_PIECE = 1 << 20
const DEFAULT_SHELL = ['/bin/bash', '-l', '-c']

export type InputKind = 'stdin' | 'pty'

export const byPid = (pid: number) => ({ selector: { case: 'pid' as const, value: pid } })

const isWords = (value: unknown): value is string[] =>
  Array.isArray(value) && value.every((each) => typeof each === 'string') && Boolean(value[0])

export function describe(
  call: Call,
  command: Command,
  { shell, envs, cwd }: Pick<CommandStartOpts, 'shell' | 'envs' | 'cwd'>,
) {
  if (shell && !(typeof command === 'string' && isWords(shell))) {
    throw call.invalid("`shell` is a list such as ['/bin/sh', '-c'], and goes only with a string")
  }
  const words = typeof command === 'string' ? [...(shell ?? DEFAULT_SHELL), command] : command
  if (!isWords(words)) {
    throw call.invalid('a command is a string, or a list of strings that begins with a program')
  }
  const [cmd, ...args] = words.map((word) => text(call, word, 'an argument'))
  // As `{ KEY: process.env.KEY }` gives for one that is not set.
  const variables = Object.entries(envs ?? {}).filter(([, value]) => value !== undefined)
  return {
    cmd,
    args,
    envs: Object.fromEntries(variables.map(([name, value]) => [name, text(call, value, name)])),
    cwd: cwd == null ? undefined : text(call, cwd, 'cwd'),
  }
}

export async function sendSignal(link: Link, call: Call, pid: number, name: CommandSignal) {
  const signal: unknown = Signal[name]
  if (typeof signal !== 'number' || !signal) {
    const names = Object.keys(Signal).filter((each) => each.startsWith('SIG'))
    throw call.invalid(`the signal must be one of ${names.join(', ')}`)
  }
  const request = { process: byPid(pid), signal }
  return isFound(link.unary(call, Process.method.sendSignal, request), NotFoundError)
}

export async function feed(
  link: Link,
  operation: string,
  pid: number,
  kind: InputKind,
  data: string | Uint8Array,
  opts?: RequestOpts,
): Promise<void> {
  const bytes = asBytes(link.call(operation), data)
  for (let start = 0; start < (bytes.length || 1); start += INPUT_PIECE) {
    const call = link.call(operation, opts)
    call.mayBlock = true
    const input = { case: kind, value: bytes.subarray(start, start + INPUT_PIECE) }
    await link.unary(call, Process.method.sendInput, { process: byPid(pid), input: { input } })
  }
}

export async function closeStdin(link: Link, call: Call, pid: number): Promise<void> {
  await link.unary(call, Process.method.closeStdin, { process: byPid(pid) })
}
