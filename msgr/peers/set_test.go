package peers_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func TestEveryWayWorksOnEveryStackBesideADeadAndAHungPeer(t *testing.T) {
	stacks := map[string]msgr.Stack{"tcp": tcp.Stack{}, "shm": rdma.Stack{Provider: rdma.SHM}, "multipath": multipath.Stack{}}
	for name, stack := range stacks {
		for _, p := range everyPolicy[:3] {
			t.Run(name+"/"+p.client.String(), func(t *testing.T) {
				c := startCluster(t, stack, 5, p)
				c.daemons[0].addr = deadAddr(t)
				c.Update(membersOf(c.daemons...))
				for _, call := range everyWay {
					c.mustRun(call, 4, 3)
				}

				c.daemons[1].take(hung)
				data := make([]byte, 100*kib)
				for range 5 {
					replies, err := c.First(patient(t), c.ids, 3, same(data))
					require.NoError(t, err)
					require.Equal(t, 3, count(replies[2:]))
					replies, err = c.Quorum(patient(t), c.ids, 3, same(data))
					require.NoError(t, err)
					require.Equal(t, data, replies[4].Data)
				}
			})
		}
	}
}

func TestBadArgumentsFailAtOnceAndSendNothing(t *testing.T) {
	simulate(t, 3, lossy, func(t *testing.T, c *cluster) {
		ctx, stranger := patient(t), []string{"osd.0", "osd.9"}
		check := func(err, want error, text string) {
			t.Helper()
			assert.ErrorIs(t, err, want)
			assert.ErrorIs(t, err, msgr.ErrNotRun)
			assert.NotErrorIs(t, err, msgr.CodeNotFound)
			assert.ErrorContains(t, err, text)
		}
		_, err := c.Call(ctx, "osd.9", &msgr.Message{})
		check(err, peers.ErrUnknownPeer, `"osd.9"`)
		_, err = c.Any(ctx, stranger, &msgr.Message{})
		check(err, peers.ErrUnknownPeer, `"osd.9"`)
		_, err = c.OpenStream(ctx, nil, &msgr.Message{})
		check(err, msgr.CodeInvalidArgument, "number of ids")

		oneInto := &msgr.Message{Into: chunkpool.Lend(make([]byte, 1), nil)}
		for _, gather := range []func(context.Context, []string, int, func(int) *msgr.Message) ([]*msgr.Message, error){c.First, c.Quorum} {
			_, err = gather(ctx, stranger, 1, same(nil))
			check(err, peers.ErrUnknownPeer, `"osd.9"`)
			_, err = gather(ctx, c.ids, 4, same(nil))
			check(err, msgr.CodeInvalidArgument, "k is 4")
			_, err = gather(ctx, c.ids, 0, same(nil))
			check(err, msgr.CodeInvalidArgument, "k is 0")
			_, err = gather(ctx, []string{"osd.1", "osd.1"}, 2, same(nil))
			check(err, msgr.CodeInvalidArgument, "twice")
			_, err = gather(ctx, c.ids, 2, func(int) *msgr.Message { return nil })
			check(err, msgr.CodeInvalidArgument, "returned nil")
			_, err = gather(ctx, c.ids, 2, func(int) *msgr.Message { return oneInto })
			check(err, msgr.CodeInvalidArgument, "the same Into")
			_, err = gather(within(t, 0), c.ids, 2, same(nil))
			check(err, context.DeadlineExceeded, "deadline")
		}

		c.Update(map[string]peers.Peer{"osd.0": {Addr: "no port"}})
		_, err = c.Call(ctx, "osd.0", &msgr.Message{})
		check(err, msgr.ErrNotRun, "no port")
		synctest.Wait()
		assert.Zero(t, c.requests())
		assert.Panics(t, func() { peers.New(c.client, peers.Config{StragglerBytes: -1}) })
	})
}

func TestAnErrorSaysWhatHappenedAtEachPeer(t *testing.T) {
	simulate(t, 3, lossy, func(t *testing.T, c *cluster) {
		for _, d := range c.daemons {
			d.fail(fs.ErrNotExist)
		}
		err := c.first(patient(t))
		assert.ErrorIs(t, err, fs.ErrNotExist)
		assert.Equal(t, msgr.CodeNotFound, msgr.CodeOf(err))
		assert.ErrorAs(t, err, new(*msgr.Error))

		c.daemons[1].kill()
		err = c.first(patient(t))
		assert.NotErrorIs(t, err, msgr.CodeNotFound, "the dead one may have it")
		assert.NotErrorIs(t, err, fs.ErrNotExist)
		assert.NotErrorIs(t, err, msgr.ErrNotRun)
		assert.Equal(t, msgr.CodeUnavailable, msgr.CodeOf(err))
		assert.Regexp(t, `osd\.0: .*does not exist.*; osd\.1: .*connection refused; osd\.2: .*does not exist`, err.Error())
		each, _ := errors.AsType[*peers.Error](err)
		require.Len(t, each.Failures, 3)
		assert.ErrorIs(t, each.Failures[1].Err, syscall.ECONNREFUSED)

		c.daemons[0].take(hung)
		c.daemons[2].handle(c.daemons[2].answer)
		replies, err := c.Quorum(within(t, time.Second), c.ids, 2, same(nil))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "1 of 2 replies: osd.0: context deadline exceeded; osd.1: ")
		assert.Equal(t, "osd.2", string(replies[2].Front))
		assert.Empty(t, c.takeMissed(), "the error has said it")
	})
}

func TestUpdateFailsNoCallThatHadBegun(t *testing.T) {
	withEveryPolicy(t, 3, func(t *testing.T, c *cluster) {
		moved := c.addDaemon()
		c.ids = c.ids[:3]
		c.allTake(time.Second)
		var calls sync.WaitGroup
		for _, call := range everyWay {
			calls.Go(func() { c.mustRun(call, 2, 1) })
		}
		synctest.Wait()
		c.Update(map[string]peers.Peer{"osd.0": {Addr: moved.addr}})
		calls.Wait()

		reply, err := c.Call(patient(t), "osd.0", &msgr.Message{})
		require.NoError(t, err)
		assert.Equal(t, moved.id, string(reply.Front))
		_, err = c.Any(patient(t), c.ids, &msgr.Message{})
		assert.ErrorIs(t, err, peers.ErrUnknownPeer)
		assert.Equal(t, []string{"osd.0"}, c.IDs())
		assert.Empty(t, c.takeMissed())

		c.Update(map[string]peers.Peer{"osd.0": {Addr: moved.addr}, "osd.1": {Addr: moved.addr}})
		assert.Equal(t, uint64(1), c.Stats()[0].Calls, "one that stays keeps what is known of it")
	})
}

func TestAPeerGetsNothingUnlessItProvesItsIdentity(t *testing.T) {
	for _, policy := range []msgr.Policy{msgr.LossyClient, msgr.LosslessPeer} {
		t.Run(policy.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				stack, authority := msgrtest.NewMemory(), authtest.NewAuthority(t)
				startAs := func(name, addr string) *daemon {
					auth, err := mtls.New(authority.Config(name))
					require.NoError(t, err)
					d := &daemon{id: name}
					d.messenger = start(t, stack, msgr.Config{Auth: []msgr.Auth{auth}, Policy: policy, Dispatcher: d})
					d.addr = listen(t, d.messenger, addr)
					return d
				}
				self, other := startAs("osd.0", "127.0.0.1:6800"), startAs("osd.1", "127.0.0.1:6801")
				set := peers.New(self.messenger, peers.Config{})
				set.Update(map[string]peers.Peer{
					"self": {Addr: self.addr, Identity: "osd.0"}, "not self": {Addr: self.addr, Identity: "osd.7"},
					"other": {Addr: other.addr, Identity: "osd.1"}, "not other": {Addr: other.addr, Identity: "osd.7"},
				})
				call := func(id string) error {
					_, err := set.Call(patient(t), id, &msgr.Message{})
					return err
				}
				for _, id := range []string{"not self", "not other"} {
					err := call(id)
					assert.ErrorIs(t, err, peers.ErrWrongIdentity)
					assert.ErrorIs(t, err, msgr.ErrNotRun)
					assert.ErrorContains(t, err, `should be "osd.7", and is "osd.`)
				}
				assert.Zero(t, self.begun.Load()+other.begun.Load())
				assert.NoError(t, call("self"))
				assert.NoError(t, call("other"))

				require.NoError(t, other.messenger.Close())
				usurper := startAs("osd.2", other.addr)
				for range 3 {
					assert.Error(t, call("other"))
					time.Sleep(time.Second)
				}
				assert.ErrorIs(t, call("other"), peers.ErrWrongIdentity)
				assert.Zero(t, usurper.begun.Load())
			})
		})
	}
}

func TestAnIdentityNeedsAuth(t *testing.T) {
	simulate(t, 1, lossy, func(t *testing.T, c *cluster) {
		c.Update(map[string]peers.Peer{"osd.0": {Addr: c.daemons[0].addr, Identity: "osd.0"}})
		for _, call := range everyWay {
			assert.ErrorContains(t, call(c, patient(t)), "has proved nothing: see msgr.Config.Auth")
		}
		assert.Zero(t, c.requests())
	})
}

// A primary with one slot writes to itself and to a replica, which calls it back.
func TestAHandlersCallsKeepItsDepthAndLeaveItsMetadataBehind(t *testing.T) {
	simulate(t, 2, lossy, func(t *testing.T, c *cluster) {
		const typeWrite = 1
		var set *peers.Set
		primary := start(t, c.stack, msgr.Config{Dispatcher: msgr.Concurrent(1, msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
			if m.Type == typeWrite {
				forwarded := *m
				forwarded.Type = 0
				if _, err := set.Quorum(ctx, set.IDs(), 2, func(int) *msgr.Message { return &forwarded }); err != nil {
					return err
				}
			}
			return m.Reply(ctx, &msgr.Message{})
		}))})
		set = peers.New(primary, peers.Config{})
		members := membersOf(c.daemons...)
		members["primary"] = peers.Peer{Addr: listen(t, primary, "127.0.0.1:7000")}
		set.Update(members)
		c.Update(members)

		straggler, arrived := c.daemons[1], make(chan string, 1)
		straggler.take(5 * time.Second)
		straggler.handle(func(ctx context.Context, m *msgr.Message) error {
			assert.Empty(t, m.Metadata)
			arrived <- string(m.Data[:5])
			return straggler.answer(ctx, m)
		})
		data := append([]byte("chunk"), make([]byte, 100*kib)...)
		_, err := c.Call(within(t, time.Second), "primary", &msgr.Message{Type: typeWrite, Data: data, Metadata: msgr.Metadata{"token": {"secret"}}})
		require.NoError(t, err)
		assert.Equal(t, "chunk", testenv.Receive(t, arrived))
	})
}

func TestAFastHandlerIsToldThatItCannotWait(t *testing.T) {
	simulate(t, 3, lossy, func(t *testing.T, c *cluster) {
		c.client = start(t, c.stack, msgr.Config{Dispatcher: msgr.Fast(msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
			for name, call := range everyWay {
				assert.ErrorContains(t, call(c, ctx), "cannot wait", name)
			}
			return m.Reply(ctx, &msgr.Message{})
		}))})
		c.configure(peers.Config{})
		conn, err := c.daemons[0].messenger.Connect(listen(t, c.client, "127.0.0.1:7000"))
		require.NoError(t, err)
		for range 2 { // With no conns, and with them.
			_, err = conn.Call(patient(t), &msgr.Message{})
			require.NoError(t, err)
			c.connect()
		}
	})
}

func TestAnyAllocatesNoMoreThanACall(t *testing.T) {
	if testenv.Race() {
		t.Skip("the race detector makes sync.Pool drop items")
	}
	set, ids, conns := startEchoes(t, tcp.Stack{}, 3)
	request, ctx := &msgr.Message{}, t.Context()
	plain := testing.AllocsPerRun(1000, func() { _, _ = conns[0].Call(ctx, request) })
	assert.LessOrEqual(t, testing.AllocsPerRun(1000, func() { _, _ = set.Any(ctx, ids, request) }), plain)
	assert.LessOrEqual(t, testing.AllocsPerRun(1000, func() { _, _ = set.Call(ctx, ids[0], request) }), plain)
	assert.Zero(t, set.Stats()[0].Errors)
}

// deadAddr returns an address that refuses, and that no other test can take meanwhile.
func deadAddr(t *testing.T) string {
	held, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = held.Close() })
	return fmt.Sprint("127.0.0.2:", held.Addr().(*net.TCPAddr).Port)
}
