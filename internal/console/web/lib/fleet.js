// The project's sandboxes, kept up to date for all pages.

import { call, operate, pages, route } from './api.js'
import { poll } from './poll.js'

/** Tells of each `change`. */
export class Fleet extends EventTarget {
  /** @type {Map<string, Schemas['Sandbox']>} */
  byID = new Map()
  /** Whether the first list is whole. */
  loaded = false
  /** @type {unknown} */
  failure
  /** @type {Set<string>} Those that this page is changing, whose guests should not be asked meanwhile. */
  changing = new Set()
  /** @type {Schemas['Sandbox'][] | undefined} */
  #sorted
  /** @type {Set<string>} Those being fetched, of which the changes have said nothing since. What they say is never overwritten. */
  #asked = new Set()
  #cursor = ''
  #signal
  #started = false

  /** @param {AbortSignal} signal */
  constructor(signal) {
    super()
    this.#signal = signal
  }

  /** Newest first. */
  get sandboxes() {
    return (this.#sorted ??= [...this.byID.values()].sort((a, b) => (a.id < b.id ? 1 : -1)))
  }

  /**
   * Calls back now, and at each change until the signal ends.
   * @param {AbortSignal} signal
   * @param {() => void} listener
   */
  follow(signal, listener) {
    this.addEventListener('change', listener, { signal })
    listener()
    if (this.#started) return
    this.#started = true
    poll(this.#signal, 250, () => this.#advance(), failure => {
      this.failure = failure
      this.#announce()
    })
  }

  /**
   * Asks for one that the changes may not have brought yet.
   * @param {string} id
   */
  async fetch(id) {
    this.#asked.add(id)
    /** @type {Schemas['Sandbox']} */
    const sandbox = await call('GET', route`/sandboxes/${id}`, { signal: this.#signal })
    if (this.#asked.delete(id)) this.byID.set(id, sandbox)
    this.#announce()
  }

  /**
   * Changes a sandbox's state, and has the new one here as soon as that is done.
   * @param {string} id
   * @param {'pause' | 'suspend' | 'wake' | 'delete'} action
   */
  async change(id, action) {
    this.changing.add(id)
    this.#announce()
    try {
      await (action === 'delete' ? operate('DELETE', route`/sandboxes/${id}`) : operate('POST', route`/sandboxes/${id}:${action}`))
      if (action === 'delete') this.byID.delete(id)
      else await this.fetch(id)
    } finally {
      this.changing.delete(id)
      this.#announce()
    }
  }

  #announce() {
    this.#sorted = undefined
    this.dispatchEvent(new Event('change'))
  }

  async #advance() {
    if (this.failure) await new Promise(resolve => setTimeout(resolve, 1000))
    // All tabs together have six connections, so one that is out of view gives its own up.
    const waiting = new AbortController()
    document.addEventListener('visibilitychange', () => document.hidden && waiting.abort(), { signal: waiting.signal })
    const signal = AbortSignal.any([this.#signal, waiting.signal])
    /** @type {Schemas['SandboxChanges']} */
    const changes = await call('GET', route`/sandbox-changes`, { query: { after: this.#cursor }, waitSeconds: 25, signal }).finally(() => waiting.abort())
    if (changes.reset) await this.#list()
    for (const sandbox of changes.changed) this.byID.set(sandbox.id, sandbox)
    for (const id of changes.deleted) this.byID.delete(id)
    for (const id of [...changes.changed.map(({ id }) => id), ...changes.deleted]) this.#asked.delete(id)
    this.#cursor = changes.cursor
  }

  async #list() {
    const gone = new Set(this.byID.keys())
    for await (const page of /** @type {AsyncGenerator<Schemas['Sandbox'][]>} */ (pages(route`/sandboxes`, { signal: this.#signal }))) {
      for (const sandbox of page) {
        this.byID.set(sandbox.id, sandbox)
        gone.delete(sandbox.id)
      }
      this.#announce()
    }
    for (const id of gone) this.byID.delete(id)
    this.loaded = true
  }
}
