// What can be done to a sandbox, from the list and from its own page.

import { all, operate, route } from '../lib/api.js'
import { ask, confirmThen, field, input, select } from '../lib/dialogs.js'
import { h } from '../lib/dom.js'
import { count, shortID, titleOf } from '../lib/format.js'
import { toast } from '../lib/parts.js'
import { parseRule } from '../lib/rules.js'

/** @import {IconName} from '../lib/dom.js' */

/** @typedef {{icon: IconName, label: string, run: () => Promise<unknown>}} Action */

/** @param {string} id */
export const linkTo = id => `#/sandboxes/${encodeURIComponent(id)}`

/** @param {Schemas['Sandbox']} sandbox */
export const isAtRest = sandbox => ['paused', 'suspended', 'stopped', 'failed'].includes(sandbox.state)

/**
 * @param {Schemas['Sandbox']} sandbox
 * @param {Pick<Context, 'may' | 'fleet'>} context
 * @returns {Action[]}
 */
export function actionsFor(sandbox, { may, fleet }) {
  if (!may('sandboxes:manage')) return []
  const copyable = !sandbox.volumes?.length && sandbox.state !== 'deleting'
  /** @type {[boolean, IconName, string, Action['run']][]} */
  const offered = [
    [sandbox.state === 'running', 'pause', 'Pause', () => fleet.change(sandbox.id, 'pause')],
    [isAtRest(sandbox), 'wake', 'Wake', () => fleet.change(sandbox.id, 'wake')],
    [['running', 'paused'].includes(sandbox.state), 'suspend', 'Suspend', () => fleet.change(sandbox.id, 'suspend')],
    [copyable, 'snapshot', 'Snapshot', () => snapshot(sandbox)],
    [copyable && may('sandboxes:create'), 'fork', 'Fork', () => fork(sandbox)],
    [true, 'remove', 'Delete', () => remove(sandbox, fleet)],
  ]
  return offered.filter(([applies]) => applies).map(([, icon, label, run]) => ({ icon, label, run }))
}

/** @param {Schemas['Sandbox']} sandbox */
const snapshot = sandbox =>
  ask({
    title: `Take a snapshot of ${titleOf(sandbox)}`, confirm: 'Take snapshot',
    body: [h('p', { class: 'muted' }, 'It holds the memory, the processes and the files. The sandbox runs on.'), field('Label', input('label', { placeholder: 'Optional' }))],
  }, async answers => {
    await operate('POST', route`/sandboxes/${sandbox.id}/snapshots`, { label: answers.text('label') })
    toast(['Took a snapshot. ', h('a', { href: `${linkTo(sandbox.id)}/family` }, 'Show it')])
  })

/** @param {Schemas['Sandbox']} sandbox */
const fork = sandbox =>
  ask({
    title: `Fork ${titleOf(sandbox)}`, confirm: 'Fork',
    body: [
      h('p', { class: 'muted' }, 'Each copy starts with the same memory, processes and files.'),
      field('Copies', input('count', { type: 'number', value: 1, min: 1, max: 100, required: true })), field('Name', input('name', { placeholder: 'Optional' })),
    ],
  }, async answers => {
    const copies = (await operate('POST', route`/sandboxes/${sandbox.id}:fork`, { count: answers.number('count'), name: answers.text('name') })).copy_ids ?? []
    toast([`Made ${count(copies.length, 'copy', 'copies')}. `, h('a', { href: `${linkTo(sandbox.id)}/family` }, 'Show the tree')])
  })

/**
 * @param {Schemas['Sandbox']} sandbox
 * @param {Context['fleet']} fleet
 */
async function remove(sandbox, fleet) {
  const consequence = 'Its processes end, and its files are lost. Its snapshots and forks stay.'
  if (!(await confirmThen(`Delete ${titleOf(sandbox)}?`, consequence, 'Delete', () => fleet.change(sandbox.id, 'delete')))) return
  toast(`Deleted ${titleOf(sandbox)}.`)
  if (location.hash.startsWith(linkTo(sandbox.id))) location.hash = '#/sandboxes'
}

/**
 * @param {Context['may']} may
 * @param {{template?: string, snapshot?: string}} [source]
 */
export async function create(may, { template = 'base', snapshot } = {}) {
  /** @type {Schemas['Template'][]} */
  const templates = !snapshot && may('templates:read') ? await all(route`/templates`) : []
  const tagged = templates.flatMap(({ variants }) => variants.map(({ reference }) => reference.replace(/:latest$/, ''))).filter(name => !name.includes('@'))
  const names = [...new Set(tagged.includes(template) || template === 'base' ? tagged : [template, ...tagged])]
  const rules = field('Allow', input('rules', { placeholder: 'example.com:443 *.example.org' }), 'Hosts or addresses, with spaces between. More can be allowed later.')
  const network = select('network', [['deny', 'Only what is allowed'], ['allow', 'Open'], ['learn', 'Open, and report the rules that it needs']])
  network.addEventListener('change', () => (rules.hidden = network.value !== 'deny'))
  const created = await ask({
    title: snapshot ? `New sandbox from ${shortID(snapshot)}` : 'New sandbox', confirm: 'Create',
    body: [
      field('Name', input('name', { placeholder: 'Optional' })),
      !snapshot && field('Template', names.length ? select('template', names.map(name => [name, name]), template) : input('template', { value: template, required: true })),
      h('div', { class: 'fields' },
        !snapshot && field('vCPUs', input('vcpu', { type: 'number', min: 1, placeholder: 'Default' })),
        !snapshot && field('Memory, in MiB', input('memory', { type: 'number', min: 128, placeholder: 'Default' })),
        field('Delete after', select('lifetime', [['', 'Never'], ['10m', '10 minutes'], ['1h', 'An hour'], ['1d', 'A day'], ['7d', 'A week']]))),
      field('Network', network), rules,
    ],
  }, answers => operate('POST', route`/sandboxes`, {
    name: answers.text('name'), template: answers.text('template'), snapshot, lifetime: answers.text('lifetime'),
    resources: snapshot ? undefined : { vcpu: answers.number('vcpu'), memory_mib: answers.number('memory') },
    network_policy: { egress: { default_action: network.value, allow: (rules.hidden ? undefined : answers.text('rules'))?.split(/,?\s+/).map(parseRule) } },
  }))
  if (created) location.hash = linkTo(created.sandbox_id)
}
