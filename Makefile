# Plain `make` runs the checks that need no daemon or device. .ci/run adds the rest.

MODULES := . bench/peers examples/blobstore examples/grpc msgr/grpcmsgr/suites scripts/sourcevet
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
ARCH    ?= $(shell go env GOARCH)

GRPCMSGR := github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr

LINT_VERSION := v2.15.0
LINT         := $(CURDIR)/bin/golangci-lint-$(LINT_VERSION)

# The linter's cache names files by their full path, so each checkout keeps its own.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache

# The race detector otherwise sleeps for a second as each process ends.
export GORACE ?= atexit_sleep_ms=0

SEEDS    ?= 1000000
ROUNDS   ?= 500
FUZZTIME ?= 30s
SCRIPTS  ?= 20000

.PHONY: all test bench peers performance overload lint lint-tool tidy cross portable bench-once one-core model arm64 sim fuzz grpc-scripts etcd ceph ceph-18 ceph-newest softroce softroce-full dist clean

all: tidy lint cross test portable bench-once

# Many tests mostly wait, so more packages run at once than there are cores. Vet is part of lint.
TEST = test -vet=off -p $(shell echo $$((2 * $$(getconf _NPROCESSORS_ONLN))))

# having lists the main module's packages that have a function of some name, to spare linking the rest.
having = $(filter-out $(foreach module,$(MODULES),./$(module)/%),$(sort $(dir $(shell grep -rlE --include='*_test.go' '^func $(1)' .))))

# The race detector changes what allocates, so those tests run once more without it. The huge ones run only so.
# cloudwego/netpoll has other code under it, so the peers never run with it.
test:
	go $(TEST) -race ./...
	go $(TEST) -run 'Alloc|TestSeeds|TestHuge' $(call having,Test(\w*Alloc|Seeds|Huge))
	go -C examples/blobstore $(TEST) -race ./...
	go -C examples/grpc $(TEST) -race ./...
	go -C msgr/grpcmsgr/suites $(TEST) -race ./...
	go -C msgr/grpcmsgr/suites $(TEST) -race -run 'Scripts|Fall|Fleet|OnePort|OldGenerated|Credentials' $(GRPCMSGR) $(GRPCMSGR)/internal/scripts
	go -C bench/peers $(TEST) ./...

# What a daemon runs, on one screen. With --suite or --cells in ARGS it is plain msgrbench compare.
bench:
	@go build -o bin/ ./cmd/msgrbench
	@bin/msgrbench compare $(if $(filter --suite% --cells%,$(ARGS)),,--suite loads --brief --duration 250ms) $(ARGS)

peers:
	@go -C bench/peers build -o ../../bin/peers .
	@bin/peers $(ARGS)

# It measures for about ten minutes, and then replaces the figures of docs/performance.md.
performance:
	@$(MAKE) -s peers ARGS='--suite loads,services,peers,features --seed 1 --rounds 8 --brief --out build/performance $(ARGS)'
	rm -rf docs/performance
	bin/peers report build/performance --out docs/performance --embed docs/performance.md
	rm docs/performance/report.html

# It takes about seven minutes. ARGS='-bench Frozen' picks some rows.
overload:
	go -C bench/peers test ./overload -run '^$$' -bench . -benchtime 1x $(ARGS)

# Its govet is go vet.
lint: $(LINT)
	for module in $(MODULES); do (cd $$module && $(LINT) run ./...) || exit; done

lint-tool: $(LINT)

$(LINT):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv bin/golangci-lint $@

tidy:
	for module in $(MODULES); do go -C $$module mod tidy -diff || exit; done

# A native build on macOS or Windows has cgo on, so no file that uses it may be left for them.
cross: LIBRARY = ./bench/... ./chunkpool/... ./eventloop/... ./internal/bench/... ./msgr/...
cross:
	CGO_ENABLED=0 go build ./...
	go -C scripts/sourcevet build -o ../../bin/ .
	CGO_ENABLED=0 GOARCH=arm64 bin/sourcevet ./...
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 bin/sourcevet $(LIBRARY)
	CGO_ENABLED=0 GOOS=windows GOARCH=amd64 bin/sourcevet $(LIBRARY)
	for system in darwin windows; do \
		! CGO_ENABLED=1 GOOS=$$system go list -f '{{range .CgoFiles}}{{.}} needs //go:build linux{{end}}' $(LIBRARY) | grep . || exit; \
	done

# With this tag Linux runs what other systems do: the portable loop, pool and TCP stack. They allocate.
portable:
	go $(TEST) -tags asyncmsgr_portable -skip Alloc ./chunkpool ./msgr

bench-once:
	go $(TEST) -short -run '^$$' -bench . -benchtime 1x $(call having,Benchmark)
	go -C bench/peers $(TEST) -short -run '^$$' -bench . -benchtime 1x ./overload

# PIN runs a command on the first core that it is allowed.
PIN = taskset -c $$(taskset -cp $$$$ | sed 's/.*: //; s/[-,].*//')

# On one core a thread is stopped at any instruction, and for long, which shows races that two cores hide.
ONE_CORE = go test -vet=off -race -count=1 -exec "$(PIN)"
one-core:
	$(ONE_CORE) ./eventloop ./msgr
	$(ONE_CORE) -count=$(ROUNDS) -run TestNoWakeUpIsLost ./eventloop

model:
	scripts/check-model

# qemu-user runs arm64's instructions, but not its order of memory. On two cores it lets an atomic load
# pass an atomic store, which arm64 forbids and which loses wake-ups, so it is pinned to one.
# There is no cgo and no race detector. It ignores MADV_REMOVE, which the first test left out needs. The
# others are left out for time: they count allocations, move much data or start hundreds of messengers.
# So does most of package rdma, which runs only its conformance suite on shm.
arm64: LEFT_OUT = ArenaNeverOverlaps|Allocates|SecureModeOnEach|Simultaneous|AnyCallback|TrafficInFlight|BusyPrimary|Flood|HoweverMany|Primaries|AlmostFill|EveryFastPath|OwnPause|OnItsWay|StallIsLogged|HeldBulk|SlowReader
arm64: EMULATED = go $(TEST) -exec "env GOMAXPROCS=2 $(PIN) qemu-aarch64"
arm64: export GOARCH = arm64
arm64: export ASYNCMSGR_EMULATOR = qemu-aarch64
arm64:
	$(EMULATED) -skip '$(LEFT_OUT)' ./eventloop ./chunkpool ./msgr ./msgr/rdma/internal/shm
	$(EMULATED) -run '^TestConformance$$' ./msgr/rdma

sim:
	go test -count=1 -timeout 0 -run TestSeeds -v ./msgr/internal/sim -sim.seeds=$(SEEDS)
	go test -count=1 -timeout 0 -v ./msgr/internal/clustersim -sim.seeds=$$(($(SEEDS) / 10))
	go test -count=1 -timeout 0 ./msgr/multipath/internal/stream -seeds=$$(($(SEEDS) / 100))

fuzz:
	grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z0-9]*' . | while IFS=: read -r file target; do \
		go -C "$$(dirname "$$file")" test -run '^$$' -fuzz "^$${target#func }$$" -fuzztime $(FUZZTIME) . || exit; \
	done

# The main module has the oldest grpc-go that we support, and the module of suites the newest.
grpc-scripts:
	for module in . msgr/grpcmsgr/suites; do \
		go -C $$module test -count=1 -timeout 0 -v $(GRPCMSGR)/internal/scripts -scripts.count=$(SCRIPTS) || exit; \
	done

# It has all of etcd to fetch and compile, so CI and MODULES leave it out.
etcd:
	go -C msgr/grpcmsgr/etcd test -count=1 -v .

ceph:
	scripts/ceph-suite

ceph-18:
	scripts/ceph-release trixie scripts/ceph-suite

# The newest that Debian has. That changes, so CI leaves it out.
ceph-newest:
	scripts/ceph-release sid scripts/ceph-suite
	ASYNCMSGR_REQUIRE=ceph scripts/ceph-release sid scripts/softroce-suite interop

softroce:
	scripts/softroce-suite

softroce-full:
	ASYNCMSGR_FULL=1 VM_SECONDS=3600 scripts/softroce-suite

# For another ARCH, set CC to a cross compiler: the verbs provider needs cgo.
dist: NAME = asyncmsgr-$(VERSION)-linux-$(ARCH)
dist:
	rm -rf dist/$(NAME) && mkdir -p dist/$(NAME)
	CGO_ENABLED=1 GOARCH=$(ARCH) go build -trimpath -o dist/$(NAME)/ \
		-ldflags '-s -X github.com/asyncmsgr/asyncmsgr/internal/cli.version=$(VERSION)' ./cmd/...
	cp -r LICENSE README.md docs dist/$(NAME)/
	tar -C dist -czf dist/$(NAME).tar.gz $(NAME)
	rm -rf dist/$(NAME)

clean:
	rm -rf bin build dist
