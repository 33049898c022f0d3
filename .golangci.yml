version: "2"

linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - gocritic
    - unconvert
    - unparam
    - usestdlibvars
  exclusions:
    presets:
      - std-error-handling
    rules:
      # A panic's value is compared as net/http itself compares it.
      - linters: [errorlint]
        source: http\.ErrAbortHandler

formatters:
  enable:
    - gofmt
