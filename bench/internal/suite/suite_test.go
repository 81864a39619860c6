package suite

import (
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/bench"
	"github.com/asyncmsgr/asyncmsgr/bench/internal/results"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

var allPeers = []Peer{{results.Gnet, false}, {results.Netpoll, false}, {results.GRPC, true}, {results.DRPC, false}}

// verdicts counts the targets of each group that a plan would have the results for.
func verdicts(t *testing.T, request Request) map[results.Group]int {
	trials, err := Plan(request)
	require.NoError(t, err)
	var set results.Set
	for _, trial := range trials {
		set.Results = append(set.Results, bench.Result{
			Setup: bench.Setup{
				System: string(trial.Contender), Dispatch: trial.Dispatch, Options: trial.Options.List(),
				Size: trial.Size, Window: trial.Window, Conns: trial.Conns, Rate: trial.Rate,
			},
			Figures: bench.Figures{MsgsPerSec: 1, BytesPerSec: 1, P50: 1, P99: 1, CPUPerMsg: 1},
			Idle:    &bench.IdleCost{},
		})
	}
	counts := map[results.Group]int{}
	for _, verdict := range set.Judge() {
		counts[verdict.Group]++
	}
	return counts
}

func TestSuitesCoverTheirTargets(t *testing.T) {
	assert.Equal(t, map[results.Group]int{results.AgainstNetConn: 10}, verdicts(t, Request{Suites: []string{"standard"}}))
	assert.Equal(t,
		map[results.Group]int{results.AgainstNetConn: 10, results.AgainstPeers: 26, results.AtScale: 17, results.OfFeatures: 6},
		verdicts(t, Request{Suites: []string{"all"}, Peers: allPeers}))
	assert.Empty(t, verdicts(t, Request{Suites: []string{"standard"}, Options: "no-checksum"}), "targets are for default settings")
}

func TestDefaultComparisonFitsInAMinute(t *testing.T) {
	const processes = 50 * time.Millisecond // To start and stop the pair.
	trials, err := Plan(Request{Suites: []string{"standard", "curves"}})
	require.NoError(t, err)
	var total time.Duration
	for _, trial := range trials {
		total += time.Duration(trial.Rounds) * (trial.Duration + trial.Duration/4 + processes)
	}
	assert.Less(t, total, 50*time.Second)
}

func TestPlanNarrows(t *testing.T) {
	trials, err := Plan(Request{
		Cells: []string{"4kx32", "64x1:call"}, Systems: []results.Contender{results.TCP, results.GRPC},
		Peers: allPeers, Dispatch: bench.Queued, Options: "lossless", Rounds: 2, Duration: time.Second,
	})
	require.NoError(t, err)
	var keys []string
	for _, trial := range trials {
		keys = append(keys, trial.String())
		assert.Equal(t, Trial{trial.Key, 2, time.Second}, trial)
	}
	assert.Equal(t, []string{
		"tcp (call, lossless), 64 B × 1", "grpc (call), 64 B × 1", "tcp (queued, lossless), 4 KiB × 32", "grpc, 4 KiB × 32",
	}, keys)
}

func TestFailedTrialIsReportedAndNotRepeated(t *testing.T) {
	testenv.NoLeaks(t)
	set, err := (&Runner{Program: "false"}).Run(t.Context(), []Trial{{results.TCP.At(results.Ping), 3, time.Second}})
	require.EqualError(t, err, "tcp, 64 B × 1 failed: the server did not start: exit status 1")
	assert.Equal(t, []string{err.Error()}, set.Failures)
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

	_, err = parseIperf(`{"error":"unable to connect"}`, results.Large)
	assert.EqualError(t, err, "unable to connect")
}

func FuzzToolOutput(f *testing.F) {
	for _, output := range []string{ucxOutput, perftestLatency, perftestBandwidth, `{"end":{"sum_received":{"bytes":1e9,"seconds":1}}}`} {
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
	for contender, program := range map[results.Contender]string{results.UCX: "ucx_perftest", results.Iperf: "iperf3"} {
		t.Run(program, func(t *testing.T) {
			if _, err := exec.LookPath(program); err != nil {
				testenv.Missing(t, "limits", program)
			}
			key := contender.At(results.Large)
			set, err := (&Runner{Host: "127.0.0.1"}).Run(t.Context(), []Trial{{key, 1, 10 * time.Millisecond}})
			require.NoError(t, err)
			result, _ := set.Find(key)
			assert.Positive(t, result.BytesPerSec)
		})
	}
}
