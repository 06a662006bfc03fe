import { h, fill } from './dom.js'
import * as format from './format.js'

const TONES = {
  good: ['running', 'ready', 'allowed'],
  warn: ['paused', 'building', 'waiting', 'failed'],
  bad: ['error', 'denied', 'died', 'lost'],
}
const MOST_CHIPS = 4

export const muted = (...text) => h('span.muted', {}, text)
export const mono = (...text) => h('span.mono', {}, text)
export const none = () => muted('—')
export const link = (target, ...text) => h('a', { href: `#/${target}` }, text)
export const sandboxLink = (id) => link(`sandboxes/${encodeURIComponent(id)}`, mono(id))
export const empty = (title, ...hint) =>
  h('div.empty', {}, h('strong', {}, title), h('p', {}, hint))
export const section = (title, ...content) => h('section.stack', {}, h('h2', {}, title), content)
export const field = (label, control, hint) =>
  h('label.field', {}, h('span', {}, label), control, hint && h('small', {}, hint))

export function badge(
  word,
  tone = Object.keys(TONES).find((each) => TONES[each].includes(word)) ?? 'plain',
) {
  return h(`span.badge.${tone}`, {}, word)
}

export function heading(title, about, ...actions) {
  return h(
    'header.heading',
    {},
    h('div', {}, h('h1', {}, title), h('p.muted', {}, about)),
    h('div.actions', {}, actions),
  )
}

/** Sandlot's own commands are shown as code. Other backticks may be a user's, and stay. */
export function problem(error, ...actions) {
  const parts = format.sentence(error.message).split(/`((?:sudo )?sandlot [^`]+)`/)
  const text = parts.map((part, index) => (index % 2 ? h('code', {}, part) : part))
  return h('div.problem', { role: 'alert' }, h('span', {}, text), actions)
}

export function toast(...content) {
  const element = h('div.toast', {}, content)
  document.getElementById('toasts').append(element)
  setTimeout(() => element.remove(), 6000)
}

/** Ignores presses while `action` runs, and reports its failure. It stays focusable meanwhile. */
export function button(text, action, { kind = 'plain', label, id } = {}) {
  async function onclick() {
    if (element.ariaBusy) return
    element.ariaBusy = 'true'
    try {
      await action()
    } catch (error) {
      if (error.name !== 'AbortError') toast(problem(error))
    } finally {
      element.ariaBusy = null
    }
  }
  const element = h(
    `button.${kind}`,
    { type: 'button', 'aria-label': label, 'data-id': id, onclick },
    text,
  )
  return element
}

export function ago(time) {
  if (!time) return none()
  return h(
    'time.relative',
    { datetime: time, title: new Date(time).toLocaleString() },
    format.relative(time),
  )
}

setInterval(() => {
  for (const each of document.querySelectorAll('time.relative'))
    each.textContent = format.relative(each.dateTime)
}, 5000)

export function chips(pairs, most = MOST_CHIPS) {
  const entries = Object.entries(pairs)
  const chip = ([key, value]) =>
    h('span.chip', { title: `${key}=${value}` }, muted(key, '='), h('bdi', {}, value))
  if (!entries.length) return none()
  const rest = entries.length > most && muted(`+${entries.length - most}`)
  return h(
    most === Infinity ? 'span.chips.whole' : 'span.chips',
    {},
    entries.slice(0, most).map(chip),
    rest,
  )
}

/** Each column is `[title, cell(item), class?]`. Cells stay on one line unless their class is `wrap`. */
export function table(label, columns, items, ifEmpty) {
  if (!items.length) return ifEmpty
  const title = ([text, , kind]) =>
    h('th', { scope: 'col', class: kind }, kind === 'buttons' ? h('span.unseen', {}, text) : text)
  const row = (item) =>
    h(
      'tr',
      {},
      columns.map(([, cell, kind]) => h('td', { class: kind }, cell(item))),
    )
  const whole = h(
    'table',
    { 'aria-label': label },
    h('thead', {}, h('tr', {}, columns.map(title))),
    h('tbody', {}, items.map(row)),
  )
  return h('div.card.scroll', {}, whole)
}

export function facts(pairs) {
  const fact = ([name, value]) => h('div', {}, h('dt', {}, name), h('dd', {}, value))
  return h('dl.card.facts', {}, pairs.filter(Boolean).map(fact))
}

export function meter(used, most, label) {
  const share = most > 0 ? Math.min(1, used / most) : 1
  const attributes = {
    role: 'meter',
    'aria-label': label,
    'aria-valuenow': Math.round(share * 100),
  }
  const bar = h(share >= 0.9 ? 'span.full' : 'span')
  bar.style.width = `${share * 100}%`
  return h('span.meter', attributes, bar)
}

/** `options` maps values to their labels. */
export function select(attributes, options, chosen) {
  const option = ([value, label]) => h('option', { value, selected: value === chosen }, label)
  return h('select', attributes, Object.entries(options).map(option))
}

export const input = (name, more) =>
  h('input', { name, autocomplete: 'off', spellcheck: 'false', ...more })
export const checkbox = (name, label, checked) =>
  h('label.check', {}, input(name, { type: 'checkbox', checked }), label)

/** Keeps its fields' values in `params` and in the address, so that a filtered view can be linked to. */
export function filters(params, onChange, ...fields) {
  let timer
  function apply() {
    if (!form.isConnected) return
    for (const [name, value] of new FormData(form))
      value ? params.set(name, value) : params.delete(name)
    history.replaceState(
      null,
      '',
      `${location.hash.split('?')[0] || '#/sandboxes'}${params.size ? `?${params}` : ''}`,
    )
    onChange()
  }
  function oninput({ target }) {
    clearTimeout(timer)
    timer = setTimeout(apply, target.tagName === 'SELECT' ? 0 : 350)
  }
  const form = h(
    'form.filters',
    { role: 'search', oninput, onsubmit: (event) => event.preventDefault() },
    fields,
  )
  for (const control of form.elements) control.value = params.get(control.name) ?? ''
  return form
}

/** A modal form. It stays open, with the reason, if `submit` fails. Without `submit` it only informs. */
export function dialog({ title, body, action, danger, submit }) {
  const failure = h('div')
  const confirm =
    submit && h(danger ? 'button.destroy' : 'button.primary', { type: 'submit' }, action)
  const cancel = button(submit ? 'Cancel' : 'Done', () => element.close())
  cancel.autofocus = Boolean(danger)
  async function onsubmit(event) {
    event.preventDefault()
    if (!confirm || confirm.ariaBusy) return
    confirm.ariaBusy = 'true'
    try {
      await submit(Object.fromEntries(new FormData(event.target)))
      element.close()
    } catch (error) {
      element.open ? fill(failure, problem(error)) : toast(problem(error))
    } finally {
      confirm.ariaBusy = null
    }
  }
  function onclose() {
    element.remove()
    if (document.activeElement === document.body)
      document.querySelector('main')?.focus({ preventScroll: true })
  }
  const form = h(
    'form.stack',
    { onsubmit },
    h('h2', {}, title),
    body,
    failure,
    h('div.actions', {}, cancel, confirm),
  )
  const element = h('dialog', { 'aria-label': title, onclose }, form)
  document.body.append(element)
  element.showModal()
}

/** A row's button for what cannot be undone. */
export function destroyButton(action, name, consequence, submit) {
  const body = h('p', {}, h('bdi.mono', {}, name), ' ', consequence)
  const ask = () => dialog({ title: `${action} it?`, body, action, danger: true, submit })
  return button(action, ask, { kind: 'danger', label: `${action} ${name}` })
}
