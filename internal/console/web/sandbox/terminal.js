import { Refusal, addressWithKey, base64Of, bytesOf, call, hasKey, postInParting, route } from '../lib/api.js'
import { fill, h } from '../lib/dom.js'
import { sentence } from '../lib/format.js'
import { button, explain } from '../lib/parts.js'
import { rest } from '../lib/poll.js'

/** @import {Terminal} from '/vendor/xterm.mjs' */

const shell = ['sh', '-c', 'exec "$(command -v bash || echo sh)" -l']
const inputFrameBytes = 32 << 10
// A browser cannot slow a WebSocket down. So this hangs up on a flood, and resumes once the screen has caught up.
const maxUndrawnBytes = 1 << 20
// xterm.js lets the rest of the page run only between writes.
const writeBytes = 256
const hangUpSignal = 1

/** @type {PanelOpener} */
export function terminalPanel(panel, context) {
  const { signal } = context
  const status = h('div', { class: 'actions', role: 'status' })
  const screen = h('div', { class: 'screen' })
  panel.append(h('section', { class: 'card fills' }, h('header', {}, status, h('span', { class: 'muted small wide' }, 'Shift+Tab leaves the terminal')), h('div', { class: 'screen-frame' }, screen)))
  // xterm.js is larger than all the rest, so only this panel loads it.
  const opened = import('./screen.js').then(({ openScreen }) => openScreen(screen, signal))

  async function start() {
    let ending
    try {
      const terminal = await opened
      terminal.reset()
      terminal.focus()
      ending = await runShell(context, terminal, text => fill(status, h('span', { class: 'muted' }, text)))
    } catch (error) {
      if (signal.aborted) return
      ending = sentence(explain(error))
    }
    fill(status, h('span', {}, ending), button('New shell', () => void start()))
  }

  start()
  return () => void opened.then(terminal => terminal.focus(), () => {})
}

/**
 * Runs one shell across any breaks in its connection, and says how it ended.
 * @param {Context} context
 * @param {Terminal} terminal
 * @param {(status: string) => void} tell
 */
async function runShell({ id: sandbox, signal, fleet }, terminal, tell) {
  tell('Starting a shell…')
  const size = () => ({ cols: terminal.cols, rows: terminal.rows })
  /** @type {Schemas['Session']} */
  let session = await call('POST', route`/sandboxes/${sandbox}/terminal-sessions`, { body: { command: shell, size: size(), env: { TERM: 'xterm-256color' } }, signal })
  const over = new AbortController()
  /** @type {WebSocket | undefined} */
  let socket
  /** @type {{type: 'input', seq: number, data_base64: string}[]} */
  let unacknowledged = []
  let [inputSeq, outputSeq, undrawnBytes] = [0, 0, 0]
  /** @param {Schemas['Frame']} frame */
  const send = frame => socket?.readyState === WebSocket.OPEN && socket.send(JSON.stringify(frame))

  /** @param {Uint8Array} bytes */
  function type(bytes) {
    for (let at = 0; at < bytes.length; at += inputFrameBytes) {
      const frame = /** @type {const} */ ({ type: 'input', seq: ++inputSeq, data_base64: base64Of(bytes.subarray(at, at + inputFrameBytes)) })
      unacknowledged.push(frame)
      send(frame)
    }
  }

  /** @returns {Promise<string | undefined>} The shell's ending, or nothing if the connection may be made again. */
  const follow = () => new Promise(resolve => {
    const own = (socket = new WebSocket(addressWithKey(route`/sessions/${session.id}/attach`).href.replace(/^http/, 'ws')))
    /** @param {string} [ending] */
    const end = ending => ((own.onmessage = own.onclose = null), own.close(), resolve(ending))
    own.onclose = () => end()
    own.onopen = () => {
      send({ type: 'attach', token: session.attach?.token, writer: 'console', last_event_id: outputSeq })
      for (const frame of [/** @type {const} */ ({ type: 'resize', ...size() }), ...unacknowledged]) send(frame)
    }
    own.onmessage = message => {
      /** @type {Schemas['Event']} */
      const event = JSON.parse(message.data)
      if (event.type === 'attached' || event.type === 'backend_reconnected') tell('Connected')
      else if (event.type === 'input_accepted') unacknowledged = unacknowledged.filter(frame => frame.seq > (event.seq ?? 0))
      else if (event.type === 'process_exited') end(`The shell ended with exit code ${event.exit_code}.`)
      else if (event.type === 'error') end(event.retryable ? undefined : sentence(event.message ?? 'the connection failed'))
      else if (event.data_base64) {
        const bytes = bytesOf(event.data_base64)
        outputSeq = event.seq ?? outputSeq
        undrawnBytes += bytes.length
        for (let at = 0; at < bytes.length; at += writeBytes) terminal.write(bytes.subarray(at, at + writeBytes))
        terminal.write('', () => (undrawnBytes -= bytes.length))
        if (undrawnBytes > maxUndrawnBytes) end()
      }
    }
  })

  // As when a terminal's window is closed. Otherwise each visit would leave a shell behind.
  const hangUp = () => {
    socket?.close()
    // The signal would wake one that rests.
    if (fleet.byID.get(sandbox)?.state !== 'running' || !hasKey()) return
    postInParting(route`/sandboxes/${sandbox}/processes/${session.id}:signal`, { signal: hangUpSignal })
  }
  signal.addEventListener('abort', hangUp, { signal: over.signal })
  addEventListener('pagehide', hangUp, { signal: over.signal })
  const listeners = [
    terminal.onData(text => type(new TextEncoder().encode(text))),
    terminal.onBinary(text => type(Uint8Array.from(text, character => character.charCodeAt(0)))),
    terminal.onResize(() => send({ type: 'resize', ...size() })),
  ]
  try {
    for (;;) {
      const ending = await follow()
      if (ending) return ending
      if (undrawnBytes > maxUndrawnBytes) {
        await new Promise(drawn => terminal.write('', () => drawn(undefined)))
        if (Date.parse(session.attach?.expires_at ?? '') > Date.now() + 10_000) continue
      } else {
        tell('Reconnecting…')
        await rest(signal, 1000)
      }
      signal.throwIfAborted()
      session = await call('POST', route`/sandboxes/${sandbox}/sessions/${session.id}:attach`, { signal })
        .catch(error => (error instanceof Refusal && [0, 429, 502, 503, 504].includes(error.status) ? session : Promise.reject(error)))
    }
  } finally {
    over.abort()
    for (const listener of listeners) listener.dispose()
  }
}
