package suite

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

// replicaCount is how many servers a primary writes to.
const replicaCount = 2

// A pair is the two ends of a trial. The server is nil if it is remote.
type pair struct {
	trial          Trial
	server, client *process
	// replicas are the servers behind the server, if its work has any.
	replicas []*process
}

func (r *Runner) startPair(ctx context.Context, t Trial, clientArgs ...string) (*pair, error) {
	p := &pair{trial: t}
	addr, err := r.startServers(ctx, p)
	if err == nil {
		p.client, err = r.startClient(ctx, t, addr, clientArgs)
	}
	if err != nil {
		return nil, errors.Join(err, p.stopServers())
	}
	return p, nil
}

// startServers returns the address for the client.
func (r *Runner) startServers(ctx context.Context, p *pair) (addr string, err error) {
	if r.Remote != nil {
		return r.Remote.addr(p.trial.Key), nil
	}
	var replicaArgs []string
	for p.trial.Work == results.Replicated && len(p.replicas) < replicaCount {
		replica, addr, err := r.startServer(ctx, p.trial)
		if err != nil {
			return "", err
		}
		p.replicas, replicaArgs = append(p.replicas, replica), append(replicaArgs, "--replica="+addr)
	}
	p.server, addr, err = r.startServer(ctx, p.trial, replicaArgs...)
	return addr, err
}

func (r *Runner) startClient(ctx context.Context, t Trial, addr string, args []string) (*process, error) {
	client := r.launch("run", t)
	target := "--connect="
	if t.Options.Has(bench.OptionMultipath) {
		target = "--path="
	}
	client.args = append(client.args, target+addr, "--json", "--duration="+t.Duration.String())
	client.args = append(client.args, cellArgs(t.Cell)...)
	client.args = append(client.args, args...)
	return client.start(ctx)
}

func cellArgs(c results.Cell) []string {
	if c.IsLoad() {
		return []string{"--load=" + c.Load.Name}
	}
	args := []string{"--size=" + strconv.Itoa(int(c.Size)), "--window=" + strconv.Itoa(c.Window), "--conns=" + strconv.Itoa(c.Conns)}
	if c.Rate != 0 {
		args = append(args, "--rate="+strconv.Itoa(c.Rate))
	}
	return args
}

func (r *Runner) startServer(ctx context.Context, t Trial, args ...string) (server *process, addr string, err error) {
	l := r.launch("serve", t)
	l.args = append(append(l.args, "--listen="+net.JoinHostPort(r.Host, "0")), args...)
	if server, err = l.start(ctx); err != nil {
		return nil, "", err
	}
	err = server.until(func() bool {
		line, _, whole := strings.Cut(server.stdout.String(), "\n")
		addr = strings.TrimPrefix(line, "listening on ")
		return whole
	})
	if err != nil {
		return nil, "", err
	}
	return server, addr, nil
}

// launch turns what both ends of a trial share into a command line.
func (r *Runner) launch(command string, t Trial) launch {
	l := launch{program: r.Program, args: []string{command}}
	flag := func(text string) { l.args = append(l.args, "--"+text) }
	switch {
	case t.Work != "":
		flag("work=" + string(t.Work))
	case t.Options.Has(bench.OptionNetconn):
	case command == "serve":
		flag("dispatch=" + string(t.ServerDispatch()))
	case t.ServerDispatch() != bench.Concurrent && !t.IsLoad():
		flag("dispatch=" + string(t.Dispatch))
	}
	if t.IsOurs() {
		flag("stack=" + string(t.Contender))
		flag("provider=" + cmp.Or(r.Provider, "auto"))
		flag("device=" + r.Device)
	} else {
		flag("system=" + string(t.Contender))
	}
	for _, option := range t.Options.List() {
		switch option {
		case results.OptionQueuedServer:
		case bench.OptionOneCore:
			l.core = 1
		case bench.OptionOneProc:
			l.env = append(l.env, "GOMAXPROCS=1")
		case bench.OptionSecure:
			flag("keyring=" + r.Keyring)
			flag("secure")
		case bench.OptionMultipath:
			if command == "serve" {
				flag("multipath")
			}
		case bench.OptionPlainBuffers:
			if command == "run" {
				flag("buffers=plain")
			}
		case bench.OptionIdle, bench.OptionMixed, bench.OptionStream:
			if command == "run" {
				flag(string(option))
			}
		default:
			flag(string(option))
		}
	}
	return l
}

// stopServers stops the server, and then its replicas.
func (p *pair) stopServers() error {
	var failures []error
	for _, server := range append([]*process{p.server}, p.replicas...) {
		if server == nil {
			continue
		}
		if err := server.stop(); err != nil {
			failures = append(failures, fmt.Errorf("the server: %w", err))
		}
	}
	return errors.Join(failures...)
}

// finish waits for the client, stops the servers, and returns the client's result.
func (p *pair) finish() (bench.Result, error) {
	err := errors.Join(p.client.wait(), p.stopServers())
	var result bench.Result
	if decodeErr := json.Unmarshal([]byte(p.client.stdout.String()), &result); decodeErr != nil {
		return bench.Result{}, cmp.Or(err, fmt.Errorf("the client's result: %w", decodeErr))
	}
	// A client cannot know how it and its server were started.
	for _, option := range p.trial.Options.List() {
		if p.trial.Options.Conditions().Has(option) || option == results.OptionQueuedServer {
			result.AddOption(option)
		}
	}
	return result, err
}
