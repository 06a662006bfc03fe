import { V1, get } from '../api.js'
import { h } from '../dom.js'
import { live } from '../live.js'
import { empty, mono, muted, table } from '../widgets.js'

const MOST = 100
const MOST_BYTES = 4 << 20
// The server's own socket for egress, and two ports whose links lead to its API and not to the guest.
const RESERVED = [49981, 49983, 49999]
const LINK_RENEWAL = 30 * 60_000
const LISTENER = /^ *\d+: ([0-9A-F]{8}|[0-9A-F]{32}):([0-9A-F]{4}) \S+ 0A /gm
const isLoopback = (host) => /^(localhost|.*\.localhost|127(\.\d+){3}|\[::1\])$/.test(host)

/** The kernel prints each four bytes as a number, and every CPU that Sandlot runs on is little-endian. */
function address(hex) {
  const bytes = hex.match(/.{8}/g).flatMap((word) => word.match(/../g).reverse())
  if (bytes.length === 4) return bytes.map((each) => parseInt(each, 16)).join('.')
  return new URL(`http://[${bytes.join('').match(/.{4}/g).join(':')}]`).hostname
}

export function ports({ signal, sandbox, guest }) {
  const id = sandbox.sandboxID
  let known = { ports: '', links: [] }

  async function load() {
    const tables = await Promise.all(
      ['tcp', 'tcp6'].map((name) => guest.text(`/proc/net/${name}`, MOST_BYTES, signal)),
    )
    const addresses = new Map()
    for (const [, host, hex] of tables.join('\n').matchAll(LISTENER)) {
      const port = parseInt(hex, 16)
      if (RESERVED.includes(port)) continue
      addresses.set(port, (addresses.get(port) ?? new Set()).add(address(host)))
    }
    const port = [...addresses.keys()].sort((a, b) => a - b).slice(0, MOST)
    if (known.ports !== port.join() || Date.now() > known.until) {
      const links = port.length ? await get(`${V1}/sandboxes/${id}/links`, { port }, signal) : []
      known = { ports: port.join(), links, until: Date.now() + LINK_RENEWAL }
    }
    return known.links.map((each) => ({ ...each, on: [...addresses.get(each.port)].join(', ') }))
  }
  function opener({ port, origin, target }) {
    // With no domain, the port that this browser dials, which differs from the server's through `ssh -L`.
    const local = `${location.protocol}//${port}-${id}.localhost${location.port && `:${location.port}`}`
    const base = origin ?? (isLoopback(location.hostname) && location.pathname === '/' && local)
    if (!base)
      return muted(
        'The server has no domain. Use ',
        h('code', {}, `sandlot sandbox forward ${id} ${port}`),
      )
    return h('a', { href: base + target, target: '_blank', rel: 'noopener noreferrer' }, base)
  }
  const columns = [
    ['Port', (each) => mono(each.port)],
    ['Listens on', (each) => mono(each.on)],
    ['Access', (each) => (each.target === '/' ? 'Public' : 'Signed link')],
    ['Link', opener, 'wrap wide'],
  ]
  const render = (items) =>
    table(
      'Ports',
      columns,
      items,
      empty(
        'Nothing is listening',
        'A TCP port appears here, with a link, once a program opens it.',
      ),
    )
  return live(signal, { load, render, every: 3000 })
}
