/** One try of a request, and the forms that arguments take on the wire. */
import * as http1 from '../net/http1.js'
import type { Body, Headers, Reply } from '../net/reply.js'
import { originOf, type Route } from '../net/route.js'
import { answered, type Call } from './call.js'
import { fromResponse, stranger } from './failures.js'

export const MAX_REPLY = 256 << 20
const MAX_REFUSAL = 1 << 20

export type Query = Record<string, string | string[] | number | boolean | null | undefined>

/** One try of a request to a sandbox or a volume, which adds its credentials. */
export type Sender = (
  call: Call,
  method: string,
  target: string,
  headers?: Headers,
  body?: Body,
) => Promise<Reply>

export async function refusalOf(call: Call, reply: Reply): Promise<Error> {
  const body = (await reply.readAll(MAX_REFUSAL)).toString()
  return fromResponse(call, reply.status, body, reply.header('retry-after'))
}

/** Any status but success is thrown. */
export async function send(
  call: Call,
  route: Route,
  method: string,
  target: string,
  headers: Headers,
  body?: Body,
): Promise<Reply> {
  const began = performance.now()
  call.route = route
  const reply = await http1.request(route, method, target, headers, body, call)
  answered.add(originOf(route))
  log(call, method, target, reply, began)
  if (reply.status >= 300) throw await refusalOf(call, reply)
  return reply
}

export function log(call: Call, method: string, target: string, reply: Reply, began: number): void {
  const took = performance.now() - began
  call.config.logger?.debug?.(
    `${call.operation}: ${method} ${target.split('?')[0]}: ${reply.status} in ${took.toFixed(1)} ms`,
  )
}

/** `parse` throws on what is not of its shape. */
export async function readJson<Wire, T>(call: Call, reply: Reply, parse: (wire: Wire) => T) {
  const body = await reply.readAll(MAX_REPLY)
  try {
    return parse((reply.status === 204 ? undefined : JSON.parse(body.toString())) as Wire)
  } catch {
    throw stranger(call)
  }
}

export function requireType(call: Call, reply: Reply, wanted: string): void {
  if (reply.header('content-type') === wanted) return
  reply.close()
  throw stranger(call)
}

export const noResult = (): void => {}

/** Throws on what is no date, and so makes a parser check that it has the right object. */
export function dateOf(text: string): Date {
  const date = new Date(text)
  if (Number.isNaN(date.getTime())) throw new TypeError('not a date')
  return date
}

export const optionalDate = (text?: string | null) => (text ? dateOf(text) : undefined)

export function asJson(call: Call, value: unknown): Buffer {
  const strictly = (key: string, each: unknown) => {
    if (each instanceof Map) return Object.fromEntries(each) as unknown
    if (typeof each === 'number' && !Number.isFinite(each)) throw new Error(`${key} is ${each}`)
    return each
  }
  try {
    return Buffer.from(JSON.stringify(value, strictly))
  } catch (error) {
    throw call.invalid(`an argument cannot be sent: ${(error as Error).message}`)
  }
}

export function asBytes(call: Call, data: unknown): Uint8Array {
  if (typeof data === 'string') return Buffer.from(data)
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength)
  if (data instanceof ArrayBuffer) return new Uint8Array(data)
  throw call.invalid(`data must be a string or bytes, not ${data === null ? 'null' : typeof data}`)
}

export function text(call: Call, value: unknown, name: string): string {
  if (typeof value !== 'string') throw call.invalid(`${name} must be a string, not ${typeof value}`)
  // With the u flag, this matches only half of a pair.
  if (/\p{Surrogate}/u.test(value)) throw call.invalid(`${name} must be valid Unicode`)
  return value
}

/** An id or a name, as one segment of a path. Dots alone would make it another route. */
export function segment(call: Call, value: unknown, name: string): string {
  const given = text(call, value, name)
  if (/^\.*$|\p{Cc}/u.test(given)) throw call.invalid(`${JSON.stringify(given)} cannot be ${name}`)
  return encodeURIComponent(given)
}

export function query(call: Call, parameters: Query = {}): string {
  const pairs = Object.entries(parameters).flatMap(([name, value]) =>
    value == null ? [] : `${name}=${encodeURIComponent(text(call, String(value), name))}`,
  )
  return pairs.length ? `?${pairs.join('&')}` : ''
}
