import { V1 } from '../api.js'
import { h } from '../dom.js'
import * as format from '../format.js'
import { paged } from '../live.js'
import { badge, empty, mono, muted, none, table } from '../widgets.js'
import { destination } from './egress.js'

const note = (...parts) => h('small', {}, parts.filter(Boolean).join(' · '))

function outcome({ error, exitCode, status }) {
  if (error) return badge('not started', 'bad')
  if (exitCode == null) return none()
  return badge(exitCode < 0 ? status : `exit ${exitCode}`, exitCode ? 'bad' : 'good')
}

// What it was, and how it went.
const KINDS = {
  command: [
    (each) => [
      h('pre', {}, format.commandLine(each.argv)),
      note(
        each.user,
        each.cwd,
        each.terminal && 'terminal',
        each.truncated && 'shortened',
        each.error,
      ),
    ],
    outcome,
  ],
  cell: [
    (each) => [h('pre', {}, each.code), note(each.language, each.truncated && 'shortened')],
    none,
  ],
  egress: [
    (each) => [mono(destination(each)), note(each.protocol, each.reason)],
    (each) => badge(each.verdict),
  ],
  cut: [(each) => muted(`There was no room for more of the kind “${each.of}”.`), none],
}

const COLUMNS = [
  ['Time', (each) => format.moment(each.timestamp)],
  ['Kind', (each) => each.kind],
  ['What', (each) => KINDS[each.kind][0](each), 'wrap wide'],
  ['Result', (each) => KINDS[each.kind][1](each)],
]

export function transcript({ signal, sandbox }) {
  if (!sandbox.hasTranscript) {
    return empty(
      'No transcript',
      'A sandbox keeps one if it is created with ',
      h('code', {}, 'transcript'),
      ', or if its team has transcripts on.',
    )
  }
  return paged(signal, `${V1}/sandboxes/${sandbox.sandboxID}/transcript`, {
    render: (items) =>
      table(
        'Transcript',
        COLUMNS,
        items,
        empty('Nothing was run', 'Commands, cells and connections are listed here.'),
      ),
    every: sandbox.state === 'running' ? 5000 : undefined,
  })
}
