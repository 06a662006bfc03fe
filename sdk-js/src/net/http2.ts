/** HTTP/2, for gRPC: one connection to each server, which all calls share. */
import type { ClientHttp2Session } from 'node:http2'
import { broken, Broken } from './broken.js'
import { type Headers, type Pace, Reply } from './reply.js'
import { originOf, type Route } from './route.js'

const STREAM_WINDOW = 1 << 20
const SESSION_WINDOW = 1 << 30 // or one stream that is not being read would hold up the rest
const STREAMS_PER_SESSION = 50 // half of what most servers allow
const IDLE_MS = 50_000

interface Connection {
  session: ClientHttp2Session
  streams: number
}

const connections = new Map<string, Set<Connection>>()

async function connectionTo(origin: string): Promise<Connection> {
  const http2 = await import('node:http2')
  const all = connections.get(origin) ?? new Set()
  connections.set(origin, all)
  for (const each of all) {
    const usable = !(each.session.closed || each.session.destroyed)
    if (usable && each.streams < STREAMS_PER_SESSION) return taken(each)
  }
  const session = http2.connect(origin, {
    settings: { initialWindowSize: STREAM_WINDOW, maxFrameSize: STREAM_WINDOW, enablePush: false },
    maxSessionMemory: 256,
  })
  const connection = { session, streams: 0 }
  all.add(connection)
  session.on('connect', () => session.setLocalWindowSize(SESSION_WINDOW))
  session.on('error', () => {}) // each of its streams has the error too
  session.on('close', () => all.delete(connection))
  session.setTimeout(IDLE_MS, () => session.close())
  return taken(connection)
}

function taken(connection: Connection): Connection {
  connection.streams++
  connection.session.ref()
  return connection
}

/** Has later requests dial again, after a sign that the connections may be dead. */
export function retire(route: Route): void {
  for (const { session } of connections.get(originOf(route)) ?? []) session.close()
}

/** One try. Trailers are added to the reply's headers. */
export async function post(
  route: Route,
  target: string,
  headers: Headers,
  body: Uint8Array,
  pace: Pace,
): Promise<Reply> {
  const connection = await connectionTo(originOf(route))
  const { session } = connection
  const release = () => {
    if (--connection.streams > 0) return
    if (session.connecting) session.destroy()
    else session.unref()
  }
  let stream
  try {
    pace.signal?.throwIfAborted()
    stream = session.request({ ...headers, ':method': 'POST', ':path': target })
  } catch (error) {
    release()
    throw pace.signal?.aborted ? error : broken(error as Error)
  }
  const reply = new Reply(pace, () => (session.connecting ? stream.destroy() : stream.close(8)))
  stream.on('response', (fields) => reply.begin(fields[':status'] ?? 500, fields, stream))
  stream.on('trailers', (fields: object) => Object.assign(reply.headers, fields))
  stream.on('error', (error: Error) => reply.fail(broken(error)))
  stream.on('close', () => {
    release()
    reply.fail(new Broken('its stream was reset'))
  })
  stream.end(body)
  return reply.begun()
}
