package main

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
)

// brief makes a comparison as short as it can be.
const brief = "--provider shm --rounds 1 --duration 10ms"

func TestBadUsage(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"frobnicate":                            "frobnicate",
		"--rounds 0":                            "--rounds must be more than zero",
		"compare --cells 64":                    "is not a cell",
		"compare --systems quic":                "is not one of tcp, rdma",
		"compare --suite everything":            "is not one of loads",
		"compare --systems ucx --suite idle":    "takes part",
		"compare --suite services":              "make peers",
		"compare --connect nowhere":             "--connect",
		"compare --loads heavy":                 "is not a load",
		"compare --seed -1":                     "--seed",
		"run @ --load lone --size 4k":           "--load takes no --size",
		"run @ --load lone --system net.Conn":   "runs on the messenger and on mux",
		"run @ --system mux":                    "runs nothing else",
		"run @ --netconn --lossless":            "--netconn takes no --lossless",
		"run @ --dispatch concurrent":           "is not one of fast, queued, call",
		"diff one":                              "2 arg",
		"report one --embed x.md":               "needs --out",
		"serve":                                 "--listen",
		"serve --listen 7000":                   "is not HOST:PORT",
		"serve --listen 127.0.0.1:70000":        "from 0 to 65535",
		"serve --listen udp://127.0.0.1:0":      "is not one of tcp",
		"serve --listen 127.0.0.1:0 --secure":   "need --keyring",
		"serve --listen 127.0.0.1:0 --delay 5":  "missing unit",
		"serve --listen 127.0.0.1:0 --loops -1": "--loops",
		"run":                                   "--connect",
		"run @ --size 4x":                       "is not a size",
		"run @ --size 1g":                       "limit of 256 MiB",
		"run @ --window 0":                      "--window must be more than zero",
		"run @ --count -5":                      "--count must be more than zero",
		"run @ --count 5 --duration 1s":         "not both",
		"run @ --stack udp":                     "is not one of tcp, rdma, auto",
		"run @ --dispatch slow":                 "is not one of fast, queued, call",
		"run @ --path 127.0.0.1:0":              "not both",
		"run @ --policy rr":                     "needs --path",
		"run --path 127.0.0.1:1 --policy min":   "min-inflight",
		"run @ --system net.Conn --lossless":    "is for the messenger",
	} {
		p := start(t, "%s", strings.Replace(line, "@", "--connect 127.0.0.1:0", 1)).exits(2)
		assert.Contains(t, p.stderr.String(), want, line)
		assert.Empty(t, p.stdout.String(), line)
	}
}

func TestFailuresNameTheirCause(t *testing.T) {
	t.Parallel()
	gone, goneAddrs := serve(t, "")
	_, addrs := serve(t, "")
	start(t, "serve --listen %s", addrs[0]).exits(1).says("address already in use")
	start(t, "compare --connect %s", addrs[0]).exits(1).says("serve --all")
	start(t, "run --connect %s --keyring %s/none", addrs[0], t.TempDir()).exits(1).says("no such file")
	start(t, "compare --out %s/x", os.DevNull).exits(1).says("not a directory")

	client := start(t, "run --connect %s --duration 1h --log-level info", goneAddrs[0])
	client.says("conn connected")
	gone.signal(syscall.SIGKILL)
	client.exits(1).says("conn to " + goneAddrs[0])
}

func TestResultHasTheDocumentedFields(t *testing.T) {
	t.Parallel()
	_, addrs := serve(t, "--listen 127.0.0.1:0 --listen RDMA://127.0.0.1:0 --provider shm")
	always := []string{
		"format", "system", "stack", "provider", "dispatch", "size", "window", "conns", "messages", "seconds", "msgs_per_sec",
		"bytes_per_sec", "p50_us", "p99_us", "p999_us", "cpu_us_per_msg", "allocs_per_msg", "reconnects",
	}
	for flags, verified := range map[string]bool{addrs[0]: false, addrs[1] + " --stack rdma --provider shm --verify": true} {
		p := start(t, "run --size 4KB --window 3 --conns 2 --count 101 --warmup 0 --json --connect %s", flags).exits(0)
		var fields map[string]json.RawMessage
		require.NoError(t, json.Unmarshal([]byte(p.stdout.String()), &fields))
		for _, name := range always {
			assert.Contains(t, fields, name)
		}
		for _, name := range []string{"lost", "duplicated", "reordered", "corrupt"} {
			assert.Equal(t, verified, fields[name] != nil, name)
		}
		want := bench.Setup{System: "asyncmsgr", Stack: "tcp", Dispatch: bench.Fast, Size: 4096, Window: 3, Conns: 2}
		if verified {
			want.Stack, want.Provider = "rdma", "shm"
		}
		assert.Equal(t, want, p.results()[0].Setup)
		assert.EqualValues(t, 101, p.results()[0].Messages)
		assert.Empty(t, p.stderr.String(), "no progress bar but on a terminal")
	}
}

func writeKeyring(t *testing.T) string {
	text, err := cephx.Keyring{"client.test": {Key: cephx.GenerateKey()}}.Encode()
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "keyring")
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return path
}

func TestFlagsReachTheMessenger(t *testing.T) {
	keyring := "--keyring " + writeKeyring(t)
	eachStack(t, func(t *testing.T, stack string) {
		for _, test := range []struct {
			server, client string
			want           []bench.Option
		}{
			{"--dispatch queued", "--dispatch queued --buffers plain", []bench.Option{"plain-buffers"}},
			{"--no-checksum --loops 2", "--dispatch call --no-checksum --loops 2", []bench.Option{"loops=2", "no-checksum"}},
			{"", "--lossless", nil},
			{keyring, keyring, nil},
			{keyring + " --secure", keyring + " --secure", []bench.Option{"secure"}},
		} {
			server, addrs := serve(t, stack+" "+test.server)
			result := start(t, "run --connect %s %s %s --size 20k --window 4 --count 50 --warmup 0 --verify --json", addrs[0], stack, test.client).clean()
			assert.Equal(t, test.want, result.Options, test.client)
			server.stop()
		}
		_, addrs := serve(t, stack+" --secure "+keyring)
		start(t, "run --connect %s %s --secure --lossless --keyring %s", addrs[0], stack, writeKeyring(t)).exits(1).says("auth")
	})
}

func TestMultipathOverBothStacks(t *testing.T) {
	t.Parallel()
	server, addrs := serve(t, "--multipath --provider shm --listen tcp://127.0.0.1:0 --listen rdma://127.0.0.1:0")
	result := start(t, "run --path %s --path rdma://127.0.0.1,%s --provider shm --policy MI --size 64k --window 8 --count 2000 --verify --json",
		addrs[0], addrs[1]).clean()
	assert.Equal(t, "rdma+tcp", result.Stack)
	start(t, "run --connect %s --count 10 --warmup 0 --verify --json", addrs[0]).clean()
	server.stop()
}

func TestObservability(t *testing.T) {
	t.Parallel()
	socket := testenv.SocketPath(t)
	server, addrs := serve(t, "--stack rdma --provider shm --metrics 127.0.0.1:0 --admin-socket "+socket)
	server.says("/metrics")
	client := start(t, "run --connect %s --stack rdma --provider shm --count 100 --warmup 0 --wr-log", addrs[0]).exits(0)
	assert.Regexp(t, `(?s)messages +100 in .*(?i:send)`, client.stdout.String())

	response, err := http.Get(regexp.MustCompile(`http://\S+`).FindString(server.stderr.String()))
	require.NoError(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Regexp(t, `asyncmsgr_\w*received_messages\S* 1\d\d\n`, string(metrics))

	assert.FileExists(t, socket)
	server.stop()
	assert.NoFileExists(t, socket)
}

func TestIdleConnsHaveNoGoroutines(t *testing.T) {
	t.Parallel()
	for scheme, want := range map[string]float64{"": 0, "net.Conn://": 1} {
		_, addrs := serve(t, "--listen "+scheme+"127.0.0.1:0") // One each, since the count is of the whole process.
		result := start(t, "run --connect %s%s --idle --conns 300 --duration 10ms --json", scheme, addrs[0]).exits(0).results()[0]
		assert.InDelta(t, want, result.Idle.GoroutinesPerConn, 0.4, scheme)
	}
}

func TestCompareShowsBothPaths(t *testing.T) {
	t.Parallel()
	table := start(t, "%s --cells 64x8,64x8:call", brief).exits(0).stdout.String()
	assert.Regexp(t, `(?s)net.Conn.*tcp \(default\).*shm \(default\).*tcp \(tuned\).*tcp \(default, call\).*tcp \(tuned, call\)`, table)
	assert.Contains(t, table, "says nothing about RDMA cards")
}

func TestCompareMeasuresLoadsBesideTheMultiplexer(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	var setups []string
	for _, result := range start(t, "compare %s --loads disk,drawn-7-1 --json --out %s", brief, dir).exits(0).results() {
		setups = append(setups, result.Load.Name+" "+result.System+" "+result.Stack)
		assert.Positive(t, min(result.MsgsPerSec, result.P50, result.P99, result.CPUPerMsg))
	}
	assert.Equal(t, []string{
		"disk mux tcp", "disk asyncmsgr tcp", "disk asyncmsgr rdma", "drawn-7-1 mux tcp", "drawn-7-1 asyncmsgr tcp", "drawn-7-1 asyncmsgr rdma",
	}, setups)
	assert.Regexp(t, `(?s)mux +msgr tcp +ratio +msgr rdma/shm.*disk +rate .*×.*drawn-7-1 +CPU each`, start(t, "report --brief %s", dir).exits(0).stdout.String())
}

func TestEachFeatureIsMeasuredBesideItsRival(t *testing.T) {
	t.Parallel()
	table := start(t, "compare %s --suite features --systems tcp,net.Conn,tls --brief", brief).exits(0).stdout.String()
	for feature, rival := range map[string]string{
		"secure": "crypto/tls", "stream": "net.Conn", "netconn": "net.Conn", "multipath": "msgr tcp", "lossless": "msgr tcp",
	} {
		assert.Regexp(t, feature+` +64 B × 64 +msgr tcp +`+rival+`.*×\n +4 MiB × 4 +msgr tcp +`+rival+`.*×\n`, table)
	}
}

func TestCompareSavesWhatDiffAndReportRead(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	lines := start(t, "compare %s --rounds 2 --buffers pool --cells 64x1,64x8@2000 --json --out %s/a", brief, dir).exits(0)
	require.Len(t, lines.results(), 6)
	assert.Len(t, lines.results()[0].Rounds, 2)
	assert.FileExists(t, dir+"/a/report.html")
	require.NoError(t, os.WriteFile(dir+"/lines", []byte(lines.stdout.String()), 0o600))

	diff := start(t, "diff %[1]s/a %[1]s/lines", dir).exits(0).stdout.String()
	assert.Equal(t, 18, strings.Count(diff, "+0.0%"))
	assert.Contains(t, start(t, "report %s/a", dir).exits(0).stdout.String(), "msgr rdma/shm")
	start(t, "diff %[1]s/a %[1]s/a/report.html", dir).exits(1).says("line 1: not JSON")
}

func TestCompareAgainstAnotherHost(t *testing.T) {
	t.Parallel()
	server, addrs := serve(t, "--all --provider shm")
	p := start(t, "compare --connect %s %s --cells 4kx4 --loads lone --systems tcp,rdma,net.Conn,tls,mux,ucx --json", addrs[0], brief).exits(0)
	assert.Len(t, p.results(), 9)
	p.says("ucx was left out")
	start(t, "compare --connect %s %s --systems tcp --lossless", addrs[0], brief).exits(1).says("the server has []")
	server.stop()
}
