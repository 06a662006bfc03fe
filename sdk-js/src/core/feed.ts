/** Carries a handle's events to a `for await` loop. Several would share them. */

const ROOM = 16

export class Feed<T> {
  private closed = false
  private readonly readers: (() => void)[] = []
  private wakeWriter?: () => void

  constructor(private queue: T[] = []) {}

  private wakeReaders(): void {
    for (const wake of this.readers.splice(0)) wake()
  }

  /** Resolves once the reader is not far behind, or has gone. */
  async push(item: T): Promise<void> {
    if (this.closed) return
    this.queue.push(item)
    this.wakeReaders()
    if (this.queue.length > ROOM) await new Promise<void>((resolve) => (this.wakeWriter = resolve))
  }

  /** What is queued can still be read. */
  close(): void {
    this.closed = true
    this.wakeReaders()
    this.wakeWriter?.()
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<T, void, undefined> {
    try {
      while (this.queue.length || !this.closed) {
        if (!this.queue.length) await new Promise<void>((resolve) => this.readers.push(resolve))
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
