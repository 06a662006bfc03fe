// The control plane, and the session with which it is called. Addresses are relative, so that a
// reverse proxy may put the server under a path. No cookie is ever sent: sandboxes' pages can set them.

export const V1 = 'sandlot/v1'
const SHARE_OF_RATE = 1 / 4
const MINUTE = 60_000

export class Refusal extends Error {
  /** `status` is 0 if there was no answer. */
  constructor(status, message, code) {
    super(message)
    Object.assign(this, { status, code })
  }
}

/** Holds `identity`, and announces `ended` when the server no longer takes it. */
export const session = new EventTarget()
export const isSignedIn = () => sessionStorage.getItem('session') !== null
export const isAdmin = () => session.identity.key.admin
export const actFor = (team) => sessionStorage.setItem('team', team)

/** A template tag that escapes each value. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent))

export function withQuery(target, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values].flat().map((value) => [name, value]),
  )
  const text = new URLSearchParams(
    pairs.filter(([, value]) => value != null && value !== ''),
  ).toString()
  return text ? `${target}?${text}` : target
}

export async function send(target, options) {
  const response = await fetch(target, {
    credentials: 'omit',
    cache: 'no-store',
    ...options,
  }).catch((error) => {
    throw error.name === 'AbortError' ? error : new Refusal(0, 'the server cannot be reached')
  })
  if (response.ok) return response
  if (response.status === 429)
    restUntil = Date.now() + 1000 * (Number(response.headers.get('retry-after')) || 0)
  const said = await response.json().catch(() => ({}))
  throw new Refusal(
    response.status,
    said.message ?? `the server answered ${response.status}`,
    said.code,
  )
}

let spentUntil = 0
let restUntil = 0

/** How long what nobody asked for must wait, so as to leave most of the team's rate to its programs. */
export const delay = () => Math.max(spentUntil - MINUTE, restUntil) - Date.now()

function spend() {
  const rate = session.identity && !isAdmin() && session.identity.team.limits.requestsPerMinute
  if (rate) spentUntil = Math.max(spentUntil, Date.now()) + MINUTE / (rate * SHARE_OF_RATE)
}

async function request(method, target, { query, body, signal } = {}) {
  const token = sessionStorage.getItem('session')
  const headers = { 'X-API-Key': token ?? '', 'Sandlot-Team': sessionStorage.getItem('team') ?? '' }
  if (body) headers['Content-Type'] = 'application/json'
  spend()
  try {
    return await send(withQuery(target, query), {
      method,
      headers,
      signal,
      body: JSON.stringify(body),
    })
  } catch (error) {
    if (error.status === 401 && token && token === sessionStorage.getItem('session'))
      forget(error.message)
    throw error
  }
}

export async function call(method, target, options) {
  const response = await request(method, target, options)
  return response.status === 204 ? null : response.json()
}

export const get = (target, query, signal) => call('GET', target, { query, signal })
export const post = (target, body) => call('POST', target, { body })
export const remove = (target) => call('DELETE', target)

export async function getPages(target, query, pages, signal) {
  const items = []
  let nextToken
  do {
    const response = await request('GET', target, { query: { ...query, nextToken }, signal })
    items.push(...(await response.json()))
    nextToken = response.headers.get('x-next-token')
  } while (nextToken && --pages > 0)
  return { items, more: Boolean(nextToken) }
}

export async function identify(signal) {
  return (session.identity = await get(`${V1}/identity`, {}, signal))
}

/** Takes a key or a ticket, and keeps neither. */
export async function signIn(credential) {
  if (!/^[!-~]{1,4096}$/.test(credential)) throw new Refusal(401, 'that is not an API key')
  const response = await send(`${V1}/dashboard/sessions`, {
    method: 'POST',
    headers: { 'X-API-Key': credential },
  })
  const { token, team } = await response.json()
  sessionStorage.setItem('session', token)
  actFor(team)
}

export async function signOut() {
  let problem
  actFor('') // which works even if that team has been deleted
  await remove(`${V1}/dashboard/sessions/current`).catch((error) => {
    problem = `this tab has signed out, but the server was not told: ${error.message}`
  })
  if (isSignedIn()) forget(problem)
}

function forget(reason) {
  sessionStorage.clear()
  session.identity = null
  session.dispatchEvent(new CustomEvent('ended', { detail: reason }))
}
