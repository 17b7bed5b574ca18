import { all, call, operate, route } from '../lib/api.js'
import { input } from '../lib/dialogs.js'
import { h, view } from '../lib/dom.js'
import { attempt, badge, button, card, empty, facts, iconButton, loading, problemPlace, submitButton, table, toast, when } from '../lib/parts.js'
import { poll } from '../lib/poll.js'
import { parseRule, ruleText } from '../lib/rules.js'

const maxRows = 200

const defaults = { deny: 'Denied', allow: 'Allowed', learn: 'Allowed, and reported' }

/** @type {PanelOpener} */
export function networkPanel(panel, { id, may }) {
  const problem = problemPlace()
  const changeable = may('sandboxes:manage')
  const [rules, decisions] = [h('div', { class: 'padded' }, loading()), h('div', { class: 'scrolls' })]
  const rule = input('rule', { placeholder: 'example.com:443', 'aria-label': 'Host to allow', required: true })
  const onlyDenied = h('input', { type: 'checkbox', onchange: () => attempt(load) })
  const adder = h('form', { class: 'actions' }, rule, submitButton('Allow', add))
  panel.append(problem.place, card('Policy', rules, changeable && adder), card('Decisions', decisions, h('label', { class: 'check' }, onlyDenied, 'Only denials')))

  /**
   * @param {AbortSignal} [signal]
   * @returns {Promise<Schemas['NetworkPolicy']>}
   */
  const policyNow = signal => call('GET', route`/sandboxes/${id}/network-policy`, { signal })
  let changing = Promise.resolve()

  /**
   * A policy is replaced whole, so each change starts from the last one's result.
   * @param {(allowed: Schemas['Destination'][]) => Schemas['Destination'][]} change
   */
  function changeAllowed(change) {
    changing = changing.catch(() => {}).then(async () => {
      const policy = await policyNow()
      policy.egress.allow = change(policy.egress.allow ?? [])
      await operate('PATCH', route`/sandboxes/${id}`, { network_policy: { mode: 'set', policy } })
      await load()
    })
    return changing
  }

  /** @param {string} text */
  async function allow(text) {
    await changeAllowed(allowed => [...allowed.filter(other => ruleText(other) !== text), parseRule(text)])
    toast(`Allowed ${text}. The program has to try again.`)
  }

  async function add() {
    await allow(rule.value.trim())
    rule.value = ''
  }

  /** @param {string} text */
  const chip = text => h('span', { class: 'chip' }, text)
  const showRules = view(rules, (/** @type {Schemas['NetworkPolicy']} */ { egress, network_credential_rules }) => facts([
    ['Allowed', egress.allow?.length
      ? egress.allow.map(ruleText).map(text => h('span', { class: 'chip' }, text,
        changeable && iconButton('close', `Stop allowing ${text}`, () => changeAllowed(allowed => allowed.filter(other => ruleText(other) !== text)))))
      : 'Nothing by name'],
    ['Profiles', !!egress.profiles?.length && egress.profiles.map(chip)],
    ['Denied', !!egress.deny?.length && egress.deny.map(ruleText).map(chip)],
    ['All else', defaults[egress.default_action ?? 'deny']],
    ['Credentials go to', !!network_credential_rules?.length && network_credential_rules.map(({ destination }) => chip(destination.exact_host ?? destination.wildcard_host ?? ''))],
  ]))
  const showDecisions = view(decisions, (/** @type {[Schemas['NetworkEvent'][], string[]]} */ [events, allowed]) =>
    events.length === 0
      ? empty(onlyDenied.checked ? 'Nothing was denied' : 'No connections yet', 'Each look-up and connection shows here, with the reason for any denial.')
      : table(events, event => event.outcome + event.protocol + event.destination, [
        { title: 'Outcome', class: 'tight', cell: event => badge(event.outcome) },
        { title: 'Destination', class: 'grow', cell: event => [h('code', {}, event.destination), h('div', { class: 'muted small' }, reasonOf(event))] },
        { title: 'By', class: 'wide tight', cell: event => event.protocol.toUpperCase() },
        { title: 'Times', class: 'wide number', cell: event => event.count },
        { title: 'Last', class: 'wide tight', cell: event => when(event.last_at) },
        {
          title: 'Actions', class: 'tools',
          cell: ({ allow: lacking }) => lacking && (allowed.includes(lacking) ? h('span', { class: 'muted' }, 'Now allowed') : changeable && button('Allow this', () => allow(lacking))),
        },
      ]))

  /** @param {AbortSignal} [signal] */
  async function load(signal) {
    /** @type {[Schemas['NetworkPolicy'], Schemas['NetworkEvent'][]]} */
    const [policy, events] = await Promise.all([policyNow(signal), all(route`/sandboxes/${id}/network-events`, { query: { outcome: onlyDenied.checked ? 'denied' : '' }, signal })])
    showRules(policy)
    showDecisions([events.slice(-maxRows).reverse(), policy.egress.allow?.map(ruleText) ?? []])
  }

  return shown => poll(shown, 1500, () => load(shown), problem.report)
}

/**
 * Leaves out what the other cells say.
 * @param {Schemas['NetworkEvent']} event
 */
const reasonOf = ({ message, rule }) => /\): (.*?)(; to allow it:.*)?$/.exec(message)?.[1] ?? (rule && `by the rule ${rule}`)
