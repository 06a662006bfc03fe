/** What keeps a sandbox from its host: a container, or a virtual machine with its own kernel. */
import { InvalidArgumentError } from '../errors.js'

export type Isolation = 'container' | 'microvm'

/** Undefined leaves it to the server. */
export function checkedIsolation(value: unknown): Isolation | undefined {
  if (value == null) return undefined
  if (value === 'container' || value === 'microvm') return value
  const shown = typeof value === 'string' ? JSON.stringify(value.slice(0, 80)) : `a ${typeof value}`
  throw new InvalidArgumentError(`isolation: write it as container or microvm, not ${shown}`)
}

/** A server that does not say has only containers. */
export function isolationIn(wire?: { isolation?: Isolation } | null): Isolation {
  return wire?.isolation ?? 'container'
}
