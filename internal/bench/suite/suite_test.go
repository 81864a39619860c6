package suite

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

var allPeers = []Peer{{Name: results.Gnet}, {Name: results.Netpoll}, {Name: results.GRPC, Calls: true, Services: true}, {Name: results.DRPC}}

func newPlan(t *testing.T, request Request) Plan {
	plan, err := NewPlan(request)
	require.NoError(t, err)
	return plan
}

func names(trials []Trial) (all []string) {
	for _, trial := range trials {
		all = append(all, trial.String())
	}
	return all
}

func TestRunsFitTheirTimes(t *testing.T) {
	const processes = 50 * time.Millisecond // To start and stop the pair.
	for limit, request := range map[time.Duration]Request{
		55 * time.Second: {Suites: []string{"standard", "curves"}},
		50 * time.Second: {Suites: []string{"loads"}, Duration: 250 * time.Millisecond},
		13 * time.Minute: {Suites: []string{"loads", "services", "peers", "features"}, Seeds: []uint64{1}, Peers: allPeers, Rounds: 8},
	} {
		var total time.Duration
		for _, trial := range newPlan(t, request).Trials {
			total += time.Duration(trial.Rounds) * (trial.Duration + trial.Duration/4 + processes)
		}
		assert.Less(t, total, limit)
	}
}

func TestLoadsComeFirstAndInOrder(t *testing.T) {
	plan := newPlan(t, Request{
		Suites: []string{"standard"}, Cells: []string{"64x1"}, Loads: []string{"write-1m", "lone"}, Seeds: []uint64{7},
		Systems: []results.Contender{results.TCP, results.Mux}, Dispatch: bench.Queued, Options: "no-checksum plain-buffers",
	})
	require.Len(t, plan.Trials, 2*(2+8)+1)
	assert.Equal(t, []string{
		"mux (no-checksum), write-1m", "tcp (no-checksum), write-1m", "mux (no-checksum), lone", "tcp (no-checksum), lone", "mux (no-checksum), drawn-7-1",
	}, names(plan.Trials[:5]))
}

func TestTheDefaultPathComesFirst(t *testing.T) {
	assert.Equal(t, []string{
		"net.Conn, 64 B × 1", "tcp (default), 64 B × 1", "rdma (default), 64 B × 1", "tcp (tuned), 64 B × 1", "rdma (tuned), 64 B × 1",
	}, names(newPlan(t, Request{Suites: []string{"standard"}}).Trials[:5]))
}

func TestPlanNarrows(t *testing.T) {
	plan := newPlan(t, Request{
		Cells: []string{"4kx32", "64x1:call"}, Systems: []results.Contender{results.TCP, results.GRPC},
		Peers: allPeers, Dispatch: bench.Queued, Options: "lossless", Rounds: 2, Duration: time.Second,
	})
	for _, trial := range plan.Trials {
		assert.Equal(t, Trial{trial.Key, 2, time.Second}, trial)
	}
	assert.Equal(t, []string{
		"tcp (tuned, call, lossless), 64 B × 1", "grpc (call), 64 B × 1", "tcp (queued, lossless), 4 KiB × 32", "grpc, 4 KiB × 32",
	}, names(plan.Trials))
}

func TestTheDefaultPathIsDefaultAtBothEnds(t *testing.T) {
	r := &Runner{}
	call := Trial{Key: results.TCP.At(results.Small).Call().Default()}
	assert.Contains(t, r.launch("serve", call).args, "--dispatch=queued")
	assert.Subset(t, r.launch("run", call).args, []string{"--dispatch=call", "--buffers=plain"})
}

func TestFailedTrialIsReportedAndNotRepeated(t *testing.T) {
	testenv.NoLeaks(t)
	set, err := (&Runner{Program: "false"}).Run(t.Context(), Plan{Trials: []Trial{{results.TCP.At(results.Ping), 3, time.Second}}})
	require.EqualError(t, err, "tcp (tuned), 64 B × 1 failed: the server did not start: exit status 1")
	assert.Equal(t, []string{err.Error()}, set.Failures)
}

func TestRoundsAlternateAndTheTimeLimitSparesTheFirst(t *testing.T) {
	// The script stands for both ends, and for every system.
	program := filepath.Join(t.TempDir(), "msgrbench")
	require.NoError(t, os.WriteFile(program, []byte(`#!/bin/sh
[ "$1" = run ] && exec echo {}
trap "exit 0" TERM
echo listening on nothing
while sleep 0.01; do :; done
`), 0o700))
	for limit, want := range map[time.Duration][]string{0: {"1: mux", "1: tcp", "2: tcp", "2: mux", "3: tcp"}, 1: {"1: mux", "1: tcp"}} {
		var order []string
		runner := &Runner{Program: program, Progress: func(_ float64, next string) { order = append(order, next[len("round "):][:len(want[0])]) }}
		_, err := runner.Run(t.Context(), Plan{TimeLimit: limit, Trials: []Trial{{results.Mux.At(results.Loads[0]), 2, 1}, {results.TCP.At(results.Loads[0]), 3, 1}}})
		require.NoError(t, err)
		assert.Equal(t, want, order)
	}
}

func TestOneCoreReachesTheChild(t *testing.T) {
	p, err := launch{program: "grep", args: []string{"Cpus_allowed_list", "/proc/self/status"}, core: 1}.start(t.Context())
	require.NoError(t, err)
	require.NoError(t, p.wait())
	assert.Regexp(t, `^Cpus_allowed_list:\s+\d+\n$`, p.stdout.String())
}

const (
	ucxOutput = "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n" +
		" 200,0.690,0.820,0.820,74.42,74.42,1219274,1219274\n"
	sockperfOutput = `sockperf: [Total Run] RunTime=1.001 sec; Warm up time=400 msec; SentMessages=8867; ReceivedMessages=8866
sockperf: [Valid Duration] RunTime=0.500 sec; SentMessages=4256; ReceivedMessages=4255
sockperf: ---> <MAX> observation = 14327.552
sockperf: ---> percentile 99.990 = 14000.000
sockperf: ---> percentile 99.900 = 9384.388
sockperf: ---> percentile 99.000 = 4063.842
sockperf: ---> percentile 90.000 =   14.659
sockperf: ---> percentile 50.000 =   12.425
sockperf: ---> percentile 25.000 =   10.705
`
	perftestLatency = " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]" +
		"   99% percentile[usec]   99.9% percentile[usec] \nCPU Frequency is not max.\n" +
		" 64      1000          1.00           9.00         1.50     \t       2.00        \t0.10   \t\t3.00    \t\t4.00   \n-----\n"
	perftestBandwidth = " #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]\n" +
		" 4096       5000             9000.00            7812.50\t\t   2.000000\n-----\n"
)

func TestToolsGiveWholeRoundTrips(t *testing.T) {
	figures, err := parseUCX(ucxOutput, results.Ping)
	require.NoError(t, err)
	assert.Equal(t, []float64{1.38, 609_637}, []float64{figures.P50, figures.MsgsPerSec})

	figures, err = parseUCX(ucxOutput, results.Small)
	require.NoError(t, err)
	assert.Equal(t, []float64{0, 64 * 1_219_274}, []float64{figures.P50, figures.BytesPerSec})

	figures, err = parsePerftest(perftestLatency, results.Ping)
	require.NoError(t, err)
	assert.Equal(t, []float64{3, 6, 8, 18, 250_000}, []float64{figures.P50, figures.P99, figures.P999, figures.Max, figures.MsgsPerSec})

	figures, err = parsePerftest(perftestBandwidth, results.Page)
	require.NoError(t, err)
	assert.InDelta(t, 7812.5*(1<<20), figures.BytesPerSec, 1)

	figures, err = parseSockperf(sockperfOutput, results.Ping)
	require.NoError(t, err)
	assert.Equal(t, []float64{12.425, 4063.842, 9384.388, 14327.552, 8510}, []float64{figures.P50, figures.P99, figures.P999, figures.Max, figures.MsgsPerSec})

	_, err = parseIperf(`{"error":"unable to connect"}`, results.Large)
	assert.EqualError(t, err, "unable to connect")
}

func FuzzToolOutput(f *testing.F) {
	for _, output := range []string{ucxOutput, sockperfOutput, perftestLatency, perftestBandwidth, `{"end":{"sum_received":{"bytes":1e9,"seconds":1}}}`} {
		f.Add(output)
	}
	f.Fuzz(func(t *testing.T, output string) {
		for _, tool := range tools {
			for _, cell := range []results.Cell{results.Ping, results.Large} {
				if figures, err := tool.parse(output, cell); err == nil {
					require.Positive(t, figures.BytesPerSec)
				}
			}
		}
	})
}

func TestInstalledTools(t *testing.T) {
	for program, key := range map[string]results.Key{
		"ucx_perftest": results.UCX.At(results.Large), "iperf3": results.Iperf.At(results.Large), "sockperf": results.Sockperf.At(results.Ping),
	} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			if _, err := exec.LookPath(program); err != nil {
				testenv.Missing(t, "limits", program)
			}
			set, err := (&Runner{Host: "127.0.0.1"}).Run(t.Context(), Plan{Trials: []Trial{{key, 1, 10 * time.Millisecond}}})
			require.NoError(t, err)
			result, _ := set.Find(key)
			assert.Positive(t, result.BytesPerSec)
		})
	}
}
