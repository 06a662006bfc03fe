import { V1, get, isAdmin, path, post, remove, session } from '../api.js'
import { h } from '../dom.js'
import { about, live } from '../live.js'
import {
  ago,
  badge,
  button,
  checkbox,
  destroyButton,
  dialog,
  empty,
  field,
  heading,
  input,
  mono,
  muted,
  table,
} from '../widgets.js'

function reveal(key) {
  const shown = input('key', {
    readonly: true,
    value: key,
    class: 'mono',
    onfocus: () => shown.select(),
  })
  dialog({ title: 'Copy the key now', body: field('API key', shown, 'It is never shown again.') })
}

export function keys({ signal }) {
  const { key: own, team } = session.identity
  const revoke = (each) => remove(`${V1}/${path`keys/${each.keyID}`}`).then(list.reload)
  const revocation = (each) =>
    isAdmin() &&
    each.keyID !== 'local' &&
    destroyButton(
      'Revoke',
      each.name || each.keyID,
      'will stop working at once, and so will its dashboard sessions.',
      () => revoke(each),
    )
  const columns = [
    [
      'Name',
      (each) => [
        h('bdi', {}, each.name || muted('No name')),
        each.keyID === own.keyID && muted(' (signed in)'),
        h('small.mono', {}, each.keyID),
      ],
      'wrap',
    ],
    ['Key', (each) => mono(`…${each.ending}`)],
    ['Role', (each) => (each.admin ? badge('administrator', 'warn') : badge('team'))],
    ['Created', (each) => ago(each.createdAt)],
    ['Last used', (each) => (each.lastUsedAt ? ago(each.lastUsedAt) : muted('Never'))],
    ['Actions', revocation, 'buttons'],
  ]
  const list = live(signal, {
    load: () => get(`${V1}/keys`, {}, signal),
    render: (items) =>
      table(
        'Keys',
        columns,
        items,
        empty('No keys', 'Give each person and program a key of its own.'),
      ),
    on: about('key'),
  })
  const create = () =>
    dialog({
      title: `New key for ${team.name}`,
      action: 'Create',
      body: [
        field('Name', input('name', { maxlength: 128 })),
        checkbox('admin', 'Administrator: manages teams and keys, and acts for any team'),
      ],
      async submit({ name, admin }) {
        reveal((await post(`${V1}/keys`, { name, admin: Boolean(admin) })).key)
        list.reload()
      },
    })
  const aboutKeys = isAdmin()
    ? "The team's API keys."
    : "The team's API keys. An administrator creates and revokes them."
  return [
    heading('Keys', aboutKeys, isAdmin() && button('New key', create, { kind: 'primary' })),
    list,
  ]
}
