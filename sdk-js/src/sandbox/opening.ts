/** The calls whose answer is the way into a sandbox: create, connect and fork. */
import { Busy, Call } from '../core/call.js'
import { control, type Wire } from '../core/control.js'
import { fromResponse, hasCode } from '../core/failures.js'
import { Link } from '../core/link.js'
import { checkedHeaders, type ConnectionOpts } from '../core/options.js'
import { SandboxNotFoundError, TemplateNotFoundError, VolumeNotFoundError } from '../errors.js'
import { awaitFirstBuild } from '../template/first-use.js'
import {
  keepsMemory,
  lifetime,
  newSandbox,
  resumeFields,
  type SandboxConnectOpts,
  type SandboxForkOpts,
  type SandboxOpts,
} from './options.js'
import { Previews } from './urls.js'

const MAX_FORKS = 100
export const SAVING_HINTS = { unsupported: "To keep only its files, pass mode: 'filesystem'." }

/** What a sandbox's constructor is given. A subclass passes it on. */
export interface Opened {
  link: Link
  previews: Previews
}

function opener(call: Call) {
  return (wire: Wire['Sandbox']): Opened => {
    const link = new Link(call.config, wire)
    return { link, previews: new Previews(link, wire) }
  }
}

/** A call to the control plane about one sandbox, and the path that names it. */
export async function about(sandboxId: string, name: string, opts: ConnectionOpts, hints = {}) {
  const telling = { sandboxId, missing: SandboxNotFoundError, hints }
  return { call: await Call.to(opts, `Sandbox.${name}`, telling), path: { sandbox_id: sandboxId } }
}

export async function create(template: string, opts: SandboxOpts): Promise<Opened> {
  const call = await Call.to(opts, 'Sandbox.create', { missing: TemplateNotFoundError })
  const body = call.checking(() => {
    if (opts.idempotencyKey != null) {
      call.key = checkedHeaders({ idempotencyKey: opts.idempotencyKey }).idempotencykey ?? ''
    }
    return newSandbox(template, opts)
  })
  // It may have memory to restore, or a kernel to fetch and boot.
  if (template !== 'base' || body.isolation === 'microvm') call.expectSilence()
  const request = (headers = {}) =>
    control(call, 'post', '/v2/sandboxes', { body, headers }, opener(call))
  try {
    return await request({ 'sandlot-wait': 'false' }).catch(async (error) => {
      if (!hasCode(error, 'template_building')) throw error
      await awaitFirstBuild(call, template, opts.onBuildLogs)
      call.progress()
      return request()
    })
  } catch (error) {
    if (!(error instanceof TemplateNotFoundError && error.message.startsWith('volume ')))
      throw error
    throw call.error(VolumeNotFoundError, error.message, { statusCode: 404 })
  }
}

export async function connect(sandboxId: string, opts: SandboxConnectOpts): Promise<Opened> {
  const { call, path } = await about(sandboxId, 'connect', opts)
  const body = call.checking(() => resumeFields(opts))
  call.expectSilence()
  return control(call, 'post', '/v2/sandboxes/{sandbox_id}/connect', { path, body }, opener(call))
}

export async function fork(sandboxId: string, opts: SandboxForkOpts): Promise<(Opened | Error)[]> {
  const { call, path } = await about(sandboxId, 'fork', opts, SAVING_HINTS)
  const { count = 1 } = opts
  if (!Number.isInteger(count) || count < 1 || count > MAX_FORKS) {
    throw call.invalid(`count must be a whole number from 1 to ${MAX_FORKS}`)
  }
  const body = call.checking(() => ({
    count,
    timeout: lifetime(opts.timeoutMs),
    memory: keepsMemory(opts),
  }))
  call.expectSilence()
  call.holdsOn = true
  const outcome = ({ sandbox, error }: Wire['Forked']) => {
    if (sandbox) return opener(call)(sandbox)
    // The source was found, so a 404 here is about something else.
    const own = new Call(call.config, call.operation, {}, { sandboxId })
    const failure = fromResponse(own, error?.code ?? 500, JSON.stringify(error))
    return failure instanceof Busy ? failure.error : failure
  }
  return control(call, 'post', '/sandboxes/{sandbox_id}/fork', { path, body }, (wire) =>
    wire.map(outcome),
  )
}
