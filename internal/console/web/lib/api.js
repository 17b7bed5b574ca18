// The native API, as the sign-in. The cookie has one half of its secret, and the key here is the other.

/** @typedef {Record<string, string | number | boolean | undefined>} Query */
/** @typedef {{query?: Query, body?: unknown, signal?: AbortSignal, waitSeconds?: number, keepalive?: boolean}} Options */

/** What the server answered in place of a success. The status is 0 if it could not be reached. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {{message: string, details?: Schemas['ErrorDetail'][]}} error
   */
  constructor(status, error) {
    super(error.message)
    this.status = status
    this.resource = error.details?.find(detail => detail.key === 'resource')?.value
  }
}

/** Says `signed-out`, with the reason as its detail, `reachable`, with whether the server is, and `project-gone`. */
export const connection = new EventTarget()

const key = () => localStorage.getItem('key') ?? ''

// A new tab starts in the project that was chosen last, and stays there whatever the others choose.
let project = sessionStorage.getItem('project') ?? localStorage.getItem('project') ?? ''
sessionStorage.setItem('project', project)

/** @param {string} id */
export function chooseProject(id) {
  project = id
  for (const storage of [sessionStorage, localStorage]) storage.setItem('project', id)
}

export const hasKey = () => key() !== ''

/** @param {string} link */
export async function signIn(link) {
  const granted = await (await send('POST', '/session', { body: { link } })).json()
  localStorage.setItem('key', granted.key)
  chooseProject(granted.project)
}

/** @type {Promise<unknown>} */
let parting = Promise.resolve()

/**
 * Posts what must arrive even if the tab closes or signs out next.
 * @param {string} path
 * @param {unknown} body
 */
export function postInParting(path, body) {
  parting = Promise.allSettled([parting, send('POST', path, { body, keepalive: true })])
}

export async function signOut() {
  await parting
  await send('DELETE', '/session')
  localStorage.removeItem('key')
}

/**
 * Escapes each value as one segment of a route below /v1.
 * @param {TemplateStringsArray} literals
 * @param {string[]} values
 */
export function route(literals, ...values) {
  // No escape keeps a browser from resolving these, into another route.
  if (values.some(value => /^\.{0,2}$/.test(value))) throw new Refusal(400, { message: 'A name cannot be empty, `.` or `..`' })
  return '/v1' + String.raw(literals, ...values.map(encodeURIComponent))
}

/**
 * @param {string} path
 * @param {Query} [query]
 */
function addressOf(path, query = {}) {
  const address = new URL(path, location.origin)
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined && value !== '') address.searchParams.set(name, String(value))
  }
  return address
}

/**
 * Is for a download or a WebSocket, which can have no header.
 * @param {string} path
 * @param {Query} [query]
 */
export const addressWithKey = (path, query) => addressOf(path, { ...query, console_key: key(), console_project: project })

/**
 * @param {string} method
 * @param {string} path
 * @param {Options} [options] A body that is no Blob goes as JSON.
 */
export async function send(method, path, { query, body, signal, waitSeconds, keepalive } = {}) {
  const [sentKey, sentProject] = [key(), project]
  const headers = new Headers({ 'Hutch-Console-Key': sentKey, 'Hutch-Project': sentProject })
  if (waitSeconds) headers.set('Prefer', `wait=${waitSeconds}`)
  if (body !== undefined) headers.set('Content-Type', body instanceof Blob ? 'application/octet-stream' : 'application/json')
  let response
  try {
    response = await fetch(addressOf(path, query), { method, headers, signal, keepalive, body: body instanceof Blob ? body : JSON.stringify(body) })
  } catch {
    signal?.throwIfAborted()
    connection.dispatchEvent(new CustomEvent('reachable', { detail: false }))
    throw new Refusal(0, { message: 'The server cannot be reached.' })
  }
  connection.dispatchEvent(new CustomEvent('reachable', { detail: true }))
  if (response.ok) return response
  const refusal = new Refusal(response.status, await response.json().catch(() => ({ message: `The server answered ${response.status}.` })))
  // Another tab may have signed in afresh meanwhile.
  if (response.status === 401 && method + path !== 'POST/session' && sentKey === key()) {
    localStorage.removeItem('key')
    connection.dispatchEvent(new CustomEvent('signed-out', { detail: refusal.message }))
  } else if (response.status === 404 && refusal.resource === 'project' && project && sentProject === project) {
    chooseProject('') // it has been deleted, or was another sign-in's
    connection.dispatchEvent(new Event('project-gone'))
  }
  throw refusal
}

/**
 * @template Reply
 * @param {string} method
 * @param {string} path
 * @param {Options} [options]
 * @returns {Promise<Reply>}
 */
export const call = async (method, path, options) => (await send(method, path, options)).json()

/**
 * @template Item
 * @param {string} path
 * @param {Options} [options]
 * @returns {AsyncGenerator<Item[]>}
 */
export async function* pages(path, options = {}) {
  /** @type {string | null} */
  let cursor = ''
  while (cursor !== null) {
    /** @type {Page<Item>} */
    const page = await call('GET', path, { ...options, query: { limit: 1000, ...options.query, cursor } })
    yield page.data
    cursor = page.next_cursor
  }
}

/**
 * @template Item
 * @param {string} path
 * @param {Options} [options]
 * @returns {Promise<Item[]>}
 */
export async function all(path, options) {
  /** @type {Item[]} */
  const items = []
  for await (const page of /** @type {AsyncGenerator<Item[]>} */ (pages(path, options))) items.push(...page)
  return items
}

/**
 * Asks for an operation, and waits until it has succeeded.
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 */
export async function operate(method, path, body) {
  const waitSeconds = 30
  /** @type {Schemas['Accepted']} */
  const accepted = await call(method, path, { body, waitSeconds })
  /** @type {Schemas['Operation'] | null | undefined} */
  let operation = accepted.operation
  while (!operation?.completed_at) operation = await call('GET', route`/operations/${accepted.operation_id}`, { waitSeconds })
  if (operation.terminal_error) throw new Refusal(409, operation.terminal_error)
  return accepted
}

/** @param {string} base64 */
export const bytesOf = base64 => Uint8Array.from(atob(base64), character => character.charCodeAt(0))

/** @param {Uint8Array} bytes */
export const base64Of = bytes => btoa(Array.from(bytes, byte => String.fromCharCode(byte)).join(''))
