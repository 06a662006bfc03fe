import { get, path } from '../api.js'
import { fill, h } from '../dom.js'
import * as format from '../format.js'
import { about, live, paged } from '../live.js'
import {
  ago,
  badge,
  empty,
  heading,
  link,
  mono,
  none,
  problem,
  section,
  table,
} from '../widgets.js'

const PAGE = 100
const MOST_LINES = 5000
const on = about('build', 'template')
const nameOf = (template) => format.shortName(template.names[0] ?? template.templateID)
const isReadyMade = (template) => nameOf(template) === template.templateID
const isOver = (status) => status === 'ready' || status === 'error'

export function templates({ signal }) {
  const columns = [
    [
      'Template',
      (each) => [
        link(`templates/${each.templateID}`, nameOf(each)),
        !isReadyMade(each) && h('small.mono', {}, each.templateID),
      ],
    ],
    [
      'Status',
      (each) =>
        isReadyMade(each) && each.buildStatus === 'waiting'
          ? badge('built on first use')
          : badge(each.buildStatus),
    ],
    ['Size', (each) => format.size(each)],
    ['Visible to', (each) => (each.public ? 'Every team' : 'This team')],
    ['Builds', (each) => format.count(each.buildCount), 'number'],
    ['Sandboxes', (each) => format.count(each.spawnCount), 'number'],
    ['Last used', (each) => ago(each.lastSpawnedAt)],
    ['Updated', (each) => ago(each.updatedAt)],
  ]
  const nothing = () =>
    empty('No templates', 'Build one with ', h('code', {}, 'sandlot template build'), '.')
  const render = (items) => table('Templates', columns, items, nothing())
  return [
    heading('Templates', 'What sandboxes start from.'),
    paged(signal, 'v2/templates', { render, on }),
  ]
}

/** Lines are added to one element, so that the reader's place and selection are kept. */
function buildLog(signal, id, buildID) {
  const lines = h('pre.card.log', {
    tabindex: 0,
    role: 'log',
    'aria-label': 'Build log',
    hidden: true,
  })
  let offset = 0
  async function load() {
    const query = { logsOffset: offset, limit: PAGE }
    const { status, reason, logEntries } = await get(
      path`templates/${id}/builds/${buildID}/status`,
      query,
      signal,
    )
    const atEnd = lines.scrollTop + lines.clientHeight >= lines.scrollHeight - 4
    offset += logEntries.length
    lines.hidden = offset === 0
    for (const { timestamp, level, message } of logEntries) {
      lines.append(
        h(
          'div',
          { 'data-level': level },
          h('span.muted', {}, format.clock(timestamp)),
          h('span', {}, message),
        ),
      )
    }
    while (lines.childElementCount > MOST_LINES) lines.firstChild.remove()
    if (atEnd) lines.scrollTop = lines.scrollHeight
    return {
      status,
      reason,
      more: logEntries.length === PAGE,
      any: offset > 0,
      cut: offset > MOST_LINES,
    }
  }
  const render = ({ status, reason, any, cut }) => [
    reason && problem(reason),
    !any && empty(isOver(status) ? 'This build has no log' : 'Nothing logged yet'),
    cut &&
      h(
        'p.muted',
        {},
        `These are the last ${format.count(MOST_LINES)} lines. `,
        h('code', {}, 'sandlot template logs'),
        ' prints all.',
      ),
  ]
  const every = ({ status, more }) =>
    more ? 0 : isOver(status) ? undefined : status === 'waiting' ? 5000 : 1000
  return section(['Log of build ', mono(buildID)], live(signal, { load, render, every }), lines)
}

export function template({ signal, id, part }) {
  const log = h('div')
  let wanted = part
  let newest, shown, reading
  function showLog() {
    const buildID = /^[\w-]+$/.test(wanted ?? '') ? wanted : newest
    if (!buildID || buildID === shown) return
    shown = buildID
    reading?.abort()
    reading = new AbortController()
    fill(log, buildLog(AbortSignal.any([signal, reading.signal]), id, buildID))
  }
  const columns = [
    ['Build', (each) => link(`templates/${id}/${each.buildID}`, mono(each.buildID))],
    ['Status', (each) => badge(each.status)],
    ['Tags', (each) => each.tags.join(', ') || none(), 'wrap'],
    ['Size', (each) => format.size(each)],
    ['Started', (each) => ago(each.createdAt)],
    [
      'Took',
      (each) =>
        each.finishedAt
          ? format.duration((new Date(each.finishedAt) - new Date(each.createdAt)) / 1000)
          : none(),
      'number',
    ],
  ]
  function render(builds) {
    newest = builds[0]?.buildID
    showLog()
    return table('Builds', columns, builds, empty('No builds'))
  }
  function onpart({ detail }) {
    wanted = detail
    showLog()
    log.scrollIntoView({ block: 'nearest' })
  }
  const load = () =>
    get(path`v2/templates/${id}`, {}, signal).catch((error) => {
      if (error.status !== 404) throw error
      return null
    })
  // With no `on` or `every`, this is called once.
  const whole = (found) =>
    found
      ? [
          heading(nameOf(found), [link('templates', 'Templates'), ' / ', mono(found.templateID)]),
          paged(signal, path`templates/${id}/builds`, { render, on }),
          log,
        ]
      : empty(
          'There is no such template',
          'It has been deleted, or it is a snapshot, which ',
          h('code', {}, 'sandlot snapshot list'),
          ' shows.',
        )
  return h('div', { onpart }, live(signal, { load, render: whole }))
}
