import { all, call, route } from '../lib/api.js'
import { ask, confirmThen, field, input } from '../lib/dialogs.js'
import { h, view } from '../lib/dom.js'
import { bytes, count, shortDigest } from '../lib/format.js'
import { badge, button, card, copyButton, empty, iconButton, loading, pageHeader, problemPlace, table, toast, when } from '../lib/parts.js'
import { poll } from '../lib/poll.js'
import { create } from '../sandbox/actions.js'
import { buildTitle, startBuild } from './build.js'

const shownBuilds = 20

/** @type {PageOpener} */
export function templatesPage(main, { signal, may }) {
  const problem = problemPlace()
  const writable = may('templates:write')
  const [templates, builds] = [h('section', { class: 'card' }, loading()), h('div')]
  main.append(
    pageHeader('Templates', 'What sandboxes start from. A digest never changes.', writable && [button('Import an image', importImage), button('Build', startBuild, { icon: 'add', tone: 'primary' })]),
    problem.place, templates, card('Builds', builds))

  const showTemplates = view(templates, (/** @type {Schemas['TemplateVariant'][]} */ variants) =>
    variants.length === 0
      ? empty('No templates', [h('code', {}, 'hutch setup'), ' makes the first one.'])
      : table(variants, variant => variant.reference, [
        {
          title: 'Template', class: 'grow',
          cell: ({ reference, inputs, content_hash }) => [
            reference.includes('@') ? h('span', { class: 'muted' }, reference.split('@')[0], ', with no tag') : h('span', { class: 'title' }, reference),
            h('div', { class: 'muted small' }, inputs.filter(({ name }) => name).map(({ name }) => `from ${name}`).join(', ')),
            h('code', { class: 'muted narrow' }, shortDigest(content_hash)),
          ],
        },
        {
          title: 'Digest', class: 'wide tight',
          cell: ({ content_hash }) => h('span', { class: 'entry' }, h('code', { title: content_hash }, shortDigest(content_hash)), copyButton('the digest', content_hash)),
        },
        { title: 'Layers', class: 'wide number', cell: variant => variant.layers.length },
        { title: 'Size', class: 'wide number', cell: variant => bytes(variant.artifact_size_bytes) },
        { title: 'Made', class: 'wide tight', cell: variant => when(variant.built_at) },
        {
          title: 'Actions', class: 'tools', cell: ({ reference }) => [
            may('sandboxes:create') && iconButton('add', 'New sandbox', () => create(may, { template: reference.replace(/:latest$/, '') })),
            writable && iconButton('remove', 'Remove', () => remove(reference)),
          ],
        },
      ]))
  const showBuilds = view(builds, (/** @type {Schemas['Build'][]} */ latest) =>
    latest.length === 0
      ? empty('No builds yet', ['Those of ', h('code', {}, 'hutch template build'), ' and of the SDKs show here too, with their logs.'])
      : table(latest, build => build.id, [
        { title: 'Build', class: 'grow', cell: build => (writable ? h('a', { class: 'title', href: `#/templates/${build.id}` }, buildTitle(build)) : buildTitle(build)) },
        { title: 'State', class: 'tight', cell: build => badge(build.state) },
        { title: 'Digest', class: 'wide tight', cell: build => build.digest && h('code', {}, shortDigest(build.digest)) },
        { title: 'Started', class: 'tight', cell: build => when(build.created_at) },
      ]))

  async function load() {
    /** @type {[Schemas['Template'][], Page<Schemas['Build']>]} */
    const [named, latest] = await Promise.all([all(route`/templates`, { signal }), call('GET', route`/builds`, { query: { limit: shownBuilds }, signal })])
    showTemplates(named.flatMap(template => template.variants))
    showBuilds(latest.data)
  }

  async function importImage() {
    await ask({
      title: 'Import an image', confirm: 'Import',
      body: [field('Name', input('name', { required: true, placeholder: 'node' })), field('Image', input('image', { required: true, placeholder: 'node:22-slim' }), 'The server pulls it, which may take minutes.')],
    }, answers => call('POST', route`/templates/${answers.text('name') ?? ''}:import`, { body: { image: answers.text('image') } }).then(() => toast(`Imported ${answers.text('name')}.`)))
    await load()
  }

  /** @param {string} reference */
  const remove = reference => confirmThen(`Remove ${reference}?`, 'This is refused while a sandbox uses it.', 'Remove', async () => {
    /** @type {Schemas['TemplateCleanup']} */
    const freed = await call('DELETE', route`/templates/${reference}`)
    toast(`Removed ${reference}, and freed ${count(freed.layers, 'layer')}.`)
    await load()
  })

  poll(signal, 3000, load, problem.report)
}
