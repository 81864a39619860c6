package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

func TestKilledDaemonLosesNoAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	onEachStack(t, false, func(t *testing.T, c *cluster) {
		l := &load{t: t, client: c.client(msgr.Config{})}
		stop := l.run()
		l.progress()
		require.EqualError(t, c.signal(1, syscall.SIGKILL), "signal: killed")
		require.NoError(t, os.RemoveAll(c.dir(1))) // Its disk is lost too.
		l.progress()

		missed := l.acknowledged()
		c.start(1)
		c.awaitLog(1, "recovered")
		l.progress()
		stop()
		for _, id := range missed {
			require.FileExists(t, c.file(1, id), "the recovery left a chunk out")
		}
		l.verify(c)
	})
}

func TestRollingRestartFailsNoRequest(t *testing.T) {
	t.Parallel()
	onEachStack(t, false, func(t *testing.T, c *cluster) {
		// The client's retries would hide a daemon that does not drain. One that does answers
		// each call, or says that it did not run.
		noneCutOff := func(next msgr.CallFunc) msgr.CallFunc {
			return func(ctx context.Context, conn *msgr.Conn, request *msgr.Message) (*msgr.Message, error) {
				reply, err := next(ctx, conn, request)
				_, answered := errors.AsType[*msgr.RemoteError](err)
				if err != nil && !answered && t.Context().Err() == nil {
					assert.ErrorIs(t, err, msgr.ErrNotRun)
				}
				return reply, err
			}
		}
		l := &load{t: t, client: c.client(msgr.Config{WrapCall: noneCutOff})}
		stop := l.run()
		for n := range c.processes {
			l.progress()
			c.drain(n)
			l.progress()
			c.start(n)
			c.awaitLog(n, "recovered")
		}
		l.progress()
		stop()
		l.verify(c)
	})
}

func TestFourTimesCapacity(t *testing.T) {
	t.Parallel()
	onEachStack(t, false, overload)
}

// Without encryption a socket reads and writes the caller's own memory, which each deadline takes back.
func TestFourTimesCapacityWithNoCopies(t *testing.T) {
	t.Parallel()
	overload(t, startCluster(t, options{stack: "tcp", crc: true}))
}

func overload(t *testing.T, c *cluster) {
	l := &load{t: t, client: c.client(msgr.Config{})}

	// Four callers for each handler that the daemons have. All must be served, and that measures the capacity.
	const requests = 4 * 3 * handlers
	var callers sync.WaitGroup
	began := time.Now()
	for serial := range requests {
		callers.Go(func() { assert.NoError(t, l.writeAndRead(serial, 3*testenv.Patience)) })
	}
	callers.Wait()
	took := time.Since(began)

	// As many again arrive at four times that rate, whether or not earlier ones have ended. Most soon give up.
	var expired atomic.Int64
	began = time.Now()
	for serial := range requests {
		time.Sleep(time.Until(began.Add(took / 4 * time.Duration(serial) / requests)))
		callers.Go(func() {
			if serial%8 == 0 {
				assert.NoError(t, l.writeAndRead(serial, 3*testenv.Patience))
			} else if err := l.writeAndRead(serial, took/8); err != nil {
				assert.Contains(t, []msgr.Code{msgr.CodeDeadlineExceeded, msgr.CodeResourceExhausted}, msgr.CodeOf(err), err)
				expired.Add(1)
			}
		})
	}
	callers.Wait()
	t.Logf("%d requests took %v; at four times that rate, %d expired", requests, took, expired.Load())

	l.verify(c)
	assert.Zero(t, l.client.messenger.Stats().Faults, "overload cost a conn")
	for n := range c.processes {
		c.drain(n) // No handler is stuck.
	}
}

func TestCommands(t *testing.T) {
	t.Parallel()
	c := startCluster(t, options{stack: "tcp"})
	run := func(args ...string) (string, error) {
		output, err := c.command(args...).CombinedOutput()
		return string(output), err
	}
	save := func(content string) string {
		path := filepath.Join(t.TempDir(), "a chunk")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}

	for _, content := range []string{"", strings.Repeat("x", maxChunk)} {
		id := idOf([]byte(content))
		output, err := run("put", save(content))
		require.NoError(t, err, output)
		require.Equal(t, string(id)+"\n", output)
		for n := range 2 { // One good copy is enough.
			require.NoError(t, os.WriteFile(c.file(n, id), []byte("damage"), 0o600))
		}
		output, err = run("get", string(id))
		require.NoError(t, err, output)
		require.Equal(t, id, idOf([]byte(output)))
	}

	for complaint, args := range map[string][]string{
		"there is no chunk":     {"get", string(idOf([]byte("never written")))},
		"64 hexadecimal digits": {"get", "../../ca.key"},
		"at most 4194304 bytes": {"put", save(strings.Repeat("x", maxChunk+1))},
		"0, 1 or 2":             {"daemon", "3"},
	} {
		output, err := run(args...)
		assert.Error(t, err)
		assert.Contains(t, output, complaint)
	}
}

func TestLoneDaemonAcknowledgesNoWrite(t *testing.T) {
	t.Parallel()
	c := startCluster(t, options{stack: "tcp"})
	c.drain(1)
	c.drain(2)
	data := []byte("one copy is too few")
	request := &msgr.Message{Type: typeWrite, Front: []byte(idOf(data)), Data: data}
	_, err := call(patient(t), c.client(msgr.Config{}).messenger, c.options.daemons[0], request)
	require.ErrorIs(t, err, msgr.CodeUnavailable)
	require.ErrorContains(t, err, "no replica took the chunk")
	require.NotErrorIs(t, err, msgr.ErrNotRun)
}

func TestRecoveryWithoutAStreamIsRefused(t *testing.T) {
	t.Parallel()
	c := startCluster(t, options{stack: "tcp"})
	_, err := call(patient(t), c.client(msgr.Config{}).messenger, c.options.daemons[0], &msgr.Message{Type: typeRecover})
	require.ErrorIs(t, err, msgr.CodeInvalidArgument)
}
