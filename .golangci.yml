version: "2"

linters:
  default: standard
  enable:
    - bidichk # text that reads differently from how it compiles
    - copyloopvar
    - durationcheck
    - errorlint # a comparison that misses a wrapped error
    - gocheckcompilerdirectives
    - nolintlint
    - unconvert
  settings:
    errorlint:
      errorf: false # an error is sometimes reported without being exposed
    nolintlint:
      require-explanation: true
      require-specific: true

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
