// Read from the guest's /proc, which needs no program there and adds nothing to a transcript.

import { h } from '../dom.js'
import * as format from '../format.js'
import { live } from '../live.js'
import { destroyButton, empty, mono, table } from '../widgets.js'
import { AS_ROOT } from './guest.js'

const MOST = 200
const MOST_BYTES = 4096

async function describe(guest, { name: pid, owner }, signal) {
  const read = (name) => guest.text(`/proc/${pid}/${name}`, MOST_BYTES, signal)
  // A process can end between the opening of its file and the reading.
  const [status, line] = await Promise.all([read('status'), read('cmdline')]).catch((error) => {
    if (error.status === 0 || error.status === 502 || signal.aborted) throw error
    return []
  })
  if (!status) return null
  const value = (name) => status.match(new RegExp(`^${name}:\\s*(.*)$`, 'm'))?.[1] ?? ''
  return {
    pid: Number(pid),
    owner,
    parent: value('PPid'),
    state: value('State').match(/\((.*)\)/)?.[1],
    memory: 1024 * (parseInt(value('VmRSS')) || 0),
    command: line?.replaceAll('\0', ' ').trim() || `[${value('Name')}]`,
  }
}

export function processes({ signal, guest }) {
  async function load() {
    const all = (await guest.list('/proc', { signal, headers: AS_ROOT })).filter((each) =>
      /^\d+$/.test(each.name),
    )
    const { processes: commands = [] } = await guest.call('process.Process/List', {}, { signal })
    const found = []
    for (const entry of all.sort((a, b) => a.name - b.name).slice(0, MOST))
      found.push(await describe(guest, entry, signal))
    const marked = (each) => ({ ...each, isCommand: commands.some(({ pid }) => pid === each.pid) })
    return { items: found.filter(Boolean).map(marked), count: all.length }
  }
  const stop = (pid) =>
    guest
      .call('process.Process/SendSignal', { process: { pid }, signal: 'SIGNAL_SIGKILL' })
      .then(list.reload)
  const columns = [
    ['PID', (each) => each.pid, 'number'],
    ['Parent', (each) => each.parent, 'number'],
    ['User', (each) => each.owner],
    ['State', (each) => each.state],
    ['Memory', (each) => format.bytes(each.memory), 'number'],
    ['Command', (each) => mono(each.command), 'wrap wide'],
    [
      'Actions',
      ({ pid, isCommand }) =>
        isCommand &&
        destroyButton('Stop', `process ${pid}`, 'will be killed, with all that it started.', () =>
          stop(pid),
        ),
      'buttons',
    ],
  ]
  const render = ({ items, count }) => [
    table('Processes', columns, items, empty('No processes')),
    count > MOST && h('p.muted', {}, `These are the first ${MOST} of ${format.count(count)}.`),
  ]
  const list = live(signal, {
    load,
    render,
    every: ({ items }) => 3000 + 50 * items.length,
    unmetered: true,
  })
  return list
}
