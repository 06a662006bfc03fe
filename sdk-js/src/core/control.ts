/** Calls to the control plane, typed by spec/openapi.json. */
import type { components, paths } from '../gen/control.js'
import type { Headers, Reply } from '../net/reply.js'
import type { Call } from './call.js'
import { asJson, query, type Query, readJson, segment, send } from './connection.js'

export type Wire = components['schemas']

type Method = 'get' | 'post' | 'put' | 'patch' | 'delete'
type Json<T> = T extends { content: { 'application/json': infer Content } } ? Content : undefined
type Answer<Operation> = Operation extends { responses: infer By }
  ? Json<By[keyof By & (200 | 201 | 202 | 204)]>
  : never
type Request<Operation> = Operation extends {
  parameters: { path?: infer Path; query?: infer Parameters }
  requestBody?: infer Content
}
  ? { query?: Parameters; body?: Json<Content>; headers?: Headers } & (Path extends object
      ? { path: Path }
      : { path?: undefined })
  : never

/** With retries. `parse` throws on what is not of its shape. */
export async function control<M extends Method, P extends keyof paths, T>(
  call: Call,
  method: M,
  route: P,
  request: Request<paths[P][M]>,
  parse: (wire: Answer<paths[P][M]>, reply: Reply) => T,
): Promise<T> {
  const { config } = call
  const given = request as { path?: Query; query?: Query; body?: unknown; headers?: Headers }
  const path = route.replace(/\{(\w+)\}/g, (_, name: string) =>
    segment(call, given.path?.[name], name === 'sandbox_id' ? "a sandbox's id" : 'a name or an id'),
  )
  const target = path + query(call, given.query)
  const body = given.body === undefined ? undefined : asJson(call, given.body)
  const headers = {
    ...config.headers,
    ...given.headers,
    ...(body && { 'content-type': 'application/json' }),
    'x-api-key': config.apiKey,
    'idempotency-key': call.key,
  }
  return call.retrying(async () => {
    const reply = await send(call, config.routes.api, method.toUpperCase(), target, headers, body)
    return readJson(call, reply, (wire: Answer<paths[P][M]>) => parse(wire, reply))
  })
}
