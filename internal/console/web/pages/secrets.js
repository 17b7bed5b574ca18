import { all, call, route } from '../lib/api.js'
import { ask, confirmThen, field, input } from '../lib/dialogs.js'
import { h, view } from '../lib/dom.js'
import { button, empty, iconButton, loading, pageHeader, problemPlace, table, toast, when } from '../lib/parts.js'
import { poll } from '../lib/poll.js'

/** @type {PageOpener} */
export function secretsPage(main, { signal, may }) {
  const problem = problemPlace()
  const body = h('section', { class: 'card' }, loading())
  const writable = may('secrets:write')
  const newButton = () => writable && button('New secret', () => set(), { icon: 'add', tone: 'primary' })
  main.append(pageHeader('Secrets', 'The gateway adds them to a sandbox’s requests. Neither the sandbox nor this page sees a value.', newButton()), problem.place, body)

  const show = view(body, (/** @type {Schemas['Secret'][]} */ secrets) =>
    secrets.length === 0
      ? empty('No secrets yet', ['Store one, and then give it to a host: ', h('code', {}, 'hutch create --secret NAME@api.example.com')], newButton())
      : table(secrets, secret => secret.id, [
        { title: 'Name', class: 'grow', cell: secret => h('span', { class: 'title' }, secret.name) },
        { title: 'What a sandbox sees', class: 'wide tight', cell: secret => h('code', {}, secret.placeholder) },
        { title: 'Changed', class: 'tight', cell: secret => when(secret.updated_at) },
        { title: 'Actions', class: 'tools', cell: ({ name }) => writable && [button('Replace', () => set(name)), iconButton('remove', 'Delete', () => remove(name))] },
      ]))
  /** @type {() => Promise<void>} */
  const load = async () => show(await all(route`/secrets`, { signal }))

  /** @param {string} [name] */
  const set = name => ask({
    title: name ? `Replace ${name}` : 'New secret', confirm: 'Store',
    body: [
      !name && field('Name', input('name', { required: true, placeholder: 'API_KEY' }), 'One that has this name already is replaced.'),
      field('Value', input('value', { type: 'password', autocomplete: 'new-password', required: true }), 'Each sandbox’s next request gets it.'),
    ],
  }, async answers => {
    await call('PUT', route`/secrets/${name ?? answers.text('name') ?? ''}`, { body: { value: answers.exact('value') } })
    toast(`Stored ${name ?? answers.text('name')}.`)
    await load()
  })

  /** @param {string} name */
  const remove = name => confirmThen(`Delete ${name}?`, 'This is refused while a sandbox uses it.', 'Delete', () => call('DELETE', route`/secrets/${name}`).then(load))

  poll(signal, 5000, load, problem.report)
}
