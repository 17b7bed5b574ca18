import { all, call, route } from '../lib/api.js'
import { ask, checkbox, confirmThen, field, input, select, showOnce } from '../lib/dialogs.js'
import { h, view } from '../lib/dom.js'
import { count, shortID } from '../lib/format.js'
import { badge, button, empty, loading, pageHeader, problemPlace, table, when } from '../lib/parts.js'
import { poll } from '../lib/poll.js'

const shownTokens = 500

/** @type {Record<Scope, boolean>} Whether a new token has each scope at first. */
const scopes = {
  'sandboxes:read': true, 'sandboxes:create': true, 'sandboxes:manage': true, 'sandboxes:exec': true, 'files:read': true, 'files:write': true, run: true,
  'templates:read': false, 'templates:write': false, 'secrets:read': false, 'secrets:write': false, 'secrets:use': false,
  'volumes:read': false, 'volumes:write': false, tokens: false, audit: false, webhooks: false,
}

/** @param {Schemas['Token']} token */
const titleOf = token => token.name ?? shortID(token.id)

/** @param {Schemas['Token']} token */
const boundsOf = ({ bounds }) => Object.entries(bounds).map(([name, bound]) => `${name}: ${typeof bound === 'object' ? JSON.stringify(bound) : bound}`)

/** @type {PageOpener} */
export function tokensPage(main, { signal, may, identity }) {
  const problem = problemPlace()
  const body = h('section', { class: 'card' }, loading())
  const newButton = () => button('New token', mint, { icon: 'add', tone: 'primary' })
  main.append(pageHeader('Tokens', 'Give each application and agent one, for no more than it needs.', newButton()), problem.place, body)

  const show = view(body, (/** @type {Schemas['Token'][]} */ tokens) =>
    tokens.length === 0
      ? empty('No tokens yet', 'So far only the admin token can act in this project.', newButton())
      : [
        table(tokens.slice(0, shownTokens), token => token.id, [
          {
            title: 'Token', class: 'grow', cell: token => [
              may('audit') ? h('a', { class: 'title', href: `#/audit?actor=${token.id}`, title: 'What it has done' }, titleOf(token)) : titleOf(token),
              h('div', { class: 'muted small' }, [token.scopes.join(', '), ...boundsOf(token)].join(' · ')),
            ],
          },
          { title: 'State', class: 'tight', cell: token => badge(token.state) },
          { title: 'Created', class: 'wide tight', cell: token => when(token.created_at) },
          { title: 'Ends', class: 'wide tight', cell: token => when(token.revoked_at ?? token.expires_at) },
          { title: 'Actions', class: 'tools', cell: token => token.state === 'active' && [button('Rotate', () => rotate(token)), button('Revoke', () => revoke(token), { tone: 'danger' })] },
        ]),
        tokens.length > shownTokens && h('div', { class: 'more muted' }, h('code', {}, 'hutch token ls'), ` has the ${count(tokens.length - shownTokens, 'older one')}.`),
      ])
  /** @type {() => Promise<void>} */
  const load = async () => show(/** @type {Schemas['Token'][]} */ (await all(route`/tokens`, { signal })).reverse())

  /** @param {Schemas['Token'] | undefined} token */
  async function reveal(token) {
    if (token?.token) await Promise.all([showOnce(`The token ${titleOf(token)}`, token.token), load()])
  }

  async function mint() {
    const offered = /** @type {Scope[]} */ (Object.keys(scopes)).filter(may)
    await reveal(await ask({
      title: 'New token', confirm: 'Create',
      body: [
        h('div', { class: 'fields' }, field('Name', input('name', { placeholder: 'Optional' })),
          field('Expires after', select('expires', [['1h', 'An hour'], ['1d', 'A day'], ['30d', '30 days'], ['365d', 'A year']], '30d'))),
        h('fieldset', {}, h('legend', {}, 'Scopes'), offered.map(scope => checkbox('scopes', scope, scope, scopes[scope]))),
        field('Only for the sandbox', input('sandbox', { placeholder: 'Optional: its ID' })),
        checkbox('offline', 'yes', 'Its sandboxes get no network'),
      ],
    }, answers => call('POST', route`/tokens`, {
      body: {
        name: answers.text('name'), scopes: answers.list('scopes'), expires_in: answers.text('expires'),
        bounds: { sandbox_id: answers.text('sandbox'), egress: answers.text('offline') && {} },
      },
    })))
  }

  /** @param {Schemas['Token']} token */
  const rotate = async token => reveal(await ask({
    title: `Rotate ${titleOf(token)}`, confirm: 'Rotate',
    // The sign-in stands for the old secret, and must last until the new one has been copied.
    body: field('The old secret works', select('overlap', /** @type {[string, string][]} */ ([['', 'No more'], ['10m', 'For 10 minutes'], ['1d', 'For a day']])
      .slice(token.id === identity.token?.id ? 1 : 0), '10m')),
  }, answers => call('POST', route`/tokens/${token.id}:rotate`, { body: { overlap: answers.text('overlap') } })))

  /** @param {Schemas['Token']} token */
  const revoke = token => confirmThen(`Revoke ${titleOf(token)}?`, 'Its open requests end, as do the tokens that derive from it. Its sandboxes run on.', 'Revoke',
    () => call('DELETE', route`/tokens/${token.id}`).then(load))

  poll(signal, 5000, load, problem.report)
}
