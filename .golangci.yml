version: "2"

linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - exhaustive
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - usetesting
  settings:
    depguard:
      rules:
        no-io-in-the-core:
          files:
            - "**/msgr/internal/proto/*.go"
            - "**/msgr/internal/wire/*.go"
            - "!$test"
          deny:
            - { pkg: "net$", desc: the protocol does no I/O }
            - { pkg: "os$", desc: the protocol does no I/O }
            - { pkg: "sync$", desc: the protocol takes no locks }
            - { pkg: golang.org/x/sys, desc: the protocol does no I/O }
            - { pkg: github.com/asyncmsgr/asyncmsgr/eventloop, desc: the protocol has no clock }
    exhaustive:
      default-signifies-exhaustive: true
    nolintlint:
      require-explanation: true
      require-specific: true
    testifylint:
      disable: [require-error]
  exclusions:
    presets: [std-error-handling]
    rules:
      # The code that cgo generates for a pointer check has "0 == 0".
      - { path: msgr/rdma/internal/ibverbs/, text: "^dupSubExpr" }

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/asyncmsgr/asyncmsgr]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-parallel-runners: true
