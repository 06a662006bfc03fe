import { get, identify } from '../api.js'
import { h } from '../dom.js'
import * as format from '../format.js'
import { about, live, paged } from '../live.js'
import { controls } from '../sandbox/controls.js'
import {
  ago,
  badge,
  chips,
  empty,
  field,
  filters,
  heading,
  input,
  meter,
  muted,
  none,
  sandboxLink,
  select,
  table,
} from '../widgets.js'
import { RESOURCES } from './teams.js'

const MOST_MEASURED = 100

/** Turns `a=b c=d` into what the list routes take. A value may hold spaces. */
export function metadataQuery(text) {
  const pairs = (text ?? '')
    .trim()
    .split(/\s+(?=[^\s=]+=)/)
    .filter(Boolean)
  const escaped = (part) => encodeURIComponent(encodeURIComponent(part))
  return pairs
    .flatMap(
      (pair) =>
        pair
          .match(/^([^=]+)=(.*)$/s)
          ?.slice(1)
          .map(escaped)
          .join('=') ?? [],
    )
    .join('&')
}

export const commonFilters = () => [
  field('Template', input('template', { placeholder: 'Any', type: 'search' })),
  field(
    'Metadata',
    input('metadata', { placeholder: 'key=value', type: 'search', pattern: '.+=.*' }),
  ),
]

export const commonQuery = (params) => ({
  template: params.get('template')?.trim(),
  metadata: metadataQuery(params.get('metadata')),
})

function tiles({ usage, limits }) {
  const tile = ([name, { title, show }]) =>
    h(
      'div.card.tile',
      {},
      h('span.label', {}, title),
      h(
        'div',
        {},
        h('strong', {}, show(usage[name])),
        ' ',
        limits[name] != null && muted(`of ${show(limits[name])}`),
      ),
      limits[name] != null && meter(usage[name], limits[name], title),
    )
  return h('div.tiles', {}, Object.entries(RESOURCES).map(tile))
}

export function fleet({ signal, params }) {
  const on = about('sandbox', 'team')
  async function measure(items) {
    const ids = items.filter((each) => each.state === 'running').map((each) => each.sandboxID)
    if (!ids.length) return {}
    return (
      await get('sandboxes/metrics', { sandbox_ids: ids.slice(0, MOST_MEASURED).join() }, signal)
    ).sandboxes
  }
  function render(items, metrics) {
    const measured = (show) => (each) =>
      metrics[each.sandboxID] ? show(metrics[each.sandboxID]) : none()
    const columns = [
      [
        'Sandbox',
        (each) => [
          sandboxLink(each.sandboxID),
          h(
            'small',
            {},
            h('bdi', {}, each.alias),
            ' · ',
            format.size(each),
            each.isolation === 'microvm' && ' · microVM',
          ),
        ],
      ],
      ['State', (each) => badge(each.state)],
      ['CPU', measured((sample) => format.percent(sample.cpuUsedPct)), 'number'],
      ['Memory', measured((sample) => format.bytes(sample.memUsed)), 'number'],
      ['Metadata', (each) => chips(each.metadata), 'wrap'],
      ['Started', (each) => ago(each.startedAt)],
      ['Ends', (each) => ago(each.state === 'running' ? each.endAt : each.expiresAt)],
      ['Actions', (each) => controls(each, list.reload), 'buttons'],
    ]
    const nothing = params.size
      ? empty('No sandbox matches', 'Change or clear the filters.')
      : empty(
          'No sandboxes',
          'Start one with ',
          h('code', {}, 'sandlot sandbox create'),
          ', and it appears here.',
        )
    return table('Sandboxes', columns, items, nothing)
  }
  const query = () => ({ ...commonQuery(params), state: params.get('state') })
  const every = ({ extra }) => (Object.keys(extra).length ? 5000 : undefined)
  const list = paged(signal, 'v2/sandboxes', { query, extend: measure, render, on, every })
  return [
    heading('Sandboxes', 'Running and paused sandboxes, and what the team has reserved.'),
    live(signal, { load: async () => (await identify(signal)).team, render: tiles, on }),
    filters(
      params,
      list.reload,
      field(
        'State',
        select({ name: 'state' }, { '': 'Any', running: 'Running', paused: 'Paused' }),
      ),
      commonFilters(),
    ),
    list,
  ]
}
