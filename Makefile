# make demo       watch guests move between three real libvirt hosts on this machine
# make lab        leave that cluster up to explore; make lab-down removes it
# make lab-machines  the same with whole Debian machines as hosts; LABFLAGS go to drover-lab up
# make test-quick  run the tests that need no lab and no root: unit, in-process and simulation
# make test       run those and the real-lab tests, which need root or sudo
# make test-all   run make test and then every slow target below, which takes hours
# make test-pools  work on disks in a Ceph cluster of one node and on XFS, which takes minutes
# make test-debian  boot and migrate a full Debian cloud image, which takes minutes
# make test-faults  every fault in every phase of a migration or a rehearsal, on real hosts, which takes longer
# make test-package  follow docs/install.md in fresh Debian containers, then upgrade under a guest
# make test-machines  test the packages on whole machines of Debian 12 and 13, which takes over an hour
# make test-terraform  test the Terraform provider on a lab with OpenTofu, from the PATH or else from conda-forge
# make sim        play 10,000 seeds of the simulation, or SEEDS=n
# make storms     play 1,000 storms of random faults on real agents and coordinators, or STORMS=n
# make bench      measure every figure of docs/performance.md, with Kubernetes from PEER=dir or the PATH
# make build      put the programs in bin/
# make terraform  put the Terraform provider in bin/terraform/, a directory for tofu init -plugin-dir
# make install    put them, their units and manuals under PREFIX, by default /usr/local
# make deb, rpm   put packages in dist/, for this machine or for ARCH=amd64 or arm64
# make lint       run the linters, and check that generated code is current and the API compatible
# make compatible  only compare proto/ and pkg/ with each release of .ci/releases
# make releases   build those releases from git history into bin/releases/
# make generate   regenerate Go and the OpenAPI document from proto/

LAB       ?= $(CURDIR)/.lab
LABFLAGS  ?=
TESTFLAGS ?=
PREFIX    ?= /usr/local
ARCH      ?= $(shell go env GOARCH)
SEEDS     ?= 10000
STORMS    ?= 1000
PEER      ?= $(dir $(shell command -v kube-scheduler))
VERSION   ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)

SLOW_TARGETS  := test sim storms test-faults test-pools test-debian test-terraform test-package test-machines
SUDO          := $(if $(filter 0,$(shell id -u)),,sudo)
COMMA         := ,
PROTOVALIDATE := github.com/bufbuild/protovalidate@v1.2.2
PROTO_TOOLS   := bin/tools/buf bin/tools/protoc-gen-go bin/include/buf/validate/validate.proto
TOFU          ?= $(or $(shell command -v tofu),$(CURDIR)/bin/opentofu/bin/tofu)
# Terraform's layout for a directory of providers: the source address, the version and the platform.
PROVIDER       = bin/terraform/terraform.local/drover-kvm/drover/0.1.0/$(shell go env GOOS)_$(ARCH)/terraform-provider-drover

# The programs, the tools, the linters and the tests are compiled alike, so that they share Go's build cache.
# Debug information is slow to make, and a stack trace does not need it.
STATIC := CGO_ENABLED=0 GOFLAGS="$$(go env GOFLAGS) -trimpath -gcflags=all=-dwarf=false"

OPENAPI := bin/tools/buf build proto --as-file-descriptor-set --output - | $(STATIC) go run ./coordinator/gateway/internal/genopenapi

LINK   := -X github.com/drover-kvm/drover/pkg/version.version=$(VERSION)

.PHONY: build install deb rpm staged older-deb test-package hooks releases demo lab lab-down lab-setup lab-machines machines-setup
.PHONY: terraform test-terraform
.PHONY: test-quick test test-all test-pools test-debian test-machines test-faults sim storms bench lint compatible generate clean

build:
	@echo "Building into bin/" >&2
	@$(STATIC) go build -ldflags '$(LINK)' -o bin/ ./agent/cmd/... ./coordinator/cmd/... ./integration/cmd/...

install: build
	@$(STATIC) deploy/package/stage bin bin/install '$(PREFIX)'
	@deploy/package/install bin/install '$(DESTDIR)' '$(PREFIX)'

terraform:
	@$(STATIC) GOARCH=$(ARCH) go -C deploy/terraform build -ldflags '$(LINK)' -o '$(CURDIR)/$(PROVIDER)' .

staged: build bin/tools/nfpm
	@$(STATIC) GOARCH=$(ARCH) go build -ldflags '-s $(LINK)' -o bin/$(ARCH)/ ./agent/cmd/... ./coordinator/cmd/...
	@$(STATIC) deploy/package/stage bin/$(ARCH) bin/stage /usr

deb rpm: staged
	@ARCH=$(ARCH) deploy/package/build $@ bin/stage '$(VERSION)'

# An agent that the fault tests can stop at an exact step. No other build has the hooks.
hooks:
	@$(STATIC) go build -tags hooks -o bin/hooks/ ./agent/cmd/...

releases:
	@$(STATIC) .tools/each-release .tools/build-release

lab-setup: build
	@integration/install-packages
	@bin/drover-lab kernel --dir bin/lab-kernel

demo: lab-setup
	@exec $(SUDO) bin/drover-lab demo

lab: lab-setup
	@$(SUDO) bin/drover-lab up --dir '$(LAB)'

# The cache is made here so that it is the user's, who can then remove what root has built in it.
machines-setup: lab-setup
	@integration/install-packages mmdebstrap e2fsprogs openssh-client openipmi ipmitool fence-agents
	@mkdir -p bin/lab-machines

lab-machines: machines-setup deb
	@$(SUDO) bin/drover-lab up --machines --dir '$(LAB)' $(LABFLAGS)

lab-down:
	@$(SUDO) bin/drover-lab down --dir '$(LAB)'

test-quick:
	@$(STATIC) go test -short $(TESTFLAGS) ./...

# With $(MAKE) in its recipe, make -n would run the tests.
test: build
	@$(STATIC) MAKE='$(MAKE_COMMAND)' integration/run-tests $(TESTFLAGS)

# One after the other, even with -j, as some fail beside other load. A failure does not stop the rest.
test-all:
	@failed=; for target in $(SLOW_TARGETS); do $(MAKE) --no-print-directory $$target || failed="$$failed $$target"; done; \
		if [ -n "$$failed" ]; then echo "Failed:$$failed" >&2; exit 1; fi

sim:
	$(STATIC) go test -count=1 -v -timeout 0 ./integration/sim -seeds $(SEEDS)

storms:
	$(STATIC) go test -count=1 -timeout 0 -run Storm ./integration/inprocess -seeds $(STORMS)

bench: lab-setup
	@$(SUDO) bin/drover-lab bench all $(if $(PEER),--peer '$(PEER)')

test-faults: lab-setup hooks
	$(STATIC) DROVER_BIN='$(CURDIR)/bin' go test -count=1 -v -timeout 60m -parallel 2 -run 'EveryFault|Rehearsals' \
		$(if $(SUDO),-exec 'sudo --preserve-env=DROVER_BIN') ./integration/e2e -all-faults

test-pools: lab-setup hooks
	@integration/install-packages ceph-mon ceph-osd ceph-mgr ceph-common qemu-block-extra xfsprogs
	$(STATIC) DROVER_BIN='$(CURDIR)/bin' go test -count=1 -v -timeout 30m -run 'Ceph|ShareBlocks' \
		$(if $(SUDO),-exec 'sudo --preserve-env=DROVER_BIN') ./integration/e2e -all-pools

test-debian: lab-setup bin/debian.qcow2
	$(STATIC) DROVER_BIN='$(CURDIR)/bin' DROVER_DEBIAN='$(CURDIR)/bin/debian.qcow2' go test -count=1 -v -timeout 20m -run Debian \
		$(if $(SUDO),-exec 'sudo --preserve-env=DROVER_BIN$(COMMA)DROVER_DEBIAN') ./integration/e2e

test-terraform: lab-setup terraform $(TOFU)
	$(STATIC) go -C deploy/terraform test ./...
	$(STATIC) DROVER_BIN='$(CURDIR)/bin' DROVER_TOFU='$(TOFU)' go test -count=1 -v -timeout 20m -run Terraform \
		$(if $(SUDO),-exec 'sudo --preserve-env=DROVER_BIN$(COMMA)DROVER_TOFU') ./integration/e2e

$(CURDIR)/bin/opentofu/bin/tofu:
	@command -v micromamba >/dev/null || { echo 'Put tofu on the PATH, or micromamba to install it with.' >&2; exit 1; }
	micromamba create --yes --quiet --prefix '$(CURDIR)/bin/opentofu' --override-channels --channel conda-forge opentofu

# Tests install these packages first, and then upgrade to those in dist/.
older-deb:
	@$(MAKE) --no-print-directory deb VERSION=0.0.0-test && rm -rf bin/older && mkdir bin/older && mv dist/*.deb bin/older

test-package: bin/debian.qcow2 older-deb
	@integration/install-packages mmdebstrap systemd-container
	@$(MAKE) --no-print-directory deb
	$(SUDO) integration/test-package bin/older dist bin/debian.qcow2

test-machines: machines-setup hooks older-deb
	@$(MAKE) --no-print-directory deb
	$(STATIC) DROVER_BIN='$(CURDIR)/bin' DROVER_MACHINES='$(CURDIR)/bin/older' go test -count=1 -v -p 1 -timeout 3h -run '^TestMachines' $(TESTFLAGS) \
		$(if $(SUDO),-exec 'sudo --preserve-env=DROVER_BIN$(COMMA)DROVER_MACHINES$(COMMA)DROVER_MACHINES_LAB') ./integration/lab ./integration/e2e

bin/debian.qcow2: integration/build-debian
	@integration/install-packages mmdebstrap mtools fdisk e2fsprogs syslinux syslinux-common
	$(SUDO) integration/build-debian $@

lint: compatible bin/tools/golangci-lint bin/tools/promtool $(PROTO_TOOLS)
	bin/tools/buf lint proto
	bin/tools/buf format --diff --exit-code proto
	rm -rf bin/.generated && bin/tools/buf generate --template .tools/buf.gen.yaml --output bin/.generated
	diff -r -x '*.proto' -x embed.go proto bin/.generated/proto
	$(OPENAPI) | diff - coordinator/gateway/openapi.json
	bin/tools/promtool check rules --lint-fatal deploy/prometheus/alerts.yaml
	bin/tools/promtool test rules deploy/prometheus/alerts_test.yaml
	go mod tidy -diff
	$(STATIC) go vet ./...
	$(STATIC) bin/tools/golangci-lint run
	go -C deploy/terraform mod tidy -diff
	$(STATIC) go -C deploy/terraform vet ./...
	cd deploy/terraform && $(STATIC) ../../bin/tools/golangci-lint run

compatible: bin/tools/apidiff bin/tools/buf bin/include/buf/validate/validate.proto
	$(STATIC) .tools/each-release .tools/check-compatibility

generate: $(PROTO_TOOLS)
	bin/tools/buf format --write proto
	bin/tools/buf generate --template .tools/buf.gen.yaml
	$(OPENAPI) >bin/openapi.json && mv bin/openapi.json coordinator/gateway/

clean:
	rm -rf bin dist

# Each tool is pinned in a module of its own, so that none of them constrains Drover's dependencies.
bin/tools/apidiff: .tools/apidiff/go.mod
bin/tools/buf: .tools/buf/go.mod
bin/tools/golangci-lint: .tools/lint/go.mod
bin/tools/grpcurl: .tools/grpcurl/go.mod
bin/tools/nfpm: .tools/nfpm/go.mod
bin/tools/protoc-gen-go: .tools/protoc/go.mod
bin/tools/apidiff bin/tools/buf bin/tools/golangci-lint bin/tools/grpcurl bin/tools/nfpm bin/tools/protoc-gen-go:
	@echo "Building $(@F)" >&2
	@GOBIN='$(CURDIR)/bin/tools' $(STATIC) go -C $(<D) install -ldflags='-s -w' tool && touch $@

# Installing Debian's package would start a server, so only this is taken out of it.
bin/tools/promtool:
	@mkdir -p $(@D)
	@if command -v promtool >/dev/null; then ln -s "$$(command -v promtool)" $@; else .tools/fetch-promtool $@; fi

bin/include/buf/validate/validate.proto:
	go -C .tools/protoc mod download $(PROTOVALIDATE)
	install -D -m 644 "$$(go env GOMODCACHE)/$(PROTOVALIDATE)/proto/protovalidate/buf/validate/validate.proto" $@
