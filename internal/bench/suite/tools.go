package suite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

// A tool is another project's benchmark. It shows what the transport can do with
// no framing, checksum or reply.
type tool struct {
	// bounds is the stack whose limit the tool shows.
	bounds   results.Contender
	provider string
	env      []string
	// spins is set if its two ends never sleep. They are given a core each, since
	// on the same one they would take turns by the scheduler's tick.
	spins bool
	// timed is set if the tool runs for a time, and not for a count of messages.
	timed    bool
	measures func(results.Cell) bool
	commands func(toolRound) (program string, server, client []string)
	parse    func(output string, cell results.Cell) (bench.Figures, error)
}

// A toolRound is one run of a tool.
type toolRound struct {
	results.Cell
	duration                  time.Duration
	host, port, count, device string
}

func plainCell(c results.Cell) bool { return c.Conns == 1 && c.Rate == 0 && c.Size > 0 }

var tools = map[results.Contender]tool{
	results.UCX: {
		bounds: results.RDMA, provider: "shm", spins: true, env: []string{"UCX_TLS=sm,self"},
		measures: plainCell, commands: ucxCommands, parse: parseUCX,
	},
	results.Iperf: {
		bounds: results.TCP, timed: true,
		measures: func(c results.Cell) bool { return plainCell(c) && c.Size >= 64*bench.KiB && c.Window > 1 },
		commands: iperfCommands, parse: parseIperf,
	},
	results.Sockperf: {
		bounds: results.TCP, spins: true, timed: true,
		measures: func(c results.Cell) bool { return c == results.Ping }, commands: sockperfCommands, parse: parseSockperf,
	},
	results.Perftest: {
		bounds: results.RDMA, provider: "verbs", spins: true,
		measures: plainCell, commands: perftestCommands, parse: parsePerftest,
	},
}

func (t tool) obstacle(cell results.Cell) string {
	if t.provider == "verbs" && results.ThisMachine().Devices == nil {
		return "ib_send_lat and ib_send_bw were left out: this host has no RDMA device."
	}
	program, _, _ := t.commands(toolRound{Cell: cell})
	if _, err := exec.LookPath(program); err != nil {
		return program + " was left out: it is not installed."
	}
	return ""
}

func (r *Runner) measureTool(ctx context.Context, tool tool, t Trial) (bench.Result, error) {
	if r.rates == nil {
		r.rates = map[results.Key]float64{}
	}
	if !tool.timed && r.rates[t.Key] == 0 {
		trial, err := r.runTool(ctx, tool, t, min(2000, int64(64*bench.MiB/t.Size)))
		if err != nil {
			return bench.Result{}, err
		}
		r.rates[t.Key] = trial.MsgsPerSec
	}
	figures, err := r.runTool(ctx, tool, t, int64(r.rates[t.Key]*t.Duration.Seconds()))
	// One bad round must not make the next too short to get up to speed.
	r.rates[t.Key] = max(figures.MsgsPerSec, r.rates[t.Key]/2)
	return bench.Result{
		Format: bench.Format,
		Setup: bench.Setup{
			System: string(t.Contender), Stack: string(tool.bounds), Provider: tool.provider,
			Dispatch: bench.Fast, Size: t.Size, Window: t.Window, Conns: 1,
		},
		Figures: figures,
	}, err
}

func (r *Runner) runTool(ctx context.Context, tool tool, t Trial, count int64) (bench.Figures, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*startLimit+10*t.Duration)
	defer cancel()
	port, err := freePort(r.Host)
	if err != nil {
		return bench.Figures{}, err
	}
	program, serverArgs, clientArgs := tool.commands(toolRound{
		Cell: t.Cell, duration: t.Duration, host: r.Host, device: r.Device,
		port: strconv.Itoa(port), count: strconv.FormatInt(max(count, 10, int64(t.Window)), 10),
	})
	start := func(args []string, core int) (*process, error) {
		l := launch{program: program, args: args, env: tool.env}
		if tool.spins {
			l.core = core
		}
		return l.start(ctx)
	}
	server, err := start(serverArgs, 1)
	if err != nil {
		return bench.Figures{}, err
	}
	// These servers take one client, so a trial connection would use them up.
	if err := server.until(func() bool { return isListening(port) }); err != nil {
		return bench.Figures{}, err
	}
	client, err := start(clientArgs, 2)
	if err == nil {
		err = client.wait()
	}
	// A server that we stop while it tidies up has not failed.
	if serverErr := server.stop(); err != nil {
		return bench.Figures{}, errors.Join(err, serverErr)
	}
	figures, err := tool.parse(client.stdout.String(), t.Cell)
	if err != nil {
		return bench.Figures{}, fmt.Errorf("the output of %s: %w", program, err)
	}
	return figures, nil
}

func freePort(host string) (int, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), "0"))
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port, nil
}

func isListening(port int) bool {
	listener := regexp.MustCompile(fmt.Sprintf(`:%04X [0:]+ 0A `, port))
	ipv4, _ := os.ReadFile("/proc/net/tcp")
	ipv6, _ := os.ReadFile("/proc/net/tcp6")
	return listener.Match(ipv4) || listener.Match(ipv6)
}
