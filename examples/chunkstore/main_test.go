package main

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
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

// The troubles come one after another, each under load. After each, every replica must be made whole.
func TestNoRequestFailsAndNoWriteIsLost(t *testing.T) {
	t.Parallel()
	onEachStack(t, func(t *testing.T, c *cluster) {
		// Hedges would hide a daemon that does not drain. One that does answers each call, or says that it did not run.
		var draining atomic.Bool
		noneCutOff := func(next msgr.CallFunc) msgr.CallFunc {
			return func(ctx context.Context, conn *msgr.Conn, request *msgr.Message) (*msgr.Message, error) {
				reply, err := next(ctx, conn, request)
				_, answered := errors.AsType[*msgr.RemoteError](err)
				if err != nil && !answered && draining.Load() && ctx.Err() == nil {
					assert.ErrorIs(t, err, msgr.ErrNotRun)
				}
				return reply, err
			}
		}
		l := &load{t: t, client: c.client(msgr.Config{WrapCall: noneCutOff})}
		through := func(trouble string, begin func() (mend func())) {
			t.Log(trouble)
			stop := l.run()
			l.progress()
			mend := begin()
			l.progress()
			mend()
			l.progress()
			stop()
			l.awaitRepair(c)
		}

		through("a rolling restart", func() func() {
			draining.Store(true)
			for n := range daemons {
				c.drain(n)
				l.progress()
				c.start(n)
				c.awaitLog(n, "serving")
			}
			return func() { draining.Store(false) }
		})
		through("a disk that hangs", func() func() {
			mend := l.hang(c, 2)
			for range 4 { // Until it has no handler left.
				l.progress()
			}
			return mend
		})
		through("a disk that fails its writes", func() func() {
			staging := filepath.Join(c.dir(3), "staging")
			require.NoError(t, os.Rename(staging, staging+".away"))
			return func() { require.NoError(t, os.Rename(staging+".away", staging)) }
		})
		through("SIGSTOP", func() func() {
			c.signal(4, syscall.SIGSTOP)
			return func() { c.signal(4, syscall.SIGCONT) }
		})
		through("a new member in place of an old", func() func() {
			c.setMembers(1, daemons+1)
			c.start(daemons)
			c.awaitLog(daemons, "serving")
			for n := range daemons {
				c.signal(n, syscall.SIGHUP)
				c.awaitLog(n, nameOf(daemons))
			}
			l.client.Update(c.options.members)
			return func() { c.drain(0) }
		})
		through("kill -9, and the loss of its disk", func() func() {
			c.signal(1, syscall.SIGKILL)
			require.EqualError(t, c.processes[1].cmd.Wait(), "signal: killed")
			require.NoError(t, os.RemoveAll(c.dir(1)))
			return func() { c.start(1) }
		})
		l.verify(c)
	})
}

func TestFourTimesCapacity(t *testing.T) {
	t.Parallel()
	overload(t, startCluster(t, options{stack: "rdma"}))
}

// Without encryption a socket reads and writes the caller's own memory, which each deadline takes back.
func TestFourTimesCapacityWithNoCopies(t *testing.T) {
	t.Parallel()
	overload(t, startCluster(t, options{stack: "tcp", crc: true}))
}

func overload(t *testing.T, c *cluster) {
	l := &load{t: t, client: c.client(msgr.Config{})}

	// Four callers for each write that the disks can take at once. All must be served, and that measures the capacity.
	const requests = 4 * daemons * handlers / copies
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
				assert.Contains(t, []msgr.Code{msgr.CodeDeadlineExceeded, msgr.CodeResourceExhausted, msgr.CodeUnavailable}, msgr.CodeOf(err), err)
				expired.Add(1)
			}
		})
	}
	callers.Wait()
	t.Logf("%d requests took %v; at four times that rate, %d expired", requests, took, expired.Load())

	l.verify(c)
	assert.Zero(t, l.client.Messenger().Stats().Faults, "overload cost a conn")
	for n := range daemons {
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

	c.awaitLog(0, "caught up")
	l := &load{t: t, client: c.client(msgr.Config{})}
	for _, content := range []string{"", strings.Repeat("x", maxChunk)} {
		id := idOf([]byte(content))
		output, err := run("put", save(content))
		require.NoError(t, err, output)
		require.Equal(t, string(id)+"\n", output)
		l.acked = append(l.acked[:0], id)
		l.awaitRepair(c)
		for _, name := range l.client.replicas(id)[:2] { // One good copy is enough.
			require.NoError(t, os.WriteFile(c.file(name, id), []byte("damage"), 0o600))
		}
		output, err = run("get", string(id))
		require.NoError(t, err, output)
		require.Equal(t, id, idOf([]byte(output)))
	}

	for complaint, args := range map[string][]string{
		"no such file":          {"get", string(idOf([]byte("never written")))},
		"64 hexadecimal digits": {"get", "../../ca.key"},
		"at most 4194304 bytes": {"put", save(strings.Repeat("x", maxChunk+1))},
		"has no such daemon":    {"daemon", "osd.9"},
	} {
		output, err := run(args...)
		assert.Error(t, err)
		assert.Contains(t, output, complaint)
	}
}

func TestARequestOutlivesAMemberThatLeavesAsItIsChosen(t *testing.T) {
	t.Parallel()
	c := startCluster(t, options{stack: "tcp"})
	client, data := c.client(msgr.Config{}), []byte("a member leaves")
	members := maps.Clone(c.options.members)
	chooseTooSoon := func(id chunkID) []string {
		chosen := client.replicas(id)
		if len(members) == daemons {
			delete(members, chosen[0])
			client.Update(members)
		}
		return chosen
	}
	_, err := ask(patient(t), client.First, chooseTooSoon, 1, &msgr.Message{Type: typeWrite, Front: []byte(idOf(data)), Data: data})
	require.NoError(t, err)
}

func TestOneCopyIsTooFew(t *testing.T) {
	t.Parallel()
	c := startCluster(t, options{stack: "tcp"})
	client, data := c.client(msgr.Config{}), []byte("one copy is too few")
	for n := range daemons {
		if slices.Contains(client.replicas(idOf(data))[1:], nameOf(n)) {
			c.drain(n)
		}
	}
	_, err := client.put(patient(t), data)
	require.ErrorIs(t, err, msgr.CodeUnavailable)
	require.ErrorContains(t, err, "of 2 replies")
	require.NotErrorIs(t, err, msgr.ErrNotRun)
}
