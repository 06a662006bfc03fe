import { h, svg } from './dom.js'
import { bytes, clock, percent } from './format.js'

const WIDTH = 300
const HEIGHT = 100

// The axis ends at a round number above the peak, so that small values show.
export const PERCENT = {
  show: percent,
  roundUp: (value) => [10, 20, 50].find((top) => top >= value) ?? 100,
}
export const BYTES = {
  show: bytes,
  roundUp: (value) => 2 ** Math.max(24, Math.ceil(Math.log2(value))),
}

/** `points` are `[milliseconds, value]`, oldest first, and there is at least one. */
export function chart(title, points, most, { show, roundUp }) {
  const [first, last] = [points[0], points.at(-1)]
  const peak = Math.max(...points.map(([, value]) => value))
  const top = Math.max(peak, Math.min(most, roundUp(peak * 1.1)))
  const x = (time) => (WIDTH * (time - first[0])) / (last[0] - first[0] || 1)
  const y = (value) => HEIGHT * (1 - value / top)
  const line = `M${points.map(([time, value]) => `${x(time)},${y(value)}`).join('L')}H${WIDTH}`

  const limit = `of ${show(most)}`
  const reading = h('strong', {}, show(last[1]))
  const note = h('span.muted', {}, limit)
  const cursor = svg('path', { class: 'cursor' })
  function onpointermove(event) {
    const box = picture.getBoundingClientRect()
    const distance = ([time]) =>
      Math.abs(x(time) - (WIDTH * (event.clientX - box.left)) / box.width)
    const [time, value] = points.reduce((best, each) =>
      distance(each) < distance(best) ? each : best,
    )
    cursor.setAttribute('d', `M${x(time)},0V${HEIGHT}`)
    reading.textContent = show(value)
    note.textContent = `at ${clock(time)}`
  }
  function onpointerleave() {
    cursor.removeAttribute('d')
    reading.textContent = show(last[1])
    note.textContent = limit
  }
  const label = `${title}: ${show(last[1])} now, and at most ${show(peak)} since ${clock(first[0])}`
  const picture = svg(
    'svg',
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: 'none',
      role: 'img',
      'aria-label': label,
      onpointermove,
      onpointerleave,
    },
    svg('path', {
      class: 'grid',
      d: [0, HEIGHT / 2, HEIGHT].map((level) => `M0,${level}H${WIDTH}`).join(''),
    }),
    svg('path', { class: 'area', d: `${line}V${HEIGHT}H0Z` }),
    svg('path', { class: 'line', d: line }),
    cursor,
  )
  const labels = (kind, ...texts) =>
    h(
      `div.${kind}`,
      { 'aria-hidden': 'true' },
      texts.map((text) => h('span', {}, text)),
    )
  return h(
    'figure.card.chart',
    {},
    h('figcaption', {}, h('span.label', {}, title), h('div', {}, reading, ' ', note)),
    h(
      'div.plot',
      {},
      labels('levels', show(top), show(top / 2), '0'),
      picture,
      labels('times', clock(first[0]), clock(last[0])),
    ),
  )
}
