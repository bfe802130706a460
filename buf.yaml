version: v2
modules:
  - path: proto
    lint:
      use: [STANDARD, COMMENTS]
    breaking:
      use: [FILE]
  # protovalidate's definitions, which `make generate` and `make lint` put here.
  - path: bin/include
    lint:
      ignore: [bin/include]
