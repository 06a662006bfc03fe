import { V1 } from '../api.js'
import { h } from '../dom.js'
import * as format from '../format.js'
import { paged } from '../live.js'
import {
  button,
  chips,
  dialog,
  empty,
  field,
  filters,
  heading,
  input,
  mono,
  muted,
  sandboxLink,
  select,
  table,
} from '../widgets.js'

const FAMILIES = [
  'sandbox',
  'build',
  'template',
  'snapshot',
  'volume',
  'secret',
  'webhook',
  'team',
  'key',
]

const TELLING = ['name', 'alias', 'endKind', 'forkOf', 'origin', 'version', 'memory', 'admin']

function gist({ data }) {
  const present = TELLING.filter((name) => data[name] != null && data[name] !== '')
  return chips(Object.fromEntries(present.map((name) => [name, String(data[name])])))
}

function details(event) {
  const body = () => h('pre.card.text', { tabindex: 0 }, JSON.stringify(event, null, 2))
  return button('Details', () => dialog({ title: event.type, body: body() }), {
    label: `Details of event ${event.id}`,
  })
}

const COLUMNS = [
  ['Time', (each) => format.moment(each.timestamp)],
  [
    'Event',
    (each) => [
      each.type,
      h('small', {}, (each.type.startsWith('sandbox.') ? sandboxLink : mono)(each.subjectID)),
    ],
  ],
  ['Key', (each) => (each.keyID ? mono(each.keyID) : muted('None'))],
  ['Summary', gist, 'wrap'],
  ['Details', details, 'buttons'],
]

export function events({ signal, params }) {
  const list = paged(signal, `${V1}/events`, {
    query: () => ({ type: params.get('type'), subjectID: params.get('subject')?.trim() }),
    render: (items) =>
      table(
        'Events',
        COLUMNS,
        items,
        empty('No events', 'Each change that matches appears here as it happens.'),
      ),
    on: () => true,
  })
  const families = {
    '': 'Any',
    ...Object.fromEntries(FAMILIES.map((each) => [each, format.sentence(each)])),
  }
  return [
    heading('Events', 'The audit log, newest first.'),
    filters(
      params,
      list.reload,
      field('About', select({ name: 'type' }, families)),
      field('Subject', input('subject', { placeholder: 'An id', type: 'search' })),
    ),
    list,
  ]
}
