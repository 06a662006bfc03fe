import { post, remove, session } from '../api.js'
import { h } from '../dom.js'
import { button, destroyButton, dialog, field, input, sandboxLink, toast } from '../widgets.js'

const usualSeconds = () => Math.min(300, session.identity.team.limits.lifetimeSeconds ?? Infinity)

function fork(id) {
  dialog({
    title: 'Fork this sandbox',
    action: 'Fork',
    body: [
      h('p', {}, 'The fork is a new sandbox, with a copy of its files and its running processes.'),
      field(
        'Lifetime in seconds',
        input('seconds', { type: 'number', min: 1, required: true, value: usualSeconds() }),
      ),
    ],
    async submit({ seconds }) {
      const [{ sandbox, error }] = await post(`sandboxes/${id}/fork`, { timeout: Number(seconds) })
      if (error) throw new Error(error.message)
      toast('This is the fork of ', sandboxLink(id))
      location.hash = `#/sandboxes/${sandbox.sandboxID}`
    },
  })
}

export function controls({ sandboxID: id, state }, changed, { withFork } = {}) {
  const [verb, body] = state === 'running' ? ['Pause', {}] : ['Resume', { timeout: usualSeconds() }]
  const toggle = () => post(`sandboxes/${id}/${verb.toLowerCase()}`, body).then(changed)
  return [
    button(verb, toggle, { label: `${verb} ${id}`, id: `toggle ${id}` }),
    withFork && state === 'running' && button('Fork', () => fork(id), { label: `Fork ${id}` }),
    destroyButton(
      'Kill',
      id,
      'will end now, and its files and processes will be gone for good.',
      () => remove(`sandboxes/${id}`).then(changed),
    ),
  ]
}
