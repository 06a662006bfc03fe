/** Listening to an `AbortSignal`. */

export const LONGEST_TIMER = 2 ** 31 - 1

// Node warns of a leak at a signal's eleventh listener, and one signal may stop hundreds of calls.
const listeners = new WeakMap<AbortSignal, Set<() => void>>()

/** Returns what ends the listening. The caller has checked that it is not yet aborted. */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (!signal) return () => {}
  const all = listeners.get(signal) ?? new Set()
  if (!listeners.has(signal)) {
    listeners.set(signal, all)
    signal.addEventListener('abort', () => all.forEach((each) => each()), { once: true })
  }
  all.add(listener)
  return () => all.delete(listener)
}

/** Settles as `work` does, unless the signal comes first. */
export async function unlessAborted<T>(work: Promise<T>, signal?: AbortSignal): Promise<T> {
  if (!signal) return work
  let forget = () => {}
  try {
    const aborted = new Promise<void>((resolve) => {
      if (signal.aborted) resolve()
      else forget = onAbort(signal, resolve)
    })
    await Promise.race([work, aborted])
    signal.throwIfAborted()
    return await work
  } finally {
    forget()
  }
}

export async function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  let timer
  try {
    for (let left = ms; left >= 0; left -= LONGEST_TIMER) {
      const part = Math.min(left, LONGEST_TIMER)
      await unlessAborted(new Promise((resolve) => (timer = setTimeout(resolve, part))), signal)
    }
  } finally {
    clearTimeout(timer)
  }
}
