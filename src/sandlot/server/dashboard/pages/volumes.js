import { get, path, post, remove } from '../api.js'
import * as format from '../format.js'
import { about, live } from '../live.js'
import {
  ago,
  button,
  destroyButton,
  dialog,
  empty,
  facts,
  field,
  heading,
  input,
  mono,
  none,
  sandboxLink,
  table,
} from '../widgets.js'

async function inspect({ volumeID, name }) {
  const { usedMB, sizeMB, sandboxIDs } = await get(path`volumes/${volumeID}`)
  const body = facts([
    ['Used', `${format.megabytes(usedMB)} of ${format.megabytes(sizeMB)}`],
    ['Mounted in', sandboxIDs.length ? sandboxIDs.map((id) => [sandboxLink(id), ' ']) : none()],
  ])
  dialog({ title: name, body })
}

export function volumes({ signal }) {
  const destroy = (each) => remove(path`volumes/${each.volumeID}`).then(list.reload)
  const actions = (each) => [
    button('Usage', () => inspect(each), { label: `Usage of ${each.name}` }),
    destroyButton('Delete', each.name, 'and every file in it will be gone for good.', () =>
      destroy(each),
    ),
  ]
  const columns = [
    ['Name', (each) => each.name, 'wrap'],
    ['Id', (each) => mono(each.volumeID)],
    ['Size', (each) => format.megabytes(each.sizeMB), 'number'],
    ['Created', (each) => ago(each.createdAt)],
    ['Actions', actions, 'buttons'],
  ]
  const list = live(signal, {
    load: () => get('volumes', {}, signal),
    render: (items) =>
      table(
        'Volumes',
        columns,
        items,
        empty('No volumes', 'A volume keeps files beyond the life of any sandbox.'),
      ),
    on: about('volume'),
  })
  const create = () =>
    dialog({
      title: 'New volume',
      action: 'Create',
      body: [
        field('Name', input('name', { required: true })),
        field(
          'Size in MiB',
          input('size', { type: 'number', min: 1, placeholder: "The server's default" }),
        ),
      ],
      submit: ({ name, size }) =>
        post('volumes', { name, sizeMB: size ? Number(size) : null }).then(list.reload),
    })
  return [
    heading(
      'Volumes',
      'Storage that sandboxes mount and share.',
      button('New volume', create, { kind: 'primary' }),
    ),
    list,
  ]
}
