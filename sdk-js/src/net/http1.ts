/** HTTP/1.1, on connections that are kept for the next request. */
import http from 'node:http'
import https from 'node:https'
import type { Socket } from 'node:net'
import { broken, Broken } from './broken.js'
import { type Body, type Headers, type Pace, Reply } from './reply.js'
import type { Route } from './route.js'

// The timeout is below the 60 s after which many load balancers forget a connection.
const KEPT = { keepAlive: true, maxFreeSockets: 128, timeout: 50_000, noDelay: true }
const agents = new Map<string, Promise<http.Agent>>()

async function makeAgent({ proxy, secure }: Route, tunnel: boolean): Promise<http.Agent> {
  if (!proxy) return secure ? new https.Agent(KEPT) : new http.Agent(KEPT)
  // These are slow to load, and few programs need them.
  if (proxy.protocol.startsWith('socks')) {
    return new (await import('socks-proxy-agent')).SocksProxyAgent(proxy, { keepAlive: true })
  }
  if (secure || tunnel) return new (await import('https-proxy-agent')).HttpsProxyAgent(proxy, KEPT)
  // Many proxies hang up after each answer without saying that they will.
  return new (await import('http-proxy-agent')).HttpProxyAgent(proxy)
}

function agentFor(route: Route, tunnel: boolean): Promise<http.Agent> {
  const key = `${route.secure} ${tunnel} ${route.proxy?.href}`
  const agent = agents.get(key) ?? makeAgent(route, tunnel)
  agents.set(key, agent)
  return agent
}

async function open(route: Route, method: string, target: string, headers: Headers, pace: Pace) {
  // A proxy that reads the request would drop an upgrade.
  const agent = await agentFor(route, 'upgrade' in headers)
  pace.signal?.throwIfAborted()
  const { host, port, prefix } = route
  const options = { agent, host, port, method, path: prefix + target, headers }
  const request = (route.secure ? https : http).request(options)
  const reply = new Reply(pace, () => request.destroy())
  request.on('error', (error) => reply.fail(broken(error)))
  request.on('response', (response) => {
    response.on('error', () => reply.fail(new Broken('its answer was cut short')))
    // A refusal can come before all of the body has gone.
    response.on('end', () => request.writableEnded || request.destroy())
    reply.begin(response.statusCode ?? 500, response.headers, response)
  })
  return { request, reply }
}

async function pump(request: http.ClientRequest, reply: Reply, body: AsyncIterable<Uint8Array>) {
  let resume = () => {}
  request.on('drain', () => resume()).on('close', () => resume())
  reply.setUntimed(true)
  for await (const piece of body) {
    reply.setUntimed(false)
    if (!reply.settled && !request.write(piece)) await new Promise<void>((go) => (resume = go))
    if (reply.settled) return
    reply.setUntimed(true)
  }
  reply.setUntimed(false)
  request.end()
}

/** One try. Throws `Broken`, the signal's reason, or whatever `body` throws. */
export async function request(
  route: Route,
  method: string,
  target: string,
  headers: Headers,
  body: Body | undefined,
  pace: Pace,
): Promise<Reply> {
  const sized = body instanceof Uint8Array && { 'content-length': String(body.length) }
  const { request, reply } = await open(route, method, target, { ...headers, ...sized }, pace)
  if (body === undefined || body instanceof Uint8Array) request.end(body)
  else pump(request, reply, body).catch((error) => reply.fail(error))
  return reply.begun()
}

/** One try. Gives the connection if the server switches protocols, and otherwise its answer. */
export async function upgrade(
  route: Route,
  target: string,
  headers: Headers,
  protocol: string,
  pace: Pace,
): Promise<Socket | Reply> {
  const fields = { ...headers, connection: 'upgrade', upgrade: protocol }
  const { request, reply } = await open(route, 'GET', target, fields, pace)
  let switched: Socket | undefined
  request.on('upgrade', (response, socket, early) => {
    socket.setTimeout(0).unshift(early)
    switched = socket
    reply.begin(101, response.headers)
  })
  request.end()
  await reply.begun()
  return switched ?? reply
}
