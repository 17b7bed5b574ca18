// Signs in, and shows the page that the address names.

import { all, call, chooseProject, connection, hasKey, route, signIn, signOut } from './lib/api.js'
import { select } from './lib/dialogs.js'
import { fill, h, icon } from './lib/dom.js'
import { Fleet } from './lib/fleet.js'
import { button, empty, explain, iconButton, notice, prose, refreshTimes, toast, toasts } from './lib/parts.js'
import { auditPage } from './pages/audit.js'
import { buildPage } from './pages/build.js'
import { overviewPage } from './pages/overview.js'
import { sandboxPage } from './pages/sandbox.js'
import { sandboxesPage } from './pages/sandboxes.js'
import { secretsPage } from './pages/secrets.js'
import { templatesPage } from './pages/templates.js'
import { tokensPage } from './pages/tokens.js'

/** @import {IconName} from './lib/dom.js' */

/** @type {{name: IconName, title: string, list: PageOpener, one?: PageOpener, scope?: Scope}[]} */
const sections = [
  { name: 'overview', title: 'Overview', list: overviewPage },
  { name: 'sandboxes', title: 'Sandboxes', list: sandboxesPage, one: sandboxPage, scope: 'sandboxes:read' },
  { name: 'templates', title: 'Templates', list: templatesPage, one: buildPage, scope: 'templates:read' },
  { name: 'tokens', title: 'Tokens', list: tokensPage, scope: 'tokens' },
  { name: 'secrets', title: 'Secrets', list: secretsPage, scope: 'secrets:read' },
  { name: 'audit', title: 'Audit', list: auditPage, scope: 'audit' },
]

const brand = () => h('a', { class: 'brand', href: '#/' }, h('img', { src: '/icon.svg', alt: '', width: 26, height: 26 }), 'hutch')

/** Ends with the sign-in, or the choice of a project. */
let visit = new AbortController()

/** @param {string} [chosen] */
function applyTheme(chosen) {
  if (chosen) localStorage.setItem('theme', chosen)
  document.documentElement.dataset.theme = localStorage.getItem('theme') ?? (matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light')
}

/** @param {string} [problem] */
function showSignIn(problem) {
  visit.abort()
  document.title = 'Sign in · hutch'
  fill(document.body, h('main', { class: 'sign-in' }, h('div', { class: 'card' },
    brand(), h('h1', {}, 'Sign in'), problem && notice(prose(problem)),
    h('p', { class: 'muted' }, 'Run this on the server, or wherever the CLI reaches it, and open the link that it prints:'),
    h('pre', {}, 'sudo hutch console'), hasKey() && button('Try again', start))))
}

async function leave() {
  visit.abort() // a terminal hangs up while it still may
  await signOut().then(() => showSignIn(), error => showSignIn(hasKey() ? `This browser is still signed in. ${explain(error)}` : undefined))
}

/** @param {Schemas['Identity']} identity */
async function projectChooser({ project, token }) {
  /** @type {Schemas['Project'][]} */
  const projects = token ? [project] : await all(route`/projects`)
  const chooser = select('project', projects.map(({ id, name }) => [id, name]), project.id)
  chooser.disabled = projects.length === 1
  chooser.addEventListener('change', () => {
    visit.abort() // a terminal hangs up in the project that it is in
    chooseProject(chooser.value)
    history.replaceState(null, '', location.hash.split(/[/?]/).slice(0, 2).join('/') || '#/')
    start()
  })
  return h('label', { class: 'field project' }, h('span', {}, 'Project'), chooser)
}

/**
 * @param {Schemas['Identity']} identity
 * @param {AbortSignal} signal
 */
async function showConsole(identity, signal) {
  const { token } = identity
  /** @param {Scope} [scope] */
  const may = scope => !scope || !token || token.scopes.includes(scope)
  const fleet = new Fleet(signal)
  const main = h('main', { tabindex: -1 })
  const away = h('div', { class: 'banner', role: 'alert', hidden: true }, 'The server cannot be reached, so this may be out of date. Trying again…')
  const links = sections.map(({ name, title, scope }) => h('a', { href: `#/${name}`, hidden: !may(scope) }, icon(name), title))
  const chooser = await projectChooser(identity)
  if (signal.aborted) return
  fill(document.body,
    h('button', { class: 'skip', onclick: () => main.focus() }, 'Skip to the page'),
    h('aside', {}, brand(), chooser, h('nav', { 'aria-label': 'Sections' }, links),
      h('footer', {}, h('span', { class: 'muted who' }, token ? (token.name ?? 'A token') : 'Admin'),
        iconButton('theme', 'Switch between light and dark', () => applyTheme(document.documentElement.dataset.theme === 'dark' ? 'light' : 'dark')),
        iconButton('leave', 'Sign out', leave))),
    h('div', { class: 'page' }, away, main), toasts)
  connection.addEventListener('reachable', event => (away.hidden = /** @type {CustomEvent<boolean>} */ (event).detail), { signal })

  /** @type {{key?: string, end?: AbortController, showPart?: ReturnType<PageOpener>}} */
  let open = {}
  function navigate() {
    const address = new URL(location.hash.slice(1).replace(/^[/\\]*/, '/'), location.origin)
    const [, name, id = '', part = ''] = address.pathname.split('/')
    const section = sections.find(section => section.name === (name || 'overview'))
    const key = `${name}/${id}`
    if (name === 'sign-in') return
    if (key !== open.key || !open.showPart) {
      const first = !open.end
      open.end?.abort()
      const end = new AbortController()
      const opener = id ? section?.one : section?.list
      document.title = `${section?.title ?? 'Not found'} · hutch`
      links.forEach((link, i) => (link.ariaCurrent = sections[i] === section ? 'page' : null))
      fill(main, !opener && empty('There is no such page', 'The address may be cut short.', h('a', { href: '#/' }, 'Go to the overview')))
      open = { key, end, showPart: opener?.(main, { signal: AbortSignal.any([signal, end.signal]), identity, may, fleet, id, query: address.searchParams }) }
      if (!first) main.focus()
    }
    open.showPart?.(part)
  }
  addEventListener('hashchange', navigate, { signal })
  navigate()

  const times = setInterval(refreshTimes, 10_000)
  // This goes on out of view, so that a server which the CLI started stays for the page.
  const heartbeat = setInterval(() => call('GET', route`/identity`).catch(() => {}), 60_000)
  signal.addEventListener('abort', () => [times, heartbeat].forEach(clearInterval))
}

async function start() {
  visit.abort()
  const { signal } = (visit = new AbortController())
  const link = /^#\/sign-in\/(\w*)/.exec(location.hash)?.[1]
  try {
    if (link !== undefined) {
      history.replaceState(null, '', '#/')
      // A link that is opened twice does not shut out the browser that it has signed in.
      await signIn(link).catch(error => (hasKey() ? undefined : Promise.reject(error)))
    }
    if (!hasKey()) return showSignIn()
    await showConsole(await call('GET', route`/identity`), signal)
  } catch (error) {
    if (!signal.aborted) showSignIn(explain(error))
  }
}

connection.addEventListener('project-gone', () => (toast('The project that was chosen is no longer there.', 'bad'), start()))
connection.addEventListener('signed-out', event => showSignIn(/** @type {CustomEvent<string>} */ (event).detail))
addEventListener('hashchange', () => location.hash.startsWith('#/sign-in/') && start())
addEventListener('storage', event => event.key === 'key' && start())
matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => applyTheme())
applyTheme()
start()
