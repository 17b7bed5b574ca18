// The names that the scripts in web/ share. api.gen.ts is made from the OpenAPI document by `make lint`.

type Schemas = import('./api.gen.ts').components['schemas']
type Scope = Schemas['Token']['scopes'][number]
type Page<Item> = { data: Item[]; next_cursor: string | null }

interface Context {
  /** Ends when the page is left. */
  signal: AbortSignal
  identity: Schemas['Identity']
  may: (scope?: Scope) => boolean
  fleet: import('./web/lib/fleet.js').Fleet
  /** The segment of the address after the section's name. */
  id: string
  query: URLSearchParams
}

/** Fills a page. It may return what shows the part that the next segment of the address names. */
type PageOpener = (main: HTMLElement, context: Context) => ((part: string) => void) | void

/** Fills a panel of a sandbox's page, and returns what to call each time that it comes into view. */
type PanelOpener = (panel: HTMLElement, context: Context) => (whileShown: AbortSignal) => unknown
