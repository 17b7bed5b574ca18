import { call, route, send } from '../lib/api.js'
import { ask, checkbox, field, input } from '../lib/dialogs.js'
import { h, view } from '../lib/dom.js'
import { clock, milliseconds } from '../lib/format.js'
import { badge, followEnd, loading, problemPlace, when } from '../lib/parts.js'
import { poll } from '../lib/poll.js'

/** @param {Schemas['Build']} build */
export const buildTitle = build => `${build.name}:${build.tags.join(', ')}`

/** @type {PageOpener} */
export function buildPage(main, { signal, id }) {
  const problem = problemPlace()
  const header = h('header', { class: 'page-header' }, loading())
  const log = h('pre', { class: 'log', tabindex: 0, role: 'log', 'aria-label': 'The build’s log' })
  main.append(header, problem.place, h('section', { class: 'card fills' }, log))
  const showHeader = view(header, (/** @type {Schemas['Build']} */ build) => h('div', {},
    h('div', { class: 'heading' }, h('h1', {}, `Build of ${buildTitle(build)}`), badge(build.state)),
    h('p', { class: 'muted' }, 'Started ', when(build.created_at),
      (build.digest || build.error) && `, and took ${milliseconds(Date.parse(build.updated_at) - Date.parse(build.created_at))}`, '.')))
  let offset = 0

  poll(signal, 500, async () => {
    /** @type {Schemas['BuildLog']} */
    const { build, lines } = await call('GET', route`/builds/${id}`, { query: { offset }, signal })
    const ended = lines.length === 0 && ['built', 'failed'].includes(build.state)
    // A build that died with its server has no log.
    const shown = ended && offset === 0 && build.error ? [{ at: build.updated_at, level: 'error', text: build.error.message }] : lines
    showHeader(build)
    followEnd(log, () => log.append(...shown.map(({ at, level, text }) =>
      h('div', { class: level !== 'info' ? 'stderr' : /^\[\d+\/\d+\] /.test(text) && 'step' }, h('span', { class: 'aside' }, clock(at), '  '), text))))
    offset += lines.length
    return !ended
  }, problem.report)
}

/**
 * Returns a tar archive of one file.
 * @param {string} name
 * @param {string} text
 */
function archiveOf(name, text) {
  const block = 512
  const encoder = new TextEncoder()
  const [header, content] = [new Uint8Array(block), encoder.encode(text)]
  const put = (/** @type {number} */ at, /** @type {string} */ value) => header.set(encoder.encode(value), at)
  const places = { name: 0, mode: 100, size: 124, checksum: 148, type: 156 }
  put(places.name, name)
  put(places.mode, '644')
  put(places.size, content.length.toString(8))
  put(places.type, '0')
  put(places.checksum, ' '.repeat(8))
  put(places.checksum, `${header.reduce((sum, byte) => sum + byte).toString(8)}\0`)
  return new Blob([header, content, new Uint8Array(2 * block + ((block - (content.length % block)) % block))])
}

export async function startBuild() {
  const id = await ask({
    title: 'Build a template', confirm: 'Build',
    body: [
      field('Name', input('name', { required: true, placeholder: 'myapp:v1' })),
      field('Dockerfile', h('textarea', { name: 'dockerfile', rows: 8, class: 'mono', spellcheck: 'false', required: true }, 'FROM base\nUSER root\nRUN echo hello\n'),
        ['Closing this tab ends the build. For one that copies files, use ', h('code', {}, 'hutch template build'), '.']),
      checkbox('network', 'open', 'Let its steps use the network'),
    ],
  }, async answers => {
    const network_policy = answers.text('network') && JSON.stringify({ egress: { default_action: 'allow' } })
    const response = await send('POST', route`/builds`, { query: { name: answers.text('name'), network_policy }, body: archiveOf('Dockerfile', answers.exact('dockerfile')) })
    // The build lasts as long as its events are read. Its page has them from the log.
    response.body?.pipeTo(new WritableStream()).catch(() => {})
    return response.headers.get('Hutch-Build-Id')
  })
  if (id) location.hash = `#/templates/${id}`
}
