# Each target installs what it lacks, and uses sudo for the steps that need root.

SHELL       := bash
.SHELLFLAGS := -o pipefail -c

export PATH := $(CURDIR)/.cache/go/bin:$(CURDIR)/.cache/tools/bin:$(PATH)

# Property tests draw the same cases each time. `make quick RAPID_SEED=0` draws new ones.
export RAPID_SEED ?= 1

NEED      := scripts/need.sh
TEST_DATA := $(CURDIR)/.cache/test/data
RACE_BIN  := $(CURDIR)/.cache/test/bin
# Its libraries are in the template alone.
GUEST_PYTHON := internal/interpreter/guest/hutch_interpreter
# Runs a program as root, with the data that real guests need.
WITH_GUESTS = $(CURDIR)/scripts/as-root.sh HUTCH_CONFIG=/dev/null HUTCH_TEST_DATA=$(TEST_DATA) HUTCH_TEST_BIN=$(CURDIR)/bin

.PHONY: install uninstall dist image
.PHONY: build demo docs quick lint lint-console test test-go test-firecracker test-cluster test-data test-programs soak bench bench-cluster clean
.NOTPARALLEL:

# Whatever GOFLAGS says, but not where git refuses the checkout, which would fail the build.
STAMPED = $(if $(shell git rev-parse HEAD 2>/dev/null),auto,false)

# The helpers are not stamped with the commit, since their bytes key the boot cache.
define build-into
CGO_ENABLED=0 $(2) go build -trimpath -buildvcs=$(STAMPED) -o $(1)/ ./cmd/hutch
CGO_ENABLED=0 $(2) go build -trimpath -buildvcs=false -o $(1)/ ./cmd/hutch-agent ./cmd/hutch-runsc
endef

build: ## Static programs, in bin/.
	@$(NEED) go
	$(call build-into,bin)

PREFIX ?= /usr/local
ARCH    = $(shell go env GOHOSTARCH)
PACKED  = $(if $(filter $(shell go env GOHOSTARCH),$(ARCH)),bin,.cache/dist/$(ARCH))

install: build ## Into PREFIX, below any DESTDIR. It never calls sudo.
	scripts/package.sh install bin "$(DESTDIR)" "$(PREFIX)"

uninstall: ## Keeps the configuration and the data folder.
	scripts/package.sh uninstall "$(DESTDIR)" "$(PREFIX)"

dist: build ## A tarball and a .deb, in dist/. ARCH=arm64 is untested.
	@$(NEED) packages
	$(if $(filter amd64 arm64,$(ARCH)),,$(error ARCH must be amd64 or arm64))
	$(call build-into,$(PACKED),GOARCH=$(ARCH))
	scripts/package.sh dist bin $(PACKED) $(ARCH) dist

IMAGE_DATA ?= $(CURDIR)/.cache/image/data

image: build ## A container image, in dist/, named IMAGE. It has what `hutch setup` has put into IMAGE_DATA.
	@$(NEED) guests
	@mkdir -p "$(dir $(IMAGE_DATA))"
	scripts/as-root.sh HUTCH_CONFIG=/dev/null bin/hutch setup --data "$(IMAGE_DATA)"
	scripts/package.sh image bin "$(IMAGE_DATA)" dist "$(IMAGE)" "$(IMAGE_ROOT)"

demo: build ## Python in a sandbox.
	@$(NEED) guests
	@scripts/as-root.sh scripts/demo.sh

docs: ## The generated references, in docs/reference.
	@$(NEED) go
	CGO_ENABLED=0 go run -trimpath ./tools/manual

quick: ## The tests that need no guest and no root.
	@$(NEED) go
	go vet ./...
	go test -short ./...

# With the programs' own settings, nothing is compiled a second time.
AS_BUILT := CGO_ENABLED=0 GOFLAGS="$$GOFLAGS -trimpath"

# golangci-lint makes go vet's checks too.
lint: lint-console
	@$(NEED) go linters sdks
	$(AS_BUILT) golangci-lint run ./...
	shellcheck scripts/*.sh .ci/run packaging/deb/p* packaging/image/* packaging/helm/hutch/files/*
	ruff check --no-cache --line-length 120 examples test/sdk $(GUEST_PYTHON)
	cd test/sdk && node_modules/.bin/eslint js && node_modules/.bin/eslint --stdin --stdin-filename driver.cjs <$(CURDIR)/$(GUEST_PYTHON)/driver.js
	mypy --strict --cache-dir .cache/mypy examples
	mypy --strict --cache-dir .cache/mypy --ignore-missing-imports $(GUEST_PYTHON)

# Its scripts are checked against the API's own types, and its copy of xterm.js against the release.
lint-console:
	@$(NEED) go console
	$(AS_BUILT) go run ./tools/manual -openapi >.cache/openapi.json
	cd internal/console && PATH=node_modules/.bin:$$PATH && openapi-typescript $(CURDIR)/.cache/openapi.json -o api.gen.ts && tsc && eslint .
	cd internal/console && for file in xterm/LICENSE xterm/lib/xterm.mjs xterm/css/xterm.css addon-fit/lib/addon-fit.mjs; do \
		cmp node_modules/@xterm/$$file web/vendor/$${file##*/} || exit; \
	done

# Building the templates keeps one core busy for minutes, so the linters, the compiler and the tests without guests have the other.
test: build ## Everything.
	@$(NEED) guests node
	$(MAKE) test-data & data=$$!; \
	$(MAKE) lint test-programs || { wait; exit 1; }; \
	$(MAKE) -o test-programs test-plain & plain=$$!; \
	wait $$data && $(MAKE) -o test-data -o test-programs test-guests test-firecracker; guests=$$?; \
	wait $$plain && exit $$guests

test-data: export HUTCH_CONFIG = /dev/null
test-data: build
	@$(NEED) guests
	@scripts/as-root.sh bin/hutch setup code-interpreter --data $(TEST_DATA)
	@# Probes the runtimes, and boots the template on each, once for all tests.
	for runtime in auto gvisor qemu; do \
		scripts/as-root.sh HUTCH_URL= HUTCH_LINGER=1ms bin/hutch run --data $(TEST_DATA) --runtime $$runtime -- true || exit; \
	done
	scripts/as-root.sh HUTCH_URL= HUTCH_LINGER=1ms bin/hutch run --data $(TEST_DATA) --runtime gvisor --template code-interpreter -- true

# The race detector makes these many times slower. It cannot see SQLite's memory anyway, and still watches the driver.
UNWATCHED := modernc.org/sqlite/lib modernc.org/libc/... modernc.org/memory
UNWATCHED += compress/... github.com/klauspost/compress/... github.com/pierrec/lz4/... encoding/base64 regexp/...
RACE      := -race -gcflags=all=-dwarf=false $(UNWATCHED:%=-gcflags=%=-race=false)
WITH_RACE  = $(WITH_GUESTS) HUTCH_TEST_SERVER=$(RACE_BIN)/hutch GORACE=atexit_sleep_ms=0
GO_TEST    = go test $(RACE) -vet=off -count=1 -p 1 -timeout 45m -exec '$(WITH_RACE)' -json
SUMMARY    = .cache/test/summary
E2E        = $(CURDIR)/.cache/test/e2e.test
# Lists the packages whose tests import testhost, and so need test-data; or with -v, the others.
PACKAGES   = go list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' ./... | grep $(1) '/testhost[] ]' | cut -d ' ' -f 1
E2E_TESTS := ^(Test|Fuzz|Example)
# One more than two cores, since a test on gVisor waits for half of its time.
LANES     ?= 3

test-programs:
	@$(NEED) go race sdks promtool console browser postgresql seaweedfs kubernetes packages earlier
	go build $(RACE) -ldflags=-w -o $(RACE_BIN)/ ./cmd/hutch
	$(AS_BUILT) go test -vet=off -c -o $(E2E) ./test/e2e
	$(AS_BUILT) go build -o $(SUMMARY) ./test/summary

.PHONY: test-plain test-guests
test-go: test-plain test-guests

test-plain: test-programs
	$(GO_TEST) $$($(call PACKAGES,-v)) | $(SUMMARY)

# A job is a package, or six end-to-end tests. The agent and runsc must be static, so they have no -race.
test-guests: test-data test-programs
	cp bin/hutch-agent bin/hutch-runsc $(RACE_BIN)/
	@{ $(call PACKAGES) | grep -v /e2e$$ | while read -r package; do echo "$(GO_TEST) $$package"; done && \
	$(E2E) -test.list '$(E2E_TESTS)' | xargs -r -n 6 | tr ' ' '|' | while read -r names; do \
		echo "go -C test/e2e tool test2json -t -p 'test/e2e, from $${names%%|*}' $(WITH_RACE) $(E2E)" \
			"-test.v=test2json -test.paniconexit0 -test.timeout 45m -test.run '^($$names)\$$'"; \
	done; } | scripts/lanes.sh $(LANES) $(SUMMARY)

test-firecracker: test-data ## The conformance suite and an API lifecycle, on the real Firecracker.
	! command -v "$${HUTCH_FIRECRACKER:-firecracker}" >/dev/null || \
		$(AS_BUILT) go test -c -o .cache/test/firecracker/ ./internal/jail ./internal/runtime/gvisor ./internal/runtime/firecracker ./test/e2e
	$(AS_BUILT) go build -o .cache/test/firecracker/ ./test/kvmhost
	$(WITH_GUESTS) .cache/test/firecracker/kvmhost

GO_CLUSTER = go test -count=1 -v -timeout 0 -exec '$(WITH_GUESTS) $(1)' ./test/e2e
E2B_TESTS  = $(shell sed -n 's/^func \(Test\w*\).*/\1/p' test/e2e/*e2b*_test.go | paste -sd '|')

test-cluster: test-data ## A cluster's faults under more load, and all of E2B's tests against a cluster.
	@$(NEED) sdks postgresql seaweedfs
	$(call GO_CLUSTER) -run '^TestCluster' -cluster.clients 12 -cluster.pause 200ms -cluster.rounds 3 -cluster.full -chaos.seed $(or $(SEED),1)
	$(call GO_CLUSTER,HUTCH_TEST_CLUSTER=1) -run '^($(E2B_TESTS))$$' -skip OnAVM -parallel 1

soak: test-data ## Lifecycle calls from many clients, while the server and runtimes are killed.
	go test -count=1 -v -timeout 0 -run '^TestChaos$$' -exec '$(WITH_GUESTS)' ./test/e2e \
		-chaos.sandboxes 2000 -chaos.kills 100 -chaos.seed $(or $(SEED),1)

GO_BENCH = go test -timeout 0 -run '^$$' -exec '$(WITH_GUESTS)' ./test/e2e

bench: test-data ## Each against a baseline in the same run. ONLY=Fork makes one part, and PERCENT=10 shrinks them.
	@$(NEED) race baselines
	CGO_ENABLED=0 go build -trimpath -o .cache/tools/bin/ gvisor.dev/gvisor/runsc
	$(if $(ONLY),,$(GO_BENCH) -bench 'Denial|Download' -benchtime 5x)
	$(GO_BENCH) -bench 'Targets/($(ONLY))' -benchtime 1x -bench.percent $(or $(PERCENT),100)

bench-cluster: ## The control plane with 1,000 simulated nodes, against 10. It needs no root, and PERCENT=10 shrinks it.
	@$(NEED) go postgresql
	$(AS_BUILT) go test -timeout 0 -run '^$$' -bench Cluster -benchtime 1x ./test/simulated -bench.percent $(or $(PERCENT),100)

clean:
	scripts/as-root.sh rm -rf bin dist .cache
