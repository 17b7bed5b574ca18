import { all, call, route } from '../lib/api.js'
import { input } from '../lib/dialogs.js'
import { h, view } from '../lib/dom.js'
import { button, card, copyButton, empty, loading, problemPlace, submitButton, table, when } from '../lib/parts.js'
import { poll } from '../lib/poll.js'

/** @type {PanelOpener} */
export function portsPanel(panel, { id }) {
  const problem = problemPlace()
  const port = input('port', { type: 'number', min: 1, max: 65535, placeholder: '8000', 'aria-label': 'Port', required: true })
  const body = h('div', {}, loading())
  const opener = h('form', { class: 'actions' }, port, submitButton('Make a preview link', open))
  panel.append(problem.place, card('Open ports', body, opener))
  /** @type {Record<string, string | undefined>} The server shows each link only once. */
  const previews = {}

  const show = view(body, (/** @type {[Schemas['Session'][], typeof previews]} */ [sessions]) =>
    sessions.length === 0
      ? empty('No port is open', ['A preview shows a web server of the sandbox for an hour, at an address of its own. For plain TCP, use ', h('code', {}, 'hutch forward'), '.'])
      : table(sessions, session => session.id, [
        { title: 'Port', class: 'tight', cell: session => h('code', {}, session.target_port) },
        { title: 'Protocol', class: 'wide tight', cell: session => session.target_protocol?.toUpperCase() },
        {
          title: 'Link', class: 'grow', cell: session => {
            const href = previews[session.id]
            if (!href) return h('span', { class: 'muted' }, 'With whoever opened it')
            return h('span', { class: 'entry' }, h('a', { href, target: '_blank', rel: 'noopener noreferrer' }, 'Open the preview'), copyButton('the link', href))
          },
        },
        { title: 'Ends', class: 'wide tight', cell: session => session.expires_at && when(session.expires_at) },
        { title: 'Actions', class: 'tools', cell: session => button('Close', () => call('DELETE', route`/sandboxes/${id}/sessions/${session.id}`).then(() => load())) },
      ]))

  /** @param {AbortSignal} [signal] */
  async function load(signal) {
    /** @type {Schemas['Session'][]} */
    const sessions = await all(route`/sandboxes/${id}/sessions`, { query: { kind: 'port' }, signal })
    show([sessions.filter(({ state, expires_at }) => state !== 'revoked' && Date.parse(expires_at ?? '') > Date.now()).reverse(), previews])
  }

  async function open() {
    /** @type {Schemas['Session']} */
    const session = await call('POST', route`/sandboxes/${id}/port-sessions`, { body: { port: port.valueAsNumber, protocol: 'http' } })
    previews[session.id] = session.attach?.preview_url
    port.value = ''
    await load()
  }

  return shown => poll(shown, 3000, () => load(shown), problem.report)
}
