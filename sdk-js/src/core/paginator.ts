/** Lists that come a page at a time. */
import { SandboxError } from '../errors.js'
import type { Reply } from '../net/reply.js'
import { Call, type Telling } from './call.js'
import { type ConnectionOpts, merged } from './options.js'

export interface PageOpts extends ConnectionOpts {
  /** Of each page: 100 at most. */
  limit?: number
  /** Where to begin, from an earlier paginator. */
  nextToken?: string
}

/** Iterate over it with `for await`, or call `nextItems` while `hasNext` is true. */
export abstract class Paginator<T, Opts extends PageOpts = PageOpts> implements AsyncIterable<T> {
  protected abstract readonly operation: string
  protected readonly telling: Telling = {}
  readonly #opts: Opts
  #more = true
  #token?: string

  constructor(opts?: Opts) {
    this.#opts = { ...opts } as Opts
    this.#token = opts?.nextToken
  }

  get hasNext(): boolean {
    return this.#more
  }

  /** Where the next page begins, for a later `list`. */
  get nextToken(): string | undefined {
    return this.#token
  }

  protected abstract page(
    call: Call,
    opts: Opts,
    paging: { limit?: number; nextToken?: string },
  ): Promise<T[]>

  /** A parser for `control` that also turns the page. */
  protected each<Item>(parse: (wire: Item) => T): (wire: Item[], reply: Reply) => T[] {
    return (wire, reply) => {
      const items = wire.map(parse)
      this.#token = reply.header('x-next-token') || undefined
      this.#more = this.#token !== undefined
      return items
    }
  }

  /** Fetches the next page. It throws if there is none. */
  async nextItems(opts?: ConnectionOpts): Promise<T[]> {
    const signal = opts?.signal ?? this.#opts.signal
    const call = await Call.to(
      { ...merged(this.#opts, opts), signal },
      this.operation,
      this.telling,
    )
    if (!this.#more) {
      const details = { code: 'closed', hint: 'Check `hasNext` first.' }
      throw call.error(this.telling.refusal ?? SandboxError, 'No more items to fetch', details)
    }
    return this.page(call, this.#opts, { limit: this.#opts.limit, nextToken: this.#token })
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<T, void, undefined> {
    while (this.#more) yield* await this.nextItems()
  }
}
