version: v2
inputs:
  - directory: proto
plugins:
  - local: bin/tools/protoc-gen-go
    out: proto
    opt: paths=source_relative
  - local: bin/tools/protoc-gen-go-grpc
    out: proto
    opt: paths=source_relative
