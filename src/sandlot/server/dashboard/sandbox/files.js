import { fill, h } from '../dom.js'
import * as format from '../format.js'
import { live } from '../live.js'
import { ago, button, empty, mono, muted, none, table } from '../widgets.js'
import { AS_ROOT } from './guest.js'

const MOST_SHOWN = 256 << 10
const MOST_SAVED = 256 << 20
const MOST_ENTRIES = 2000
const isFolder = (entry) => entry.type === 'FILE_TYPE_DIRECTORY'

async function download(guest, { path, name, size }, signal) {
  const tooLarge = new Error(
    `a file of more than ${format.bytes(MOST_SAVED)} needs \`sandlot sandbox cp\``,
  )
  if (Number(size) > MOST_SAVED) throw tooLarge
  const { data, cut } = await guest.read(path, MOST_SAVED, signal)
  if (cut) throw tooLarge
  // A blob has this page's origin, so it gets a type that no browser renders, and is only ever saved.
  const href = URL.createObjectURL(new Blob([data], { type: 'application/octet-stream' }))
  h('a', { href, download: name }).click()
  setTimeout(() => URL.revokeObjectURL(href), 10_000)
}

function content({ text, cut }) {
  if (text.includes('\0')) return empty('This is not text', 'Download it to see it.')
  if (!text) return empty('This file is empty')
  return [
    h('pre.card.text', { tabindex: 0, 'aria-label': 'Content' }, text),
    cut && h('p.muted', {}, `This is the first ${format.bytes(MOST_SHOWN)}.`),
  ]
}

export function files({ signal, guest }) {
  const element = h('div.stack')
  let showing

  const opener = (text, entry, kind) => button(text, () => show(entry).focus(), { kind })
  const saver = (entry) =>
    button('Download', () => download(guest, entry, signal), { label: `Download ${entry.name}` })
  const columns = [
    [
      'Name',
      (each) => [
        opener(
          isFolder(each) ? `${each.name}/` : each.name,
          each,
          isFolder(each) ? 'link.folder' : 'link',
        ),
        each.symlinkTarget && muted(' → ', each.symlinkTarget),
      ],
      'wrap wide',
    ],
    ['Size', (each) => (isFolder(each) ? none() : format.bytes(Number(each.size ?? 0))), 'number'],
    ['Owner', (each) => each.owner],
    ['Mode', (each) => mono(each.permissions)],
    ['Modified', (each) => ago(each.modifiedTime)],
    ['Actions', (each) => each.type === 'FILE_TYPE_FILE' && saver(each), 'buttons'],
  ]
  function listing({ entries, count }) {
    const cut =
      count > entries.length &&
      h(
        'p.muted',
        {},
        `These are the first ${format.count(entries.length)} of ${format.count(count)}.`,
      )
    return [table('Files', columns, entries, empty('This folder is empty')), cut]
  }
  async function list(path, signal) {
    const all = await guest.list(path, { signal, headers: AS_ROOT })
    all.sort((a, b) => isFolder(b) - isFolder(a) || a.name.localeCompare(b.name))
    return { entries: all.slice(0, MOST_ENTRIES), count: all.length }
  }
  async function read(path, signal) {
    const { data, cut } = await guest.read(path, MOST_SHOWN, signal)
    return { text: new TextDecoder().decode(data), cut }
  }

  /** Returns the trail, which is where the keyboard goes on from. */
  function show(entry) {
    showing?.abort()
    showing = new AbortController()
    const [load, render] = isFolder(entry) ? [list, listing] : [read, content]
    const body = live(AbortSignal.any([signal, showing.signal]), {
      load: (signal) => load(entry.path, signal),
      render,
      unmetered: true,
    })
    const names = entry.path.split('/').filter(Boolean)
    const above = (depth) => ({
      path: `/${names.slice(0, depth).join('/')}`,
      type: 'FILE_TYPE_DIRECTORY',
    })
    const step = (name, index) =>
      index === names.length - 1
        ? h('bdi', {}, name)
        : [opener(name, above(index + 1), 'link'), muted('/')]
    const root = button('/', () => show(above(0)).focus(), {
      kind: 'link',
      label: 'The root folder',
    })
    const trail = h('nav.trail.mono', { 'aria-label': 'Path', tabindex: -1 }, root, names.map(step))
    fill(
      element,
      h(
        'div.bar',
        {},
        trail,
        h('div.actions', {}, !isFolder(entry) && saver(entry), button('Refresh', body.reload)),
      ),
      body,
    )
    return trail
  }

  // A relative path is taken from the home of the sandbox's usual user.
  fill(element, h('p.loading', { role: 'status' }, 'Loading…'))
  guest.call('filesystem.Filesystem/Stat', { path: '.' }, { signal }).then(
    ({ entry }) => show(entry),
    () => signal.aborted || show({ path: '/', type: 'FILE_TYPE_DIRECTORY' }),
  )
  return element
}
