// Keeps what is shown up to date. A browser has six connections for all of its tabs, so there is one
// long poll, and a hidden tab asks for nothing.

import { V1, delay, get, getPages } from './api.js'
import { h, refill } from './dom.js'
import { button, problem } from './widgets.js'

const LEAST_GAP = 1000
const RETRY = 3000
const feed = new EventTarget()

/** Settles when `target` has that event, `ms` have passed, or the signal is aborted. */
export function until(signal, { target, event, ms }) {
  return new Promise((resolve) => {
    const over = new AbortController()
    const timer = ms === undefined ? undefined : setTimeout(done, ms)
    function done() {
      clearTimeout(timer)
      over.abort()
      resolve()
    }
    target?.addEventListener(event, done, { signal: over.signal })
    signal.addEventListener('abort', done, { signal: over.signal })
    if (signal.aborted) done()
  })
}

export async function visible(signal) {
  while (document.hidden && !signal.aborted)
    await until(signal, { target: document, event: 'visibilitychange' })
}

/** Runs `work` with a signal that is also aborted when the tab is hidden. */
export async function whileVisible(signal, work) {
  const hidden = new AbortController()
  document.addEventListener('visibilitychange', () => hidden.abort(), { signal: hidden.signal })
  try {
    return await work(AbortSignal.any([signal, hidden.signal]))
  } finally {
    hidden.abort()
  }
}

// A button that is drawn again between the press and the release loses its click.
let pressed = false
for (const type of [
  'pointerdown',
  'pointerup',
  'pointercancel',
  'pointermove',
  'contextmenu',
  'blur',
]) {
  addEventListener(type, (event) => (pressed = event.buttons === 1 && type !== 'contextmenu'))
}

const isSelectedIn = (element) =>
  !getSelection().isCollapsed && element.contains(getSelection().anchorNode)

const waiting = []

/** In order of arrival, so that a busy part of the page starves no other. */
async function turn(signal) {
  const place = {}
  waiting.push(place)
  while (!signal.aborted && (waiting[0] !== place || delay() > 0 || document.hidden)) {
    await until(signal, { ms: 250 })
  }
  waiting.splice(waiting.indexOf(place), 1)
}

/** Settles once there is a cursor, so that whatever is loaded afterwards misses no event. */
export async function follow(signal, onStatus) {
  const next = (query, signal) => get(`${V1}/events/next`, query, signal)
  let { cursor } = await next({ wait: 0 }, signal)
  async function poll() {
    let wait = 30
    while (!signal.aborted) {
      try {
        // The failure may have been a refusal of the cursor, after a backup was restored.
        const query = wait ? { after: cursor, wait } : { wait }
        const answer = await whileVisible(signal, (signal) => next(query, signal))
        // After a flood or a failure, skip to the present and have everything loaded again.
        const missed = answer.events.length >= 100 || wait === 0
        cursor = missed ? (await next({ wait: 0 }, signal)).cursor : answer.cursor
        feed.dispatchEvent(new CustomEvent('events', { detail: missed ? null : answer.events }))
        onStatus(true)
        wait = 30
      } catch (error) {
        if (error.name !== 'AbortError') onStatus(false)
        wait = 0
      }
      await until(signal, { ms: wait ? LEAST_GAP : RETRY })
      await turn(signal)
    }
  }
  poll()
}

export const about =
  (...families) =>
  (event) =>
    families.includes(event.type.split('.')[0])

/**
 * An element that shows `render(await load())`. It loads again after an event that `on` accepts, after
 * `every` ms (which may be a function of what was loaded), and when its `reload` is called. What is
 * `unmetered` needs no API key, and so does not count against the team's rate.
 */
export function live(signal, { load, render, on, every, unmetered }) {
  const notice = h('div')
  const content = h('div.stack', {}, h('p.loading', { role: 'status' }, 'Loading…'))
  const element = h('div.live', {}, notice, content)
  let shown, stale, urgent

  function wake() {
    stale = true
    element.dispatchEvent(new Event('stale'))
  }
  element.reload = () => {
    urgent = true
    wake()
  }
  if (on)
    feed.addEventListener('events', ({ detail }) => (!detail || detail.some(on)) && wake(), {
      signal,
    })

  async function refresh() {
    try {
      const data = await load(signal)
      while (pressed && !signal.aborted) await until(signal, { ms: 100 })
      if (signal.aborted || urgent) return undefined
      const text = JSON.stringify(data)
      if (text !== shown) refill(content, render(data))
      shown = text
      refill(notice)
      return typeof every === 'function' ? every(data) : every
    } catch (error) {
      if (signal.aborted) return undefined
      if (shown === undefined) refill(content)
      refill(notice, problem(error, button('Try again', element.reload)))
      return [400, 403, 404].includes(error.status) ? undefined : RETRY
    }
  }
  async function run() {
    while (!signal.aborted) {
      stale = urgent = false
      const ms = await refresh()
      while (!stale && !signal.aborted) {
        await until(signal, { target: element, event: 'stale', ms })
        if (!isSelectedIn(element)) break // text that is being copied gives way only to an event
      }
      if (urgent) continue
      const asked = new AbortController()
      element.addEventListener('stale', () => urgent && asked.abort(), { signal: asked.signal })
      await (unmetered ? visible : turn)(AbortSignal.any([signal, asked.signal]))
      asked.abort()
    }
  }
  queueMicrotask(run)
  return element
}

/** As `live`, for a route that pages. `extend` may load more about the items. */
export function paged(signal, target, { query, extend, render, ...when }) {
  let pages = 1
  const showMore = () => {
    pages += 1
    element.reload()
  }
  const element = live(signal, {
    ...when,
    async load() {
      const found = await getPages(target, query?.(), pages, signal)
      return { ...found, extra: await extend?.(found.items) }
    },
    render: ({ items, more, extra }) => [
      render(items, extra),
      more && h('p.more', {}, button('Show more', showMore)),
    ],
  })
  return element
}
