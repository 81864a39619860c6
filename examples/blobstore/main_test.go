package main

import (
	"bufio"
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
)

// TestMain lets the test binary stand in for the command.
func TestMain(m *testing.M) {
	if os.Getenv("BLOBSTORE_TEST_MAIN") == "" {
		os.Exit(m.Run())
	}
	main()
}

type cluster struct {
	t *testing.T
	options
	nodes [4]*exec.Cmd // by number
}

// ownLoopback returns an address that no other test listens on, so that a node
// finds its port free when it returns.
func ownLoopback() string {
	return fmt.Sprintf("127.%d.%d.%d", 1+rand.IntN(250), rand.IntN(256), 1+rand.IntN(250))
}

func newCluster(t *testing.T, stack, host string) *cluster {
	c := &cluster{t: t, options: options{stack: stacks[stack], dir: t.TempDir()}}
	c.peers = []string{host + ":7101", host + ":7102", host + ":7103"}
	c.flags = []string{"-stack", stack, "-dir", c.dir, "-peers", strings.Join(c.peers, ",")}
	return c
}

func (c *cluster) command(args ...string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(c.t, err)
	cmd := exec.Command(self, slices.Concat(c.flags, args)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "BLOBSTORE_TEST_MAIN=1"), c.t.Output()
	c.t.Cleanup(func() { kill(cmd) })
	return cmd
}

func (c *cluster) start(ids ...int) {
	for _, id := range ids {
		c.nodes[id] = c.command("node", fmt.Sprint(id))
		require.NoError(c.t, c.nodes[id].Start())
	}
}

// kill is kill -9.
func kill(cmds ...*exec.Cmd) {
	for _, cmd := range cmds {
		if cmd.Process != nil {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
		}
	}
}

func (c *cluster) client(peers ...string) *client {
	client, err := newClient(options{stack: c.stack, peers: peers})
	require.NoError(c.t, err)
	c.t.Cleanup(func() { assert.NoError(c.t, client.messenger.Close()) })
	return client
}

func TestLeaderIsKilledOnTCP(t *testing.T)  { testLeaderIsKilled(t, "tcp", ownLoopback(), 1<<20) }
func TestLeaderIsKilledOnRDMA(t *testing.T) { testLeaderIsKilled(t, "rdma", ownLoopback(), 1<<20) }

func TestGuestLeaderIsKilled(t *testing.T) {
	testenv.NeedFull(t)
	device, _ := softroce.Devices(t)
	testLeaderIsKilled(t, "rdma", device.Addr.String(), 128<<10)
}

func testLeaderIsKilled(t *testing.T, stack, host string, maxSize int) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*testenv.Patience)
	defer cancel()
	c := newCluster(t, stack, host)
	c.start(1, 2, 3)

	var acknowledged []blobID
	var count atomic.Int64
	var enough atomic.Bool
	writer, r, stopped := c.client(c.peers...), testenv.Rand(t), make(chan error, 1)
	go func() {
		defer close(stopped)
		for source := rand.NewChaCha8([32]byte{byte(r.Uint32())}); !enough.Load(); count.Add(1) {
			blob := make([]byte, r.IntN(1+maxSize>>r.IntN(12)))
			_, _ = source.Read(blob)
			id, err := writer.put(ctx, blob)
			if err != nil {
				stopped <- err
				return
			}
			acknowledged = append(acknowledged, id)
			time.Sleep(5 * time.Millisecond) // Or an election's worth would fill the disk.
		}
	}()
	putsGoOn := func(when string) {
		goal := count.Load() + 20
		require.Eventually(t, func() bool { return count.Load() >= goal }, testenv.Patience, time.Millisecond, "no puts %s", when)
	}

	putsGoOn("at the start")
	leader, err := c.client(c.peers...).leader(ctx)
	require.NoError(t, err)
	kill(c.nodes[leader])
	putsGoOn("without the leader")
	c.start(leader)
	kill(c.nodes[leader%3+1]) // Now there is no majority without the old leader.
	putsGoOn("after the leader's return")
	enough.Store(true)
	require.NoError(t, testenv.Receive(t, stopped))

	kill(c.nodes[1:]...) // From here on, only the disks know.
	c.start(1, 2, 3)
	for _, peer := range c.peers {
		reader := c.client(peer)
		for _, id := range acknowledged {
			blob, err := reader.get(ctx, id)
			require.NoError(t, err, "at %s", peer)
			require.Equal(t, id, blobID(sha256.Sum256(blob)))
		}
		_, err := reader.get(ctx, blobID{})
		require.ErrorIs(t, err, errNotFound)
	}
	t.Logf("%d blobs read back from each node", len(acknowledged))
}

func TestCommands(t *testing.T) {
	c := newCluster(t, "tcp", ownLoopback())
	all := c.command("cluster")
	stdout, err := all.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, all.Start())
	started := bufio.NewScanner(stdout)
	for range c.peers {
		require.True(t, started.Scan())
	}

	for _, content := range []string{"hello", ""} {
		file := filepath.Join(c.dir, "file")
		require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
		id, err := c.command("put", file).Output()
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprintf("%x\n", sha256.Sum256([]byte(content))), string(id))
		blob, err := c.command("get", strings.TrimSpace(string(id))).Output()
		require.NoError(t, err)
		assert.Equal(t, content, string(blob))
	}
	assert.EqualError(t, c.command("get", strings.Repeat("0", 64)).Run(), "exit status 1")
	assert.EqualError(t, c.command("get", "nonsense").Run(), "exit status 2")

	require.NoError(t, all.Process.Signal(syscall.SIGTERM))
	assert.NoError(t, all.Wait())
}
