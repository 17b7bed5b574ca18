import { Refusal } from '../lib/api.js'
import { fill, h, printable, view } from '../lib/dom.js'
import { machineSize, mebibytes, shortDigest, shortID, titleOf } from '../lib/format.js'
import { badge, button, copyButton, empty, facts, loading, notice, problemPlace, prose, when } from '../lib/parts.js'
import { actionsFor, isAtRest, linkTo } from '../sandbox/actions.js'
import { commandsPanel } from '../sandbox/commands.js'
import { familyPanel } from '../sandbox/family.js'
import { filesPanel } from '../sandbox/files.js'
import { networkPanel } from '../sandbox/network.js'
import { portsPanel } from '../sandbox/ports.js'
import { terminalPanel } from '../sandbox/terminal.js'
import { usagePanel } from '../sandbox/usage.js'

/**
 * A panel that needs the guest is not shown while that rests, since looking would wake it.
 * @type {{name: string, title: string, open: PanelOpener, scope: Scope, needsGuest?: boolean}[]}
 */
const tabs = [
  { name: 'commands', title: 'Commands', open: commandsPanel, scope: 'sandboxes:exec', needsGuest: true },
  { name: 'terminal', title: 'Terminal', open: terminalPanel, scope: 'sandboxes:exec', needsGuest: true },
  { name: 'files', title: 'Files', open: filesPanel, scope: 'files:read', needsGuest: true },
  { name: 'network', title: 'Network', open: networkPanel, scope: 'sandboxes:read' },
  { name: 'ports', title: 'Ports', open: portsPanel, scope: 'sandboxes:exec', needsGuest: true },
  { name: 'usage', title: 'Usage', open: usagePanel, scope: 'sandboxes:read', needsGuest: true },
  { name: 'family', title: 'Snapshots and forks', open: familyPanel, scope: 'sandboxes:read' },
]

/** @type {PageOpener} */
export function sandboxPage(main, context) {
  const { signal, fleet, may, id } = context
  const offered = tabs.filter(tab => may(tab.scope))
  const problem = problemPlace()
  const [header, resting] = [h('div', { class: 'stack' }, loading()), h('div', { class: 'card' })]
  const links = offered.map(tab => h('a', { href: `${linkTo(id)}/${tab.name}` }, tab.title))
  const body = h('div', { class: 'stack fills', hidden: true }, h('nav', { class: 'tabs', 'aria-label': 'Parts of the sandbox' }, links), resting)
  main.append(problem.place, header, body)
  const ended = new AbortController()
  const panelsSignal = AbortSignal.any([signal, ended.signal])
  /** @type {Map<string, {element: HTMLElement, shown?: AbortController, onShow: ReturnType<PanelOpener>}>} */
  const panels = new Map()
  /** @type {typeof tabs[number] | undefined} */
  let tab
  let seen = false
  const showHeader = view(header, (/** @type {Schemas['Sandbox']} */ sandbox) => describe(sandbox, context))
  const showResting = view(resting, (/** @type {Schemas['Sandbox']} */ sandbox) =>
    isAtRest(sandbox)
      ? empty(`This sandbox ${sandbox.state === 'failed' ? 'has' : 'is'} ${sandbox.state}`, 'This part needs it to run.', may('sandboxes:manage') && button('Wake it', () => fleet.change(id, 'wake'), { icon: 'wake' }))
      : empty(`This sandbox is ${sandbox.state}`, 'One moment.'))

  function showGone() {
    ended.abort()
    fill(main, empty(seen ? 'This sandbox was deleted' : 'There is no such sandbox', seen ? id : 'It may have been deleted, or be in another project.',
      h('div', { class: 'actions' }, h('a', { href: '#/sandboxes' }, 'All sandboxes'), may('audit') && h('a', { href: `#/audit?sandbox_id=${id}` }, 'Its audit record'))))
  }

  function draw() {
    const sandbox = fleet.byID.get(id)
    if (ended.signal.aborted || !tab) return
    if (!sandbox) return seen ? showGone() : undefined
    seen = true
    document.title = `${printable(titleOf(sandbox))} · hutch`
    showHeader(sandbox)
    const usable = !tab.needsGuest || sandbox.state === 'running'
    body.hidden = false
    resting.hidden = usable
    if (!usable) showResting(sandbox)
    // A panel stays once it is open, so that a terminal outlasts a look at the files.
    if (usable && !panels.has(tab.name)) {
      const element = body.appendChild(h('div', { class: 'stack fills', 'data-panel': tab.name }))
      panels.set(tab.name, { element, onShow: tab.open(element, { ...context, signal: panelsSignal }) })
    }
    for (const [name, panel] of panels) {
      panel.element.hidden = !usable || name !== tab.name
      if (panel.element.hidden || fleet.changing.has(id)) {
        panel.shown?.abort()
        panel.shown = undefined
      } else if (!panel.shown) {
        panel.shown = new AbortController()
        panel.onShow(AbortSignal.any([panelsSignal, panel.shown.signal]))
      }
    }
  }

  fleet.follow(signal, draw)
  if (!fleet.byID.has(id)) {
    fleet.fetch(id).catch(error => !signal.aborted && (error instanceof Refusal && [400, 404].includes(error.status) ? showGone() : problem.report(error)))
  }
  return part => {
    tab = offered.find(({ name }) => name === part) ?? offered[0]
    links.forEach((link, i) => (link.ariaCurrent = offered[i] === tab ? 'page' : null))
    draw()
  }
}

/**
 * @param {Schemas['Sandbox']} sandbox
 * @param {Context} context
 */
function describe(sandbox, { may, fleet }) {
  const why = sandbox.conditions[0]?.message
  const labels = Object.entries(sandbox.metadata).map(([key, value]) => h('span', { class: 'chip' }, `${key}=${value}`))
  const end = sandbox.deadline ?? sandbox.lease_ends_at
  return [
    h('header', { class: 'page-header' },
      h('div', {},
        h('div', { class: 'heading' }, h('h1', {}, titleOf(sandbox)), badge(sandbox.state)),
        h('p', { class: 'muted identifier' }, h('code', {}, sandbox.id), copyButton('the ID', sandbox.id))),
      h('div', { class: 'actions' },
        actionsFor(sandbox, { may, fleet }).map(({ icon, label, run }) => button(label, run, { icon, tone: icon === 'remove' ? 'danger' : undefined })))),
    why && isAtRest(sandbox) && notice(prose(why), sandbox.state === 'failed' ? 'bad' : 'busy'),
    facts([
      ['Template', h('span', { title: sandbox.template_digest }, shortDigest(sandbox.template))],
      ['Isolation', `${sandbox.isolation} (${sandbox.runtime})`],
      ['Node', sandbox.node],
      ['Size', `${machineSize(sandbox.size)} · ${mebibytes(sandbox.size.disk_mib)} disk`],
      ['Created', [when(sandbox.created_at), may('audit') && ' · ', may('audit') && h('a', { href: `#/audit?sandbox_id=${sandbox.id}` }, 'audit')]],
      ['Ends', end && when(end)],
      ['Forked from', sandbox.parent_id && h('a', { href: linkTo(sandbox.parent_id) }, shortID(sandbox.parent_id))],
      ['Volumes', sandbox.volumes?.map(volume => `${volume.name} at ${volume.path}`).join(', ')],
      ['Metadata', labels.length > 0 && labels],
    ]),
  ]
}
