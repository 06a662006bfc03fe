import { get } from '../api.js'
import { BYTES, PERCENT, chart } from '../chart.js'
import { h } from '../dom.js'
import * as format from '../format.js'
import { live } from '../live.js'
import { ago, badge, chips, empty, facts, link, mono, section, table } from '../widgets.js'
import { transcript } from './transcript.js'

const RESTS = { frozen: 'Frozen in memory', hibernated: 'Saved to disk', stopped: 'Files only' }
const template = (sandbox) => [
  'Template',
  link(`templates/${sandbox.templateID}/${sandbox.buildID}`, sandbox.alias),
]
const metadata = (sandbox) => ['Metadata', chips(sandbox.metadata, Infinity)]

function charts(samples) {
  if (!samples.length) return empty('No samples', 'A running sandbox is measured every 5 seconds.')
  const last = samples.at(-1)
  const series = (name) => samples.map((each) => [Date.parse(each.timestamp), each[name]])
  return h(
    'div.charts',
    {},
    chart('CPU', series('cpuUsedPct'), 100, PERCENT),
    chart('Memory', series('memUsed'), last.memTotal, BYTES),
    chart('Disk', series('diskUsed'), last.diskTotal, BYTES),
  )
}

export function summary(sandbox) {
  const { state, lifecycle, volumeMounts } = sandbox
  return facts([
    template(sandbox),
    ['Started', ago(sandbox.startedAt)],
    state === 'running'
      ? [lifecycle.onTimeout === 'pause' ? 'Pauses' : 'Ends', ago(sandbox.endAt)]
      : ['Expires', sandbox.expiresAt ? format.moment(sandbox.expiresAt) : 'Never'],
    state === 'paused' && [
      'Paused',
      [RESTS[sandbox.pauseState], sandbox.pauseNote && h('small', {}, sandbox.pauseNote)],
    ],
    ['Isolation', sandbox.isolation === 'microvm' ? 'microVM' : 'Container'],
    ['Internet', sandbox.allowInternetAccess ? 'On' : 'Off'],
    ['Ports', sandbox.network.allowPublicTraffic === false ? 'Private' : 'Public'],
    ['Auto-resume', lifecycle.autoResume ? 'Yes' : 'No'],
    volumeMounts.length > 0 && [
      'Volumes',
      volumeMounts.map((each) => h('div', {}, each.name, ' at ', mono(each.path))),
    ],
    metadata(sandbox),
  ])
}

export function overview({ signal, sandbox, details }) {
  const id = sandbox.sandboxID
  const every = sandbox.state === 'running' ? 5000 : undefined
  const columns = [
    ['Time', (each) => format.moment(each.timestamp)],
    ['Level', (each) => each.level],
    ['Message', (each) => each.message, 'wrap wide'],
  ]
  const log = live(signal, {
    load: () => get(`v2/sandboxes/${id}/logs`, { direction: 'backward', limit: 50 }, signal),
    render: ({ logs }) => table('Log', columns, logs, empty('Nothing logged')),
    on: (event) => event.subjectID === id,
    every: every && 15_000,
  })
  return [
    live(signal, { load: () => get(`sandboxes/${id}/metrics`, {}, signal), render: charts, every }),
    details,
    section('Latest in its log', log),
  ]
}

export function ended(context) {
  const { sandbox } = context
  const record = facts([
    template(sandbox),
    ['End', [badge(sandbox.endKind), h('small', {}, format.sentence(sandbox.endReason))]],
    ['Started', format.moment(sandbox.startedAt)],
    ['Ended', format.moment(sandbox.endedAt)],
    ['Ran for', format.duration(sandbox.runSeconds)],
    ['CPU time', format.duration(sandbox.cpuSeconds)],
    ['Peak memory', format.bytes(sandbox.peakMemoryBytes)],
    metadata(sandbox),
  ])
  return [record, section('Transcript', transcript(context))]
}
