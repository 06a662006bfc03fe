/** Carries a handle's events to one `for await` loop. */

const ROOM = 16

export class Feed<T> {
  private closed = false
  private wakeReader?: () => void
  private wakeWriter?: () => void

  constructor(private queue: T[] = []) {}

  /** Resolves once the reader is not far behind, or has gone. */
  async push(item: T): Promise<void> {
    if (this.closed) return
    this.queue.push(item)
    this.wakeReader?.()
    if (this.queue.length > ROOM) await new Promise<void>((resolve) => (this.wakeWriter = resolve))
  }

  /** What is queued can still be read. */
  close(): void {
    this.closed = true
    this.wakeReader?.()
    this.wakeWriter?.()
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<T, void, undefined> {
    try {
      while (this.queue.length || !this.closed) {
        if (!this.queue.length) await new Promise<void>((resolve) => (this.wakeReader = resolve))
        const items = this.queue
        this.queue = []
        this.wakeWriter?.()
        yield* items
      }
    } finally {
      this.close()
    }
  }
}
