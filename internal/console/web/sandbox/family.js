import { all, call, operate, route } from '../lib/api.js'
import { confirmThen } from '../lib/dialogs.js'
import { h, icon, view } from '../lib/dom.js'
import { bytes, shortID, titleOf } from '../lib/format.js'
import { badge, button, card, iconButton, loading, problemPlace, toast, when } from '../lib/parts.js'
import { poll } from '../lib/poll.js'
import { create, linkTo } from './actions.js'

/** @typedef {{id: string, sandbox?: Schemas['Sandbox'], snapshot?: Schemas['Snapshot'], children: Member[], omitted: number}} Member */

// These keep a family of thousands, or a chain of forks, from stalling the page.
const [maxChildren, maxAncestors, maxMembers] = [100, 8, 500]

/**
 * Returns the tree that a sandbox is in. A member with neither record has been deleted.
 * @param {string} id
 * @param {Schemas['Sandbox'][]} sandboxes
 * @param {Schemas['Snapshot'][]} snapshots
 */
function familyOf(id, sandboxes, snapshots) {
  const snapshotByID = new Map(snapshots.map(snapshot => [snapshot.id, snapshot]))
  const sandboxByID = new Map(sandboxes.map(sandbox => [sandbox.id, sandbox]))
  /** @param {string} member */
  function parentOf(member) {
    const { snapshot_id = '', parent_id } = sandboxByID.get(member) ?? {}
    return snapshotByID.get(member)?.sandbox_id ?? (snapshotByID.has(snapshot_id) ? snapshot_id : parent_id)
  }
  // An ID sorts by age once its prefix is off.
  const age = (/** @type {string} */ member) => member.slice(member.indexOf('_'))
  const childrenOf = Map.groupBy([...snapshotByID.keys(), ...sandboxByID.keys()].sort((a, b) => (age(a) < age(b) ? -1 : 1)), parentOf)
  const line = [id]
  for (let parent = parentOf(id); parent && line.length <= maxAncestors; parent = parentOf(parent)) line.push(parent)
  let room = maxMembers
  /** @type {(member: string) => Member} */
  const grow = member => {
    const all = childrenOf.get(member) ?? []
    const shown = all.filter((child, i) => line.includes(child) || (i < maxChildren && room-- > 0))
    return { id: member, sandbox: sandboxByID.get(member), snapshot: snapshotByID.get(member), children: shown.map(grow), omitted: all.length - shown.length }
  }
  return grow(line.at(-1) ?? id)
}

/** @type {PanelOpener} */
export function familyPanel(panel, { id, fleet, may }) {
  const problem = problemPlace()
  const body = h('div', { class: 'padded scrolls' }, loading())
  panel.append(problem.place, card('Snapshots and forks', body))

  /** @param {Schemas['Snapshot']} snapshot */
  function snapshotActions(snapshot) {
    const name = snapshot.label ?? shortID(snapshot.id)
    const mayRollBack = snapshot.sandbox_id === id || fleet.byID.get(id)?.snapshot_id === snapshot.id
    return [
      may('sandboxes:create') && button('New sandbox', () => create(may, { snapshot: snapshot.id })),
      may('sandboxes:manage') && mayRollBack && button('Roll back', () => confirmThen(`Roll back to ${name}?`, 'All that the sandbox has done since is lost.', 'Roll back',
        () => operate('POST', route`/sandboxes/${id}:rollback`, { snapshot_name: snapshot.id, auto_restart: true }).then(() => toast(`Rolled back to ${name}.`)))),
      may('sandboxes:manage') && iconButton('remove', 'Delete the snapshot', () => confirmThen(`Delete the snapshot ${name}?`, 'Sandboxes that were made from it stay.', 'Delete',
        () => call('DELETE', route`/snapshots/${snapshot.id}`).then(() => load()))),
    ]
  }

  /** @param {Member} member */
  function describe({ id: member, sandbox, snapshot }) {
    if (snapshot) {
      return [icon('snapshot'), h('span', { class: 'title' }, snapshot.label ?? shortID(member)),
        h('span', { class: 'muted small' }, bytes(snapshot.size_bytes), ' · ', when(snapshot.created_at)), h('span', { class: 'actions' }, snapshotActions(snapshot))]
    }
    if (!sandbox) return [icon('sandboxes'), h('span', { class: 'muted' }, shortID(member)), badge('deleted')]
    return [icon(sandbox.parent_id ? 'fork' : 'sandboxes'), h('a', { class: 'title', href: `${linkTo(member)}/family` }, titleOf(sandbox)), badge(sandbox.state),
      h('span', { class: 'muted small' }, member === id && 'this one · ', when(sandbox.created_at))]
  }

  /** @type {(member: Member) => HTMLElement} */
  const branch = member =>
    h('li', {}, h('div', { class: 'member', 'data-key': member.id, 'aria-current': member.id === id && 'true' }, describe(member)),
      member.children.length + member.omitted > 0 &&
        h('ul', {}, member.children.map(branch), member.omitted > 0 && h('li', {}, h('div', { class: 'member muted' }, `and ${member.omitted} more`))))

  const show = view(body, (/** @type {Member} */ root) => [
    h('ul', { class: 'tree' }, branch(root)),
    root.children.length === 0 && h('p', { class: 'muted' }, 'No snapshots or forks yet. A snapshot is a state to come back to, and a fork is a live copy.'),
  ])

  /** @type {Schemas['Snapshot'][] | undefined} */
  let snapshots
  const draw = () => snapshots && show(familyOf(id, fleet.sandboxes, snapshots))

  /** @param {AbortSignal} [signal] */
  async function load(signal) {
    snapshots = await all(route`/snapshots`, { signal })
    draw()
  }

  return shown => {
    fleet.addEventListener('change', draw, { signal: shown })
    poll(shown, 2000, () => load(shown), problem.report)
  }
}
