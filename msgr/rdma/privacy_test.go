//go:build linux

package rdma

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
)

// peersMappings counts the files of pools that are mapped as a peer maps them.
func peersMappings(t *testing.T) (n int) {
	maps, err := os.ReadFile("/proc/self/maps")
	assert.NoError(t, err)
	for line := range strings.Lines(string(maps)) {
		if strings.Contains(line, " r--s ") && strings.Contains(line, "memfd:chunkpool") {
			n++
		}
	}
	return n
}

// withAuth has the least that Config.Auth can hold.
func withAuth(config msgr.Config) msgr.Config {
	config.Auth, config.Mode = []msgr.Auth{msgr.AuthNone()}, msgr.ModePreferSecure
	return config
}

func TestAPeerMapsThePoolOnlyWithoutAuth(t *testing.T) {
	for name, stack := range map[string]msgr.Stack{
		"Alone":     onSHM,
		"Fallback":  Stack{Fallback: true},
		"Multipath": multipath.Stack{Stacks: map[string]msgr.Stack{"shm": onSHM}},
	} {
		for kind, configure := range map[string]func(msgr.Config) msgr.Config{"Auth": withAuth, "None": func(c msgr.Config) msgr.Config { return c }} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				_, addr := newMessenger(t, stack, configure(msgr.Config{Loops: 2, Dispatcher: echo}))
				client, _ := newMessenger(t, stack, configure(msgr.Config{}))
				conn, err := client.Connect(addr)
				require.NoError(t, err)
				for _, size := range []int{1, 20 << 10, 3 << 20} {
					data := noise(size)
					reply, err := conn.Call(t.Context(), &msgr.Message{Data: data})
					require.NoError(t, err)
					assert.True(t, bytes.Equal(data, reply.Data))
					reply.Release()
				}
				assert.Equal(t, "shm", conn.Stats().Socket.Provider)
				assert.Equal(t, kind == "None", peersMappings(t) > 0)
			})
		}
	}
}

func TestAChunkOfAPrivatePoolIsCopiedWhoeverSendsIt(t *testing.T) {
	owner := newNode(t, private{onSHM})
	client, server := newPair(t, onSHM)
	data := noise(1 << 20)
	client.send(owner.buffer(data).AsBulk())
	server.expect(data)
	assert.Zero(t, peersMappings(t))
}

func TestAuthRefusesAPoolThatPeersCanRead(t *testing.T) {
	client, server := newPair(t, onSHM)
	client.transfer(server, noise(1<<20))
	_, err := msgr.New(onSHM, withAuth(msgr.Config{Pool: client.host.Pool}))
	assert.ErrorContains(t, err, "Config.Pool cannot be one that a messenger with none has used")
}

func TestASharedPoolsMemoryFollowsItsLoad(t *testing.T) {
	client, server := newPlainNode(t, onSHM).connect(newPlainNode(t, onSHM))
	data := noise(5 << 20) // Each has a file to itself.
	var burst []chunkpool.Buf
	for range 3 {
		burst = append(burst, client.buffer(data).AsBulk())
	}
	client.send(burst...)
	for range burst {
		server.expect(data)
	}
	require.Equal(t, len(burst), peersMappings(t))
	assert.Eventually(t, func() bool {
		client.host.Pool.Trim()
		return peersMappings(t) == 0
	}, testenv.Patience, time.Millisecond)
	client.transfer(server, data)
}
