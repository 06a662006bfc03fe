/** The server's refusals, in REST's and RPC's shapes, as the SDK's errors. */
import * as errors from '../errors.js'
import { Busy, type Call, Interrupted, Throttled } from './call.js'

export const PAUSED = 'sandbox_paused'

// An RPC's error has no room for an `error_code`, so these are told by their words.
const GONE = 'was not found'
const IS_PAUSED = 'is paused'
const INTERRUPTED = 'was interrupted'

const STATUSES: Record<number, string> = {
  400: 'invalid_argument',
  401: 'unauthenticated',
  403: 'permission_denied',
  404: 'not_found',
  408: 'deadline_exceeded',
  409: 'failed_precondition',
  410: 'gone',
  412: 'aborted',
  413: 'invalid_argument',
  429: 'resource_exhausted',
  507: 'no_space',
}
const BUSY: Record<number, errors.ErrorClass> = {
  429: errors.RateLimitError,
  502: errors.SandboxUnreachableError,
  503: errors.ServiceBusyError,
  504: errors.SandboxUnreachableError,
}
const PAUSED_KINDS: Record<number, errors.ErrorClass> = {
  404: errors.SandboxNotFoundError,
  409: errors.SandboxError,
}
const KINDS = new Map<string, errors.ErrorClass>([
  ['invalid_argument', errors.InvalidArgumentError],
  ['unauthenticated', errors.AuthenticationError],
  ['deadline_exceeded', errors.TimeoutError],
  ['resource_exhausted', errors.RateLimitError],
  ['no_space', errors.NotEnoughSpaceError],
  ['unimplemented', errors.UnsupportedError],
  ['unsupported', errors.UnsupportedError],
])
const HINTS = new Map([
  ['aborted', 'Try again once nothing is writing to it.'],
  ['already_exists', 'Choose another name, or remove what is there.'],
  ['failed_precondition', 'Put right what the message describes, then call again.'],
  ['idempotency_request_mismatch', 'Use a new `idempotencyKey` for each different request.'],
  ['out_of_range', 'Read sooner or faster, or have the sandbox write to a file.'],
  ['permission_denied', 'Not even root may do this there.'],
  ['restore_failed', "To start it from its files alone, call `connect({ onResume: 'reboot' })`."],
  [PAUSED, 'Resume it with `connect()`.'],
])

const TEAM_HINTS = new Map([
  ['rate_limited', 'Make fewer calls at once, or pass a larger `requestTimeoutMs` to wait longer.'],
  [
    'team_limit',
    'End or delete what the team no longer needs (`sandlot team info` shows its usage), or have an administrator raise the limit with `sandlot team update`.',
  ],
])
const DENIAL_HINTS = new Map([
  [
    'address_not_allowed',
    "Use a public address, or have the server's operator add this one to `caller_allow`.",
  ],
  [
    'admin_required',
    "Use an administrator's key, such as the one that `sandlot env` prints on the server.",
  ],
])

export const hasCode = (error: unknown, code: string): error is errors.SandlotError =>
  error instanceof errors.SandlotError && error.code === code

/** `code` is one of Connect's, or an `error_code`. */
export function fromCode(call: Call, code: string, message: string, statusCode?: number) {
  const isGone = code === 'unavailable' && message.includes(GONE)
  if (code === PAUSED || (isGone && message.includes(IS_PAUSED))) {
    const kind = PAUSED_KINDS[statusCode ?? 0] ?? errors.SandboxNotRunningError
    return call.error(kind, message, { code: PAUSED, hint: HINTS.get(PAUSED), statusCode })
  }
  if (isGone) return call.error(errors.SandboxNotRunningError, message, { statusCode })
  if (code === 'unavailable' || code === 'canceled') {
    const error = call.error(errors.SandboxUnreachableError, message, { statusCode })
    return message.includes(INTERRUPTED) ? new Interrupted(error) : new Busy(error)
  }
  if (TEAM_HINTS.has(code)) {
    return call.error(errors.RateLimitError, message, {
      code,
      hint: TEAM_HINTS.get(code),
      statusCode,
    })
  }
  // Any call can be for a team that is not there, which must not pass for a missing sandbox.
  if (code === 'team_not_found') {
    return call.error(errors.TeamNotFoundError, message, { statusCode })
  }
  const { refusal } = call.telling
  if (DENIAL_HINTS.has(code)) {
    const details = { code: 'permission_denied', hint: DENIAL_HINTS.get(code), statusCode }
    return call.error(refusal ?? errors.SandboxError, message, details)
  }
  if (refusal && !['not_found', 'unauthenticated', 'resource_exhausted'].includes(code)) {
    const reason = message.includes('already exists') ? 'already_exists' : code
    const hint = KINDS.get(reason)?.defaults[2] ?? HINTS.get(reason)
    return call.error(refusal, message, { code: reason, hint, statusCode })
  }
  const kind = code === 'not_found' ? call.missing : KINDS.get(code)
  if (kind) return call.error(kind, message, { statusCode })
  return call.failed(message, { code, hint: HINTS.get(code), statusCode })
}

function said(body: string): { code: unknown; message: string } | undefined {
  try {
    const { code, error_code, message } = JSON.parse(body) as Record<string, unknown>
    return code && typeof message === 'string' ? { code: error_code || code, message } : undefined
  } catch {
    return undefined
  }
}

function retryAfterMs(value: string): number {
  return (/^\d+$/.test(value) ? Number(value) * 1000 : Date.parse(value) - Date.now()) || 0
}

export function fromResponse(call: Call, statusCode: number, body: string, retryAfter = '') {
  const { code, message = `${call.route.authority} answered with HTTP status ${statusCode}` } =
    said(body) ?? {}
  if (typeof code === 'string') {
    const failure = fromCode(call, code, message, statusCode)
    return hasCode(failure, 'rate_limited')
      ? new Throttled(failure, retryAfterMs(retryAfter))
      : failure
  }
  if (statusCode === 502 && code && message.includes(GONE)) {
    return fromCode(call, 'unavailable', message, statusCode)
  }
  const busy = BUSY[statusCode]
  if (busy) {
    const error = call.error(busy, message, { statusCode })
    if (statusCode === 503 && message.includes(INTERRUPTED)) return new Interrupted(error)
    return new Busy(error, retryAfterMs(retryAfter))
  }
  // A proxy's 404 must not pass for a missing file or sandbox.
  if (!code) return stranger(call, message, statusCode)
  return fromCode(call, STATUSES[statusCode] ?? 'internal', message, statusCode)
}

export function stranger(
  call: Call,
  message = `${call.route.authority} did not answer as a Sandlot server does`,
  statusCode?: number,
) {
  const hint = 'Check that the URL, and any proxy on the way, leads to a Sandlot server.'
  return call.error(errors.SandboxError, message, { code: 'bad_response', hint, statusCode })
}
