import { bytesOf, call, route } from '../lib/api.js'
import { confirmThen, input } from '../lib/dialogs.js'
import { h, view } from '../lib/dom.js'
import { bytes, commandLine, milliseconds } from '../lib/format.js'
import { attempt, badge, button, empty, followEnd, loading, problemPlace, submitButton, when } from '../lib/parts.js'
import { poll } from '../lib/poll.js'

const maxShownCommandLength = 2000

/** @param {Schemas['RecentCommand']} command */
function outcome({ exit_code, exit_reason }) {
  if (typeof exit_code !== 'number') return badge('running', 'busy')
  return badge(exit_reason?.replaceAll('_', ' ') ?? `exit ${exit_code}`, exit_code === 0 ? 'good' : 'bad')
}

/** @param {Schemas['RecentCommand']} command */
function lineOf({ command }) {
  const isScript = command.length >= 3 && /(^|\/)(ba)?sh$/.test(command[0] ?? '') && command.slice(1, -1).every(flag => /^-(l|c|lc)$/.test(flag))
  return (isScript ? (command.at(-1) ?? '') : commandLine(command)).slice(0, maxShownCommandLength)
}

/**
 * Drops a terminal's colours and movements, and keeps the last state of a line that was written over.
 * @param {string} text
 */
const withoutEscapes = text =>
  // eslint-disable-next-line no-control-regex
  text.replace(/\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[()][0-B]|[=>])|\x07/g, '').split('\n')
    .map(line => line.split('\r').findLast(Boolean) ?? '').join('\n')

/** @param {Schemas['CommandOutput']} output */
function outputOf({ pieces, skipped, ended }) {
  // A character may be split between two pieces of its stream.
  const [stdout, stderr] = [new TextDecoder(), new TextDecoder()]
  return [
    skipped && h('div', { class: 'aside' }, 'Earlier output is left out.'),
    pieces.length === 0 && !skipped && h('div', { class: 'aside' }, ended ? 'It printed nothing.' : 'Nothing so far.'),
    ...pieces.map(piece =>
      h('span', { class: piece.stderr && 'stderr' }, withoutEscapes((piece.stderr ? stderr : stdout).decode(bytesOf(piece.data_base64), { stream: true })))),
  ]
}

/** @type {PanelOpener} */
export function commandsPanel(panel, { id }) {
  const problem = problemPlace()
  const line = input('command', { placeholder: 'Run a command', 'aria-label': 'Command', class: 'mono', required: true })
  const [list, summary] = [h('div', { class: 'command-list' }, loading()), h('div', { class: 'command-summary' })]
  const log = h('pre', { class: 'log', tabindex: 0, 'aria-label': 'Output' })
  const detail = h('div', { class: 'command-detail', hidden: true }, summary, log)
  panel.append(problem.place, h('section', { class: 'card fills' },
    h('form', { class: 'filters' }, line, submitButton('Run', run)),
    h('div', { class: 'commands' }, list, detail)))
  /** @type {Schemas['RecentCommand'][]} */
  let commands = []
  /** With none chosen, the newest is shown. */
  let chosen = ''
  let [shownID, shownWhole] = ['', false]
  const current = () => commands.find(command => command.process_id === chosen) ?? commands[0]

  const showList = view(list, (/** @type {[Schemas['RecentCommand'][], string | undefined]} */ [commands, currentID]) =>
    commands.length === 0
      ? empty('No recent commands', 'Those of any client show here with their output, until 15 minutes after they end.')
      : commands.map(command =>
        h('button', {
          class: 'command', 'data-key': command.process_id, 'aria-label': lineOf(command), 'aria-current': String(command.process_id === currentID),
          onclick: () => ((chosen = command.process_id), attempt(draw)),
        }, h('code', {}, lineOf(command)), h('span', { class: 'muted small' }, outcome(command), command.terminal && 'terminal · ', when(command.created_at)))))
  const showSummary = view(summary, (/** @type {Schemas['RecentCommand']} */ command) => [
    h('div', {}, h('code', {}, lineOf(command)), h('div', { class: 'muted small' }, [
      `${command.user} in ${command.cwd}`, command.usage && `took ${milliseconds(command.usage.wall_time_ms)}`,
      command.usage && `${bytes(command.usage.peak_memory_bytes)} at most`,
    ].filter(Boolean).join(' · '))),
    !command.ended_at && button('Kill', () => confirmThen('Kill this command?', 'It ends with all that it started, and its client is told so.', 'Kill',
      () => call('POST', route`/sandboxes/${id}/processes/${command.process_id}:kill`)), { tone: 'danger' }),
  ])
  const showOutput = view(log, (/** @type {[string, Schemas['CommandOutput'] | undefined]} */ [, output]) => output && outputOf(output))

  /** @param {AbortSignal} [signal] */
  async function draw(signal) {
    const command = current()
    showList([commands, command?.process_id])
    detail.hidden = !command
    if (!command) return
    showSummary(command)
    if (shownID !== command.process_id) showOutput([(shownID = command.process_id), undefined])
    else if (shownWhole) return
    shownWhole = false
    /** @type {Schemas['CommandOutput']} */
    const output = await call('GET', route`/sandboxes/${id}/commands/${command.process_id}/output`, { signal })
    if (shownID !== command.process_id) return
    shownWhole = output.ended
    followEnd(log, () => showOutput([shownID, output]))
  }

  /** @param {AbortSignal} [signal] */
  async function load(signal) {
    commands = /** @type {Schemas['RecentCommands']} */ (await call('GET', route`/sandboxes/${id}/commands`, { signal })).data
    await draw(signal)
  }

  async function run() {
    await call('POST', route`/sandboxes/${id}/commands`, { body: { command: ['sh', '-c', line.value], detach: true } })
    chosen = line.value = ''
    await load()
  }

  return shown => poll(shown, 1000, () => load(shown), problem.report)
}
