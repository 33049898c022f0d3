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
      # A test reads better with its values in view, even if they are always the same.
      - linters: [unparam]
        path: _test\.go
        text: always receives
      # A panic's value is compared as net/http itself compares it.
      - linters: [errorlint]
        source: http\.ErrAbortHandler

formatters:
  enable:
    - gofmt
