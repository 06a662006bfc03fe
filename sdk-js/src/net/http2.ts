/** HTTP/2, for gRPC: one connection to each server, which all calls share. */
import type { ClientHttp2Session } from 'node:http2'
import { connect, isIP, type Socket } from 'node:net'
import tls from 'node:tls'
import { broken, Broken } from './broken.js'
import { type Headers, type Pace, Reply } from './reply.js'
import { originOf, type Route } from './route.js'

const STREAM_WINDOW = 1 << 20
const SESSION_WINDOW = 1 << 30 // or one stream that is not being read would hold up the rest
const STREAMS_PER_SESSION = 50 // half of what most servers allow
const IDLE_MS = 50_000
const CANCEL = 8

interface Connection {
  session: ClientHttp2Session
  socket: Socket
  streams: number
}

const connections = new Map<string, Set<Connection>>()

function dial({ secure, host, port }: Route): Socket {
  if (!secure) return connect({ host, port })
  return tls.connect({ host, port, servername: isIP(host) ? '' : host, ALPNProtocols: ['h2'] })
}

const isOpen = ({ session }: Connection) => !(session.closed || session.destroyed)

async function connectionTo(route: Route): Promise<Connection> {
  const origin = originOf(route)
  const http2 = await import('node:http2')
  const all = connections.get(origin) ?? new Set()
  connections.set(origin, all)
  for (const each of all) {
    if (isOpen(each) && each.streams < STREAMS_PER_SESSION) return taken(each)
  }
  const socket = dial(route)
  const session = http2.connect(origin, {
    createConnection: () => socket,
    settings: { initialWindowSize: STREAM_WINDOW, maxFrameSize: STREAM_WINDOW, enablePush: false },
    maxSessionMemory: 256,
  })
  const connection = { session, socket, streams: 0 }
  all.add(connection)
  session.on('connect', () => session.setLocalWindowSize(SESSION_WINDOW))
  session.on('error', () => {}) // each of its streams has the error too
  session.on('close', () => all.delete(connection))
  session.setTimeout(IDLE_MS, () => close(connection))
  return taken(connection)
}

function taken(connection: Connection): Connection {
  connection.streams++
  connection.session.ref()
  return connection
}

/** A session that is closing waits for the other side to hang up, which a dead one never does. */
function rest(connection: Connection): void {
  if (connection.streams > 0) return
  if (isOpen(connection) && !connection.session.connecting) connection.session.unref()
  else connection.socket.destroy()
}

/** Once its streams have ended. */
function close(connection: Connection): void {
  connection.session.close()
  rest(connection)
}

/** Has later requests dial again, after a sign that the connections may be dead. */
export function retire(route: Route): void {
  connections.get(originOf(route))?.forEach(close)
}

/** One try. Trailers are added to the reply's headers. */
export async function post(
  route: Route,
  target: string,
  headers: Headers,
  body: Uint8Array,
  pace: Pace,
): Promise<Reply> {
  const connection = await connectionTo(route)
  const { session } = connection
  const release = () => {
    connection.streams--
    rest(connection)
  }
  let stream
  try {
    pace.signal?.throwIfAborted()
    stream = session.request({ ...headers, ':method': 'POST', ':path': target })
  } catch (error) {
    release()
    throw pace.signal?.aborted ? error : broken(error as Error)
  }
  const reply = new Reply(pace, () => {
    if (!stream.pending) stream.close(CANCEL)
    stream.destroy() // one that the server has ended would wait for its rest to be read
  })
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
