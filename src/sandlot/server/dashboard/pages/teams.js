import { V1, call, get, isAdmin, path, post, remove, session } from '../api.js'
import { h } from '../dom.js'
import * as format from '../format.js'
import { about, live } from '../live.js'
import {
  button,
  checkbox,
  destroyButton,
  dialog,
  field,
  heading,
  input,
  meter,
  muted,
  table,
} from '../widgets.js'

export const RESOURCES = {
  sandboxes: { title: 'Running', show: format.count },
  cpuCount: { title: 'CPUs', show: format.count },
  memoryMB: { title: 'Memory', show: format.megabytes },
  diskMB: { title: 'Disk', show: format.megabytes },
}
const LIMITS = {
  sandboxes: 'Running sandboxes',
  cpuCount: 'CPUs',
  memoryMB: 'Memory in MiB',
  diskMB: 'Disk in MiB',
  lifetimeSeconds: 'Lifetime in seconds',
  requestsPerMinute: 'Requests a minute',
}

function settingsFields(team) {
  const limit = ([name, label]) =>
    field(
      label,
      input(name, { type: 'number', min: 0, placeholder: 'No limit', value: team?.limits[name] }),
    )
  return [
    h('div.pairs', {}, Object.entries(LIMITS).map(limit)),
    checkbox('transcripts', 'Every new sandbox keeps a transcript', team?.transcripts),
    checkbox(
      'microvm',
      'Every new sandbox and build step runs in a microVM',
      team?.isolation === 'microvm',
    ),
  ]
}

const settings = (fields) => ({
  limits: Object.fromEntries(
    Object.keys(LIMITS).map((name) => [name, fields[name] === '' ? null : Number(fields[name])]),
  ),
  transcripts: Boolean(fields.transcripts),
  isolation: fields.microvm ? 'microvm' : 'container',
})

function usageColumn([name, { title, show }]) {
  const cell = ({ usage, limits }) =>
    limits[name] == null
      ? show(usage[name])
      : [
          show(usage[name]),
          muted(` of ${show(limits[name])}`),
          meter(usage[name], limits[name], title),
        ]
  return [title, cell]
}

export function teams({ signal }) {
  const target = (team) => `${V1}/${path`teams/${team.name}`}`
  function changed() {
    session.dispatchEvent(new Event('teams'))
    list.reload()
  }
  const edit = (team) =>
    dialog({
      title: `Limits of ${team.name}`,
      action: 'Save',
      body: settingsFields(team),
      submit: (fields) => call('PATCH', target(team), { body: settings(fields) }).then(changed),
    })
  const create = () =>
    dialog({
      title: 'New team',
      action: 'Create',
      body: [
        field(
          'Name',
          input('name', { required: true, maxlength: 63 }),
          'Lower-case letters, digits, _ and -.',
        ),
        settingsFields(),
      ],
      submit: (fields) =>
        post(`${V1}/teams`, { name: fields.name, ...settings(fields) }).then(changed),
    })
  const actions = (team) =>
    isAdmin() && [
      button('Limits', () => edit(team), { label: `Limits of ${team.name}` }),
      !['default', session.identity.team.name].includes(team.name) &&
        destroyButton(
          'Delete',
          team.name,
          'will be deleted with its keys and history. It must own nothing else.',
          () => remove(target(team)).then(changed),
        ),
    ]
  const limit = (name, show) => (team) =>
    team.limits[name] == null ? muted('No limit') : show(team.limits[name])
  const columns = [
    [
      'Team',
      (team) => [
        h('strong', {}, team.name),
        team.transcripts && h('small', {}, 'Keeps transcripts'),
        team.isolation === 'microvm' && h('small', {}, 'Requires microVMs'),
      ],
    ],
    ...Object.entries(RESOURCES).map(usageColumn),
    ['Lifetime', limit('lifetimeSeconds', format.duration)],
    ['Requests', limit('requestsPerMinute', (rate) => `${format.count(rate)} a minute`)],
    ['Actions', actions, 'buttons'],
  ]
  const list = live(signal, {
    load: () => get(`${V1}/teams`, {}, signal),
    render: (items) => table('Teams', columns, items),
    on: about('team', 'sandbox', 'volume'),
    every: 10_000,
  })
  return [
    heading(
      'Teams',
      'What each team has reserved, against its limits.',
      isAdmin() && button('New team', create, { kind: 'primary' }),
    ),
    list,
  ]
}
