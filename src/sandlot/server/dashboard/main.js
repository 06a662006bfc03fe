// Signs in, and shows the page that the address names.

import { V1, actFor, get, identify, isAdmin, isSignedIn, session, signIn, signOut } from './api.js'
import { fill, h, svg } from './dom.js'
import { follow } from './live.js'
import { events } from './pages/events.js'
import { fleet } from './pages/fleet.js'
import { history as historyPage } from './pages/history.js'
import { keys } from './pages/keys.js'
import { sandbox } from './pages/sandbox.js'
import { secrets } from './pages/secrets.js'
import { teams } from './pages/teams.js'
import { template, templates } from './pages/templates.js'
import { volumes } from './pages/volumes.js'
import { button, empty, field, input, link, problem, select, toast } from './widgets.js'

// `list` and `one` take `{ signal, params, id, part }`, and return what to show.
const PAGES = {
  sandboxes: {
    title: 'Sandboxes',
    list: fleet,
    one: sandbox,
    icon: 'M2 3h12v10H2zM5 6.5l2 1.5-2 1.5M9 10h2',
  },
  history: {
    title: 'History',
    list: historyPage,
    icon: 'M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M8 5v3l2 1.5',
  },
  events: { title: 'Events', list: events, icon: 'M1.5 8H4l2-5 4 10 2-5h2.5' },
  templates: {
    title: 'Templates',
    list: templates,
    one: template,
    icon: 'M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3',
  },
  volumes: { title: 'Volumes', list: volumes, icon: 'M2 9l2-6h8l2 6v4H2zM2 9h12M11 11h1' },
  secrets: { title: 'Secrets', list: secrets, icon: 'M3 7h10v7H3zM5 7V5a3 3 0 0 1 6 0v2M8 10v1' },
  keys: {
    title: 'Keys',
    list: keys,
    icon: 'M5 8a3 3 0 1 0 0 6 3 3 0 0 0 0-6M7.2 8.8 13.5 2.5M11.5 4.5l2 2',
  },
  teams: {
    title: 'Teams',
    list: teams,
    icon: 'M6 3a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5M1.5 14a4.5 4 0 0 1 9 0M11 3.5a2.2 2.2 0 0 1 0 4M12.5 10.5a4 4 0 0 1 2 3.5',
  },
}

const app = document.getElementById('app')
const brand = () => h('div.brand', {}, h('img', { src: 'dashboard/icon.svg', alt: '' }), 'Sandlot')
let lifetime = new AbortController()

function closeDialogs() {
  for (const each of document.querySelectorAll('dialog')) each.close()
}

function renew() {
  lifetime.abort()
  closeDialogs()
  return (lifetime = new AbortController()).signal
}

function showSignIn(reason) {
  renew()
  const failure = h('div', {}, reason && problem({ message: reason }))
  const key = input('key', { type: 'password', required: true, placeholder: 'e2b_…' })
  function onsubmit(event) {
    event.preventDefault()
    signIn(key.value.trim()).then(enter, (error) => fill(failure, problem(error)))
  }
  const hint = h(
    'p.muted',
    {},
    'Or run ',
    h('code', {}, 'sandlot dashboard'),
    ' for a link that signs you in.',
  )
  const form = [
    h('h1', {}, 'Sign in'),
    field('API key', key),
    failure,
    h('button.primary', {}, 'Sign in'),
    hint,
  ]
  fill(app, h('main.door', {}, brand(), h('form.card.stack', { onsubmit }, form)))
  document.title = 'Sign in · Sandlot'
  key.focus()
}

function teamChooser(signal) {
  const current = session.identity.team.name
  if (!isAdmin()) return h('div.field', {}, h('span', {}, 'Team'), h('strong', {}, current))
  function onchange({ target }) {
    actFor(target.value)
    history.replaceState(null, '', `#/${place().name}`)
    enter({ focusTeam: true })
  }
  const chooser = select({ id: 'team', onchange }, { [current]: current }, current)
  async function list() {
    const all = await get(`${V1}/teams`, {}, signal).catch(() => null) // the page shows what is wrong
    if (all)
      fill(
        chooser,
        all.map(({ name }) => h('option', { selected: name === current }, name)),
      )
  }
  // A team's events go to that team, so the long poll does not tell of new ones.
  session.addEventListener('teams', list, { signal })
  addEventListener('focus', list, { signal })
  list()
  return field('Team', chooser)
}

function place() {
  const [target, query] = location.hash.replace(/^#\/?/, '').split('?')
  const [name, id, part] = target.split('/')
  return { name: name || 'sandboxes', id, part, params: new URLSearchParams(query) }
}

/** Shows pages in `main` until the signal is aborted. */
function route(signal, main, links) {
  let view, shown
  function show(event) {
    closeDialogs() // they are about the page that is being left
    const { name, id, part, params } = place()
    // A page that has parts changes between them by itself, so that its terminal lives on.
    if (id && shown === `${name}/${id}`)
      return void main.firstChild.dispatchEvent(new CustomEvent('part', { detail: part }))
    shown = `${name}/${id}`
    view?.abort()
    view = new AbortController()
    const page = Object.hasOwn(PAGES, name) && /^[\w-]*$/.test(id ?? '') ? PAGES[name] : {}
    const make = id ? page.one : page.list
    const content = make?.({ signal: AbortSignal.any([signal, view.signal]), params, id, part })
    fill(main, content ?? empty('There is no such page', link('sandboxes', 'Go to the sandboxes')))
    for (const each of links) each.ariaCurrent = each.hash === `#/${name}` ? 'page' : null
    document.title = [id, page.title, 'Sandlot'].filter(Boolean).join(' · ')
    if (!event) return
    main.focus({ preventScroll: true })
    scrollTo(0, 0)
  }
  addEventListener('hashchange', show, { signal })
  show()
}

async function enter({ focusTeam } = {}) {
  const signal = renew()
  const status = h('span.badge.good', { role: 'status' }, 'Live')
  function onStatus(isLive) {
    status.className = `badge ${isLive ? 'good' : 'warn'}`
    status.textContent = isLive ? 'Live' : 'Reconnecting'
  }
  try {
    await identify(signal).catch((error) => {
      if (error.status !== 404) throw error
      actFor('') // the team that it acted for has been deleted
      return identify(signal)
    })
    await follow(signal, onStatus)
  } catch (error) {
    if (!signal.aborted)
      fill(app, h('main.door', {}, brand(), problem(error, button('Try again', enter))))
    return
  }
  const { key } = session.identity
  const main = h('main.stack', { tabindex: -1 })
  const links = Object.entries(PAGES).map(([name, { title, icon }]) =>
    link(
      name,
      svg('svg', { viewBox: '0 0 16 16', 'aria-hidden': 'true' }, svg('path', { d: icon })),
      title,
    ),
  )
  const who = h(
    'span.muted.who',
    {},
    h('bdi', {}, key.name || `…${key.ending}`),
    key.admin && ' · administrator',
  )
  const side = h(
    'header.side',
    {},
    h('div.top', {}, brand(), status),
    teamChooser(signal),
    h('nav', { 'aria-label': 'Pages' }, links),
    h('div.account', {}, who, button('Sign out', signOut)),
  )
  fill(
    app,
    h(
      'div.shell',
      {},
      button('Skip to content', () => main.focus(), { kind: 'skip' }),
      side,
      main,
    ),
  )
  route(signal, main, links)
  if (focusTeam) document.getElementById('team').focus()
}

const hasTicket = () => location.hash.startsWith('#ticket=')

async function redeem() {
  const ticket = location.hash.slice('#ticket='.length)
  history.replaceState(null, '', '#/sandboxes')
  try {
    await signIn(ticket)
  } catch (error) {
    if (!isSignedIn()) return showSignIn(error.message)
    toast(problem(error))
  }
  return enter()
}

session.addEventListener('ended', ({ detail }) => showSignIn(detail))
addEventListener('hashchange', () => hasTicket() && redeem())
if (hasTicket()) redeem()
else if (isSignedIn()) enter()
else showSignIn()
