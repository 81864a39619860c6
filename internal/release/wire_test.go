package release_test

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

const (
	tcpFlags = "--connect %[1]s"
	shmFlags = "--stack rdma --provider shm"
)

// Each stack's flags for a server, and for a client given the server's addresses.
var stacks = map[string]struct{ server, client string }{
	"tcp":       {"", tcpFlags},
	"shm":       {shmFlags, tcpFlags + " " + shmFlags},
	"multipath": {"--multipath", "--path %[1]s --path %[2]s"},
}

// measure runs a client that checks every byte, and returns its clean result.
func (v version) measure(t *testing.T, count int, flags string) (result bench.Result) {
	t.Helper()
	output := v.run(t, "msgrbench run --verify --warmup 0 --json --count %d %s", count, flags)
	require.NoError(t, json.Unmarshal([]byte(output), &result))
	assert.EqualValues(t, count, result.Messages)
	return result
}

func bothWays(t *testing.T, test func(t *testing.T, client, server version)) {
	t.Run("its client", func(t *testing.T) { test(t, released, ours) })
	t.Run("its server", func(t *testing.T) { test(t, ours, released) })
}

func TestItsBenchmarkAndOursTalk(t *testing.T) {
	needRelease(t)
	keyring := filepath.Join(t.TempDir(), "keyring")
	released.run(t, "msgrctl keygen client.admin -o %s", keyring)
	secure := " --secure --keyring " + keyring
	modes := map[string]string{"lossy": "", "lossless": " --lossless", "secure": secure, "lossless and secure": " --lossless" + secure}
	for stack, flags := range stacks {
		for mode, both := range modes {
			t.Run(stack+"/"+mode, func(t *testing.T) {
				bothWays(t, func(t *testing.T, client, server version) {
					addrs := server.serve(t, flags.server+both)
					to := fmt.Sprintf(flags.client, addrs[0], addrs[1]) + both
					client.measure(t, 5000, to+" --size 64 --window 64")
					client.measure(t, 40, to+" --size 2MiB --mixed --window 4 --dispatch call")
				})
			})
		}
	}
}

func TestASessionWithItSurvivesCuts(t *testing.T) {
	needRelease(t)
	bothWays(t, func(t *testing.T, client, server version) {
		proxy := testproxy.Start(t, server.serve(t, "--lossless")[0], testproxy.Config{CutEvery: 200_000, Seed: 1})
		result := client.measure(t, 20_000, "--lossless --size 256 --window 64 --connect "+proxy.Addr().String())
		assert.Positive(t, result.Reconnects)
	})
}

// It cannot authenticate again on an open socket.
func TestItsSocketIsReplacedAtTheGreatestAge(t *testing.T) {
	needRelease(t)
	m, err := msgr.New(tcp.Stack{}, msgr.Config{Policy: msgr.LosslessClient, MaxAuthAge: 50 * time.Millisecond})
	require.NoError(t, err)
	defer m.Close()
	c, err := m.Connect(released.serve(t, "--lossless")[0])
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	for c.Stats().Reconnects < 2 {
		_, err := c.Ping(ctx)
		require.NoError(t, err)
	}
	assert.Zero(t, c.Stats().RemoteResets)
}
