import { input, select } from '../lib/dialogs.js'
import { fill, h, view } from '../lib/dom.js'
import { count, machineSize, shortDigest, shortID, titleOf } from '../lib/format.js'
import { longTable } from '../lib/longtable.js'
import { badge, button, empty, iconButton, loading, pageHeader, problemPlace, when } from '../lib/parts.js'
import { actionsFor, create, linkTo } from '../sandbox/actions.js'

/** @type {WeakMap<Schemas['Sandbox'], string>} */
const searchTexts = new WeakMap()

/** @param {Schemas['Sandbox']} sandbox */
const labelsOf = sandbox => Object.entries(sandbox.metadata).map(([key, value]) => `${key}=${value}`)

/** @param {Schemas['Sandbox']} sandbox */
function searchTextOf(sandbox) {
  const { id, name, template, runtime, state } = sandbox
  const text = searchTexts.get(sandbox) ?? [id, name, template, runtime, state, ...labelsOf(sandbox)].join('\n').toLowerCase()
  searchTexts.set(sandbox, text)
  return text
}

/** @type {PageOpener} */
export function sandboxesPage(main, { signal, fleet, may }) {
  const problem = problemPlace()
  const search = input('search', { type: 'search', placeholder: 'Filter by name, ID, template or key=value', 'aria-label': 'Filter', 'aria-keyshortcuts': '/' })
  const state = select('state', [['', 'Any state'], ['running', 'Running'], ['paused', 'Paused'], ['suspended', 'Suspended'], ['stopped', 'Stopped'], ['failed', 'Failed']])
  state.ariaLabel = 'State'
  const tally = h('span', { class: 'muted tally' })
  const instead = h('div')
  const newButton = () => may('sandboxes:create') && button('New sandbox', () => create(may), { icon: 'add', tone: 'primary' })
  const list = longTable('Sandboxes', /** @type {import('../lib/parts.js').Column<Schemas['Sandbox']>[]} */ ([
    {
      title: 'Sandbox', cell: sandbox => [
        h('a', { class: 'title', href: linkTo(sandbox.id) }, titleOf(sandbox)),
        h('div', { class: 'muted small' }, [sandbox.name && shortID(sandbox.id), ...labelsOf(sandbox).slice(0, 4)].filter(Boolean).join(' · ')),
      ],
    },
    { title: 'State', class: 'state', cell: sandbox => badge(sandbox.state) },
    { title: 'Template', class: 'wide template', cell: sandbox => shortDigest(sandbox.template) },
    { title: 'Machine', class: 'wide machine', cell: sandbox => [machineSize(sandbox.size), h('div', { class: 'muted small' }, sandbox.runtime)] },
    { title: 'Created', class: 'wide created', cell: sandbox => when(sandbox.created_at) },
    {
      title: 'Actions', class: 'tools',
      cell: sandbox => actionsFor(sandbox, { may, fleet }).filter(({ icon }) => icon !== 'suspend' && icon !== 'snapshot').map(({ icon, label, run }) => iconButton(icon, label, run)),
    },
  ]), signal)
  main.append(
    pageHeader('Sandboxes', 'Newest first, and up to date.', newButton()), problem.place,
    h('section', { class: 'card fills' }, h('header', { class: 'filters' }, search, state, tally), instead, list.element))

  const showInstead = view(instead, (/** @type {string} */ kind) => ({
    loading: loading(),
    none: empty('No sandboxes yet', ['Create one here, or with ', h('code', {}, 'hutch create'), '. Those that your agents make appear by themselves.'], newButton()),
    unmatched: empty('Nothing matches', 'No sandbox has all of those words, in that state.', button('Clear the filter', () => ((search.value = state.value = ''), draw(), search.focus()))),
  })[kind])

  function draw() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean)
    const { sandboxes, loaded, failure } = fleet
    const matching = sandboxes.filter(sandbox => (!state.value || sandbox.state === state.value) && words.every(word => searchTextOf(sandbox).includes(word)))
    const total = count(sandboxes.length, 'sandbox', 'sandboxes')
    problem.report(failure)
    fill(tally, matching.length < sandboxes.length && `${matching.length.toLocaleString('en')} of `, total, !loaded && ' so far')
    showInstead(matching.length || (failure && !loaded) ? '' : !loaded ? 'loading' : sandboxes.length ? 'unmatched' : 'none')
    list.element.hidden = matching.length === 0
    list.show(matching)
  }

  for (const control of [search, state]) control.addEventListener('input', () => ((list.element.scrollTop = 0), draw()))
  addEventListener('keydown', event => {
    if (event.key !== '/' || document.querySelector('dialog, input:focus')) return
    event.preventDefault()
    search.focus()
  }, { signal })
  fleet.follow(signal, draw)
}
