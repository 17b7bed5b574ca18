version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    errcheck:
      # A message that cannot be printed has nowhere to be reported.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # What was written is closed, and checked, in line; a deferred Close only releases.
      - linters: [errcheck]
        source: '^\s*defer .*\.Close\(\)$'
      - linters: [modernize]
        path: _test\.go$
        text: ^stringsbuilder
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/hutch-sandbox/hutch]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
