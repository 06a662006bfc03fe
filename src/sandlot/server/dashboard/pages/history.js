import { V1, get } from '../api.js'
import { h } from '../dom.js'
import * as format from '../format.js'
import { live, paged } from '../live.js'
import {
  ago,
  badge,
  chips,
  empty,
  field,
  filters,
  heading,
  input,
  link,
  muted,
  none,
  sandboxLink,
  section,
  table,
} from '../widgets.js'
import { commonFilters, commonQuery } from './fleet.js'

const USE = [
  ['Ran for', (each) => format.duration(each.runSeconds), 'number'],
  ['CPU time', (each) => format.duration(each.cpuSeconds), 'number'],
  ['Peak memory', (each) => format.bytes(each.peakMemoryBytes), 'number'],
]

export function history({ signal, params }) {
  const on = (event) => event.type === 'sandbox.ended'
  const totals = live(signal, {
    on,
    async load() {
      const by = params.get('by')
      return {
        by,
        rows: await get(`${V1}/history/totals`, { ...commonQuery(params), by, limit: 100 }, signal),
      }
    },
    render({ by, rows }) {
      const value = (each) => (by ? (each.value ?? muted('Not set')) : 'All')
      const columns = [
        [by ?? 'Total', value, 'wrap'],
        ['Sandboxes', (each) => format.count(each.sandboxes), 'number'],
        ...USE,
      ]
      const cut =
        rows.length === 100 && h('p.muted', {}, 'These are the 100 with the most CPU time.')
      return rows.some((each) => each.sandboxes) && [table('Totals', columns, rows), cut]
    },
  })
  const columns = [
    [
      'Sandbox',
      (each) => [
        sandboxLink(each.sandboxID),
        h('small', {}, h('bdi', {}, each.alias), ' · ', format.size(each)),
      ],
    ],
    ['End', (each) => badge(each.endKind)],
    ['Metadata', (each) => chips(each.metadata), 'wrap'],
    ['Ended', (each) => ago(each.endedAt)],
    ...USE,
    [
      'Transcript',
      (each) => (each.hasTranscript ? link(`sandboxes/${each.sandboxID}`, 'View') : none()),
    ],
  ]
  const nothing = () =>
    empty(
      'Nothing on record',
      params.size ? 'Change or clear the filters.' : 'A sandbox appears here once it has ended.',
    )
  const render = (items) => table('Ended sandboxes', columns, items, nothing())
  const list = paged(signal, `${V1}/history`, { query: () => commonQuery(params), render, on })
  function reload() {
    totals.reload()
    list.reload()
  }
  return [
    heading('History', 'Sandboxes that have ended: why, and what they used.'),
    filters(
      params,
      reload,
      commonFilters(),
      field('Total by', input('by', { placeholder: 'A metadata key', type: 'search' })),
    ),
    totals,
    section('Ended sandboxes', list),
  ]
}
