// One sandbox, whether it is running, paused or in the history.

import { V1, get } from '../api.js'
import { fill, h } from '../dom.js'
import * as format from '../format.js'
import { live } from '../live.js'
import { controls } from '../sandbox/controls.js'
import { egress } from '../sandbox/egress.js'
import { files } from '../sandbox/files.js'
import { Guest } from '../sandbox/guest.js'
import { ended, overview, summary } from '../sandbox/overview.js'
import { ports } from '../sandbox/ports.js'
import { processes } from '../sandbox/processes.js'
import { Shell } from '../sandbox/terminal.js'
import { transcript } from '../sandbox/transcript.js'
import { badge, empty, heading, link, mono } from '../widgets.js'

const TABS = {
  overview: { show: overview },
  terminal: { show: ({ signal, shell }) => shell.show(signal), inside: true },
  files: { show: files, inside: true },
  processes: { show: processes, inside: true },
  ports: { show: ports, inside: true },
  egress: { show: egress },
  transcript: { show: transcript },
}

async function find(id, signal) {
  try {
    return await get(`sandboxes/${id}`, {}, signal)
  } catch (error) {
    if (error.status !== 404) throw error
    const record = await get(`${V1}/history/${id}`, {}, signal).catch((second) => {
      throw second.status === 404 ? error : second
    })
    return { ...record, state: 'ended' }
  }
}

export function sandbox({ signal, id, part }) {
  const links = Object.keys(TABS).map((name) =>
    link(`sandboxes/${id}/${name}`, format.sentence(name)),
  )
  const tabs = h('nav.tabs', { 'aria-label': 'This sandbox', hidden: true }, links)
  const panel = h('div.stack')
  const details = h('div')
  let current, guest, shell, shown, showing

  function showPanel() {
    const name = Object.hasOwn(TABS, part ?? '') ? part : 'overview'
    if (!current || shown === `${name} ${current.state}`) return
    shown = `${name} ${current.state}`
    showing?.abort()
    showing = new AbortController()
    const context = {
      signal: AbortSignal.any([signal, showing.signal]),
      sandbox: current,
      guest,
      shell,
      details,
    }
    for (const each of links) each.ariaCurrent = each.hash.endsWith(`/${name}`) ? 'page' : null
    tabs.hidden = current.state === 'ended'
    if (current.state === 'ended') fill(panel, ended(context))
    else if (current.state === 'paused' && TABS[name].inside)
      fill(panel, empty('This sandbox is paused', 'Resume it to look inside.'))
    else fill(panel, TABS[name].show(context))
  }
  function render(found) {
    current = found
    guest ??= new Guest(found)
    shell ??= new Shell(guest, signal)
    if (found.state === 'ended') shell.forget()
    else fill(details, summary(found))
    showPanel()
    const trail =
      found.state === 'ended' ? link('history', 'History') : link('sandboxes', 'Sandboxes')
    return heading(
      [mono(id), badge(found.state)],
      [trail, ' / ', h('bdi', {}, found.alias), ' · ', format.size(found)],
      found.state !== 'ended' && controls(found, top.reload, { withFork: true }),
    )
  }
  function onpart({ detail }) {
    part = detail
    showPanel()
  }
  const top = live(signal, {
    load: () => find(id, signal),
    render,
    on: (event) => event.subjectID === id,
    every: ({ pauseState }) => (pauseState === 'frozen' ? 5000 : undefined), // hibernating is no event
  })
  return h('div.stack', { onpart }, top, tabs, panel)
}
