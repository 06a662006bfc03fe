import { V1, get } from '../api.js'
import { h } from '../dom.js'
import * as format from '../format.js'
import { live } from '../live.js'
import { badge, empty, mono, none, table } from '../widgets.js'

export const destination = ({ name, address, port }) => [
  h('bdi', {}, name ?? address),
  port != null && `:${port}`,
]

const COLUMNS = [
  ['Time', (each) => format.moment(each.timestamp)],
  ['Verdict', (each) => badge(each.verdict)],
  ['Protocol', (each) => each.protocol],
  [
    'Destination',
    (each) => [
      mono(destination(each)),
      each.name && each.address && h('small.mono', {}, each.address),
    ],
    'wrap',
  ],
  ['Sent', (each) => format.bytes(each.bytesSent), 'number'],
  ['Received', (each) => format.bytes(each.bytesReceived), 'number'],
  ['Note', (each) => each.reason ?? (each.open ? 'Still open' : none()), 'wrap'],
]

export function egress({ signal, sandbox }) {
  return live(signal, {
    load: () => get(`${V1}/sandboxes/${sandbox.sandboxID}/egress`, {}, signal),
    render: (items) =>
      table(
        'Egress',
        COLUMNS,
        items.toReversed(),
        empty('No connections', 'What this sandbox reaches, or is refused, appears here.'),
      ),
    every: sandbox.state === 'running' ? 5000 : undefined,
  })
}
