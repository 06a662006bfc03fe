/** Files' content on its way to a sandbox or a volume. */
import { randomUUID } from 'node:crypto'
import { pipeline, Readable } from 'node:stream'
import { createGzip } from 'node:zlib'
import { type Call, isRetryable } from '../core/call.js'
import { asBytes } from '../core/connection.js'
import { unlessAborted } from '../net/abort.js'
import type { Body } from '../net/reply.js'
import type { UploadData } from './types.js'

/** Content under this size goes in one request. */
export const PIECE = 1 << 20

type Pieces = AsyncGenerator<Uint8Array, void>

const isIterable = (data: unknown): data is AsyncIterable<unknown> =>
  typeof data === 'object' && data !== null && Symbol.asyncIterator in data

export const isStreamed = (data: unknown) => data instanceof Blob || isIterable(data)

/**
 * Takes charge of Node's streams while `work` runs. One that fails before its turn would otherwise
 * end the program, and one that is never finished would stay open.
 */
export async function holding<T>(sources: unknown[], work: () => Promise<T>): Promise<T> {
  const streams = sources.filter((each) => each instanceof Readable)
  for (const stream of streams) stream.on('error', () => {}) // reading it throws that too
  try {
    return await work()
  } finally {
    for (const stream of streams) if (!stream.readableEnded) stream.destroy()
  }
}

async function* piecesOf(call: Call, data: unknown): Pieces {
  const parts = data instanceof Blob ? data.stream() : isIterable(data) ? data : [data]
  for await (const part of parts) {
    const bytes = asBytes(call, part)
    for (let at = 0; at < bytes.length; at += PIECE) {
      const piece = bytes.subarray(at, at + PIECE)
      // A source may refill its buffer while the socket or gzip still holds it.
      yield isIterable(data) ? Buffer.from(piece) : piece
    }
  }
}

export async function* compressed(pieces: AsyncIterable<Uint8Array>): Pieces {
  yield* pipeline(pieces, createGzip({ level: 1, chunkSize: 256 << 10 }), () => {})
}

/** `send` makes one try, with the body that it is given. */
export async function deliver<T>(
  call: Call,
  given: UploadData,
  gzip: boolean | undefined,
  send: (body: Body) => Promise<T>,
): Promise<T> {
  const data = isStreamed(given) ? given : asBytes(call, given)
  if (data instanceof Uint8Array && data.length < PIECE && !gzip) {
    return call.retrying(() => send(data))
  }
  const content = () => (gzip ? compressed(piecesOf(call, data)) : piecesOf(call, data))
  let rest = content()
  let head: Uint8Array[] = []
  let pastHead = false

  async function* body(): Pieces {
    const own = rest
    call.progress()
    yield* head
    pastHead = true
    for await (const piece of own) {
      call.progress()
      yield piece
    }
    call.progress()
  }

  async function once(): Promise<T> {
    try {
      return await send(body())
    } catch (problem) {
      if (!pastHead || !isRetryable(problem)) throw problem
      if (isIterable(data)) {
        const hint = 'A stream cannot be sent twice. A Blob can: see `fs.openAsBlob`.'
        throw Object.assign(call.final(problem), { hint })
      }
      rest = content()
      head = []
      throw problem
    }
  }

  try {
    for (let size = 0; size < PIECE;) {
      const next = await unlessAborted(rest.next(), call.signal)
      call.progress()
      if (next.done) return await call.retrying(() => send(Buffer.concat(head)))
      head.push(next.value)
      size += next.value.length
    }
    return await call.retrying(once)
  } finally {
    // This closes the caller's stream. It may be waiting for data, so it is not awaited.
    rest.return().catch(() => {})
  }
}

/** The server unescapes a form's file names, so one that looks escaped travels alone. */
export const fitsInForm = (path: string) => /^[^%"\\\p{Cc}]+$/u.test(path)

export function formOf(files: [path: string, content: Uint8Array][]) {
  const boundary = randomUUID()
  const parts = files.flatMap(([path, content]) => [
    Buffer.from(
      `--${boundary}\r\nContent-Disposition: form-data; name="file"; filename="${path}"\r\n\r\n`,
    ),
    content,
    Buffer.from('\r\n'),
  ])
  const body = Buffer.concat([...parts, Buffer.from(`--${boundary}--\r\n`)])
  return { body, type: `multipart/form-data; boundary=${boundary}` }
}
