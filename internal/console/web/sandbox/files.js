import { addressWithKey, call, route, send } from '../lib/api.js'
import { ask, confirmThen, field, input } from '../lib/dialogs.js'
import { fill, h, icon } from '../lib/dom.js'
import { bytes, count } from '../lib/format.js'
import { attempt, button, empty, iconButton, loading, problemPlace, table, toast, when } from '../lib/parts.js'

const firstRows = 500

/**
 * @param {string} folder
 * @param {string} name
 */
const within = (folder, name) => `${folder.replace(/\/$/, '')}/${name}`

/** @param {Schemas['FileInfo']} entry */
const isFolder = entry => entry.file_type === 'directory'

/** @type {PanelOpener} */
export function filesPanel(panel, { id, may, signal }) {
  const problem = problemPlace()
  const [crumbs, body] = [h('nav', { class: 'crumbs', 'aria-label': 'Path' }), h('div', { class: 'scrolls' }, loading())]
  const progress = h('span', { class: 'muted', role: 'status' })
  const asRoot = h('input', { type: 'checkbox', onchange: () => open(folder) })
  const picker = h('input', { type: 'file', multiple: true, hidden: true, onchange: () => attempt(() => upload([...(picker.files ?? [])])) })
  const writable = may('files:write')
  const card = h('section', { class: 'card fills' },
    h('header', {}, crumbs, h('div', { class: 'actions' },
      progress, h('label', { class: 'check' }, asRoot, 'As root'), iconButton('refresh', 'Refresh', () => open(folder)),
      writable && [button('New folder', makeFolder), button('Upload', () => picker.click(), { icon: 'upload' }), picker])),
    body)
  panel.append(problem.place, card)
  let folder = '.'
  /** @type {Schemas['FileInfo'][]} */
  let entries = []
  let latestLoad = 0
  const user = () => (asRoot.checked ? 'root' : undefined)
  /**
   * @template Reply
   * @param {string} verb
   * @param {object} request
   * @returns {Promise<Reply>}
   */
  const files = (verb, request) => call('POST', route`/sandboxes/${id}/files:${verb}`, { body: { ...request, user: user() }, signal })

  /** @param {string} path */
  async function open(path) {
    const load = ++latestLoad
    try {
      const whole = path.startsWith('/') ? path : /** @type {Schemas['StatFileResponse']} */ (await files('stat', { path })).entry.path
      /** @type {Schemas['ListFilesResponse']} */
      const listed = await files('list', { path: whole })
      if (load !== latestLoad) return
      const hadFocus = body.contains(document.activeElement) || crumbs.contains(document.activeElement)
      folder = whole
      entries = listed.entries.toSorted((a, b) => Number(isFolder(b)) - Number(isFolder(a)))
      draw(firstRows, listed.truncated)
      if (hadFocus && !card.contains(document.activeElement)) [...crumbs.querySelectorAll('button')].at(-1)?.focus()
      problem.report()
    } catch (error) {
      problem.report(error)
    }
  }

  /**
   * @param {number} rows
   * @param {boolean} truncated
   */
  function draw(rows, truncated) {
    const names = folder.split('/').filter(Boolean)
    fill(crumbs, ['/', ...names].map((name, i) => h('button', { class: 'link', onclick: () => open('/' + names.slice(0, i).join('/')) }, name)))
    if (entries.length === 0) return fill(body, empty('This folder is empty', writable && 'Drop files here to upload them.'))
    fill(body,
      table(entries.slice(0, rows), entry => entry.name, [
        { title: 'Name', class: 'grow', cell: nameOf },
        { title: 'Size', class: 'number', cell: entry => entry.file_type === 'file' && bytes(entry.size_bytes) },
        { title: 'Mode', class: 'wide number', cell: entry => h('code', {}, entry.mode.toString(8).padStart(4, '0')) },
        { title: 'Changed', class: 'wide tight', cell: entry => entry.modified_at && when(entry.modified_at) },
        {
          title: 'Actions', class: 'tools', cell: entry => [
            entry.file_type !== 'other' && iconButton('download', 'Download', () => download(entry)), writable && iconButton('remove', 'Delete', () => remove(entry)),
          ],
        },
      ]),
      entries.length > rows && h('div', { class: 'more' }, button(`Show all ${entries.length.toLocaleString('en')}`, () => draw(Infinity, truncated))),
      truncated && h('div', { class: 'more muted' }, 'The folder has more entries than can be listed.'))
  }

  /** @param {Schemas['FileInfo']} entry */
  function nameOf(entry) {
    const mayBeFolder = isFolder(entry) || entry.file_type === 'symlink'
    return h('span', { class: 'entry' }, icon(isFolder(entry) ? 'folder' : 'file'),
      mayBeFolder ? h('button', { class: 'link', onclick: () => open(within(folder, entry.name)) }, entry.name) : h('span', {}, entry.name),
      entry.symlink_target && h('span', { class: 'muted' }, '→ ', entry.symlink_target))
  }

  /** @param {Schemas['FileInfo']} entry */
  async function download(entry) {
    const path = within(folder, entry.name)
    // The browser would not say why a download was refused.
    await send('POST', route`/sandboxes/${id}/files:${isFolder(entry) ? 'list' : 'read'}`, { body: { path, length: 1, user: user() }, signal })
    const href = addressWithKey(route`/sandboxes/${id}/files:${isFolder(entry) ? 'download_tree' : 'download'}`, { path, user: user() }).href
    h('a', { href, download: isFolder(entry) ? `${entry.name}.tar` : entry.name }).click()
  }

  /** @param {Schemas['FileInfo']} entry */
  async function remove(entry) {
    const path = within(folder, entry.name)
    const consequence = isFolder(entry) ? 'All that is in it is lost too.' : 'This cannot be undone.'
    if (await confirmThen(`Delete ${entry.name}?`, consequence, 'Delete', () => files('remove', { path, recursive: isFolder(entry) }))) await open(folder)
  }

  async function makeFolder() {
    await ask({ title: 'New folder', confirm: 'Create', body: field('Name', input('name', { required: true })) },
      answers => files('mkdir', { path: within(folder, answers.exact('name')) }))
    await open(folder)
  }

  /** @param {File[]} chosen */
  async function upload(chosen) {
    const into = folder
    picker.value = ''
    if (chosen.length === 0) return
    /** @type {Schemas['ListFilesResponse']} What is shown may be old. */
    const there = await files('list', { path: into })
    const taken = chosen.map(file => file.name).filter(name => there.truncated || there.entries.some(entry => entry.name === name))
    const question = `Replace ${count(taken.length, 'file')}${there.truncated ? ', if there' : ''}?`
    if (taken.length > 0 && !(await confirmThen(question, taken.join(', '), 'Replace', async () => {}))) return
    try {
      for (const file of chosen) {
        fill(progress, `Uploading ${file.name} (${bytes(file.size)})…`)
        await call('PUT', route`/sandboxes/${id}/files:upload`, { query: { path: within(into, file.name), user: user() }, body: file })
      }
      toast(`Uploaded ${count(chosen.length, 'file')}.`)
    } finally {
      fill(progress)
      if (!signal.aborted) await open(folder)
    }
  }

  if (writable) {
    card.addEventListener('dragover', event => (event.preventDefault(), card.classList.add('target')))
    card.addEventListener('dragleave', () => card.classList.remove('target'))
    card.addEventListener('drop', event => {
      event.preventDefault()
      card.classList.remove('target')
      const items = [...(event.dataTransfer?.items ?? [])]
      if (items.some(item => item.webkitGetAsEntry()?.isDirectory)) toast(['A folder can be copied with ', h('code', {}, 'hutch cp'), '.'], 'bad')
      else attempt(() => upload(items.flatMap(item => item.getAsFile() ?? [])))
    })
  }
  return () => open(folder)
}
