import { fill, h } from './dom.js'
import { copyButton, explain, notice, prose, toast } from './parts.js'

/** @import {Attributes, Child} from './dom.js' */

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {Child} [hint]
 */
export const field = (label, control, hint) => h('label', { class: 'field' }, h('span', {}, label), control, hint && h('small', { class: 'muted' }, hint))

/**
 * @param {string} name
 * @param {Attributes} [attributes]
 */
export const input = (name, attributes) => h('input', { name, autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false', ...attributes })

/**
 * @param {string} name
 * @param {[value: string, label: string][]} options
 * @param {string} [chosen]
 */
export const select = (name, options, chosen) => h('select', { name }, options.map(([value, label]) => h('option', { value, selected: value === chosen }, label)))

/**
 * @param {string} name
 * @param {string} value
 * @param {Child} label
 * @param {boolean} [checked]
 */
export const checkbox = (name, value, label, checked) => h('label', { class: 'check' }, h('input', { type: 'checkbox', name, value, checked }), h('span', {}, label))

/** What a form holds. A field that is empty gives undefined, which JSON leaves out. */
export class Answers {
  /** @param {HTMLFormElement} form */
  constructor(form) {
    this.data = new FormData(form)
  }

  /** @param {string} name */
  exact = name => String(this.data.get(name) ?? '')

  /** @param {string} name */
  text = name => this.exact(name).trim() || undefined

  /** @param {string} name */
  number = name => (this.text(name) ? Number(this.text(name)) : undefined)

  /** @param {string} name */
  list = name => this.data.getAll(name).map(String)
}

/**
 * Shows a form until its action has succeeded or it is dismissed, and then gives the action's result, if any. To dismiss it
 * does not undo an action that has begun, whose result may be a token's only copy.
 * @template Result
 * @param {{title: string, body: Child, confirm: string, danger?: boolean, noCancel?: boolean}} content
 * @param {(answers: Answers) => Promise<Result>} action
 * @returns {Promise<Result | undefined>}
 */
export function ask({ title, body, confirm, danger, noCancel }, action) {
  const problem = h('div', { class: 'problem', role: 'alert' })
  const submit = h('button', { class: danger ? 'danger solid' : 'primary' }, confirm)
  const cancel = !noCancel && h('button', { type: 'button', autofocus: danger, onclick: () => dialog.close() }, 'Cancel')
  const form = h('form', {}, h('h2', { id: 'dialog-title' }, title), body, problem, h('footer', { class: 'actions' }, cancel, submit))
  const dialog = h('dialog', { 'aria-labelledby': 'dialog-title' }, form)
  document.body.append(dialog)
  dialog.showModal()
  return new Promise(resolve => {
    dialog.addEventListener('close', () => (dialog.remove(), submit.ariaBusy || resolve(undefined)))
    form.addEventListener('submit', async event => {
      event.preventDefault()
      if (submit.ariaBusy) return
      submit.ariaBusy = 'true'
      try {
        resolve(await action(new Answers(form)))
        dialog.close()
        dialog.remove()
      } catch (error) {
        if (dialog.open) fill(problem, notice(prose(explain(error))))
        else toast(prose(explain(error)), 'bad')
      }
      if (!dialog.open) resolve(undefined)
      submit.ariaBusy = null
    })
  })
}

/**
 * Asks before an action that cannot be undone, and says whether it was done.
 * @param {string} title
 * @param {Child} consequence
 * @param {string} confirm
 * @param {() => Promise<unknown>} action
 */
export const confirmThen = async (title, consequence, confirm, action) =>
  (await ask({ title, body: h('p', {}, consequence), confirm, danger: true }, () => action().then(() => true))) ?? false

/**
 * @param {string} title
 * @param {string} secret
 */
export const showOnce = (title, secret) =>
  ask({
    title, confirm: 'Done', noCancel: true,
    body: [h('p', {}, 'Copy it now. The server keeps only its hash.'), h('div', { class: 'secret' }, h('code', {}, secret), copyButton('the token', secret))],
  }, async () => {})
