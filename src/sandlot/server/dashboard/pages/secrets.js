import { path, post, remove } from '../api.js'
import { about, paged } from '../live.js'
import {
  ago,
  button,
  chips,
  destroyButton,
  dialog,
  empty,
  field,
  heading,
  input,
  mono,
  table,
} from '../widgets.js'

const valueField = () =>
  field('Value', input('value', { type: 'password', required: true }), 'It cannot be read back.')

export function secrets({ signal }) {
  const change = (each) =>
    dialog({
      title: `Change ${each.name}`,
      action: 'Save',
      body: valueField(),
      submit: ({ value }) => post(path`secrets/${each.secretID}`, { value }).then(list.reload),
    })
  const destroy = (each) => remove(path`secrets/${each.secretID}`).then(list.reload)
  const actions = (each) => [
    button('Change', () => change(each), { label: `Change ${each.name}` }),
    destroyButton('Delete', each.name, "will no longer be added to any sandbox's requests.", () =>
      destroy(each),
    ),
  ]
  const columns = [
    ['Name', (each) => mono(each.name), 'wrap'],
    ['Version', (each) => each.currentVersion, 'number'],
    ['Metadata', (each) => chips(each.metadata), 'wrap'],
    ['Created', (each) => ago(each.createdAt)],
    ['Changed', (each) => ago(each.updatedAt)],
    ['Actions', actions, 'buttons'],
  ]
  const render = (items) =>
    table(
      'Secrets',
      columns,
      items,
      empty('No secrets', 'Store a token here, and a sandbox can use it without holding it.'),
    )
  const list = paged(signal, 'secrets', { render, on: about('secret') })
  const create = () =>
    dialog({
      title: 'New secret',
      action: 'Create',
      body: [field('Name', input('name', { required: true })), valueField()],
      submit: (fields) => post('secrets', fields).then(list.reload),
    })
  return [
    heading(
      'Secrets',
      "Values that the server adds to sandboxes' requests.",
      button('New secret', create, { kind: 'primary' }),
    ),
    list,
  ]
}
