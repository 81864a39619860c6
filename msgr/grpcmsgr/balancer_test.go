package grpcmsgr_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
)

// A replica is a server that takes a millisecond, and says who it is in its header.
type replica struct {
	*msgr.Messenger
	id, addr string
	calls    atomic.Int64
	hangs    atomic.Bool
	failure  atomic.Pointer[error]
}

func (r *replica) start(t *testing.T, stack msgr.Stack, config msgr.Config) {
	config.Dispatcher = newServer(&service{beforeUnary: func(ctx context.Context) error {
		r.calls.Add(1)
		if time.Sleep(time.Millisecond); r.hangs.Load() {
			<-ctx.Done()
		}
		if failure := r.failure.Load(); failure != nil {
			return *failure
		}
		return grpc.SetHeader(ctx, metadata.Pairs("replica", r.id))
	}})
	r.Messenger = startOn(t, stack, config)
	listen(t, r.Messenger, r.addr)
}

// startReplicas starts three, under synctest.
func startReplicas(t *testing.T, stack msgr.Stack, config func(id string) msgr.Config) (replicas []*replica, members map[string]peers.Peer) {
	members = map[string]peers.Peer{}
	for i := range 3 {
		r := &replica{id: fmt.Sprint("osd.", i), addr: fmt.Sprint("127.0.0.1:", 6800+i)}
		r.start(t, stack, config(r.id))
		replicas, members[r.id] = append(replicas, r), peers.Peer{Addr: r.addr}
	}
	return replicas, members
}

func byDefault(string) msgr.Config { return msgr.Config{} }

func dialSet(t *testing.T, m *msgr.Messenger, members map[string]peers.Peer, options ...grpcmsgr.ClientOption) (*grpcmsgr.Client, *peers.Set) {
	set := peers.New(m, peers.Config{})
	set.Update(members)
	cc, err := grpcmsgr.NewSetClient(set, options...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cc.Close()) })
	return cc, set
}

func useEveryKind(t *testing.T, cc grpc.ClientConnInterface, times int) {
	t.Helper()
	for range times {
		require.NoError(t, call(patient(t), cc))
		require.NoError(t, converse(patient(t), cc, 100))
		require.NoError(t, download(patient(t), cc, 100))
		require.NoError(t, download(patient(t), cc, 20_000))
	}
}

// The client is one of the servers too, and each has dialled it first.
func TestASetsServersShareTheCallsThroughRestartsWithEveryPolicy(t *testing.T) {
	for _, policy := range []msgr.Policy{msgr.LossyClient, msgr.LosslessClient, msgr.StatefulServer, msgr.LosslessPeer} {
		t.Run(policy.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				stack, authority := msgrtest.NewMemory(), authtest.NewAuthority(t)
				config := func(id string) msgr.Config {
					return msgr.Config{Policy: policy, Auth: mutualTLS(t, authority.Config(id))}
				}
				replicas, members := startReplicas(t, stack, config)
				for _, r := range replicas {
					members[r.id] = peers.Peer{Addr: r.addr, Identity: r.id}
					_, err := r.Reach(patient(t), replicas[0].addr)
					require.NoError(t, err)
				}
				cc, _ := dialSet(t, replicas[0].Messenger, members)
				useEveryKind(t, cc, 60)
				for _, r := range replicas {
					assert.Positive(t, r.calls.Load(), r.id)
				}

				for i, r := range replicas[1:] {
					if i == 0 {
						require.NoError(t, r.Shutdown(patient(t)))
					} else {
						require.NoError(t, r.Close())
						synctest.Wait()
					}
					began := time.Now()
					useEveryKind(t, cc, 10)
					assertCode(t, codes.Unavailable, call(patient(t), cc, grpcmsgr.Among(r.id)))
					assert.Less(t, time.Since(began), time.Second)

					time.Sleep(time.Minute)
					r.start(t, stack, config(r.id))
					assert.NoError(t, call(patient(t), cc, grpcmsgr.Among(r.id)))
				}
			})
		})
	}
}

func TestOnlyIdempotentMethodsAreHedged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack := msgrtest.NewMemory()
		replicas, members := startReplicas(t, stack, byDefault)
		m := startOn(t, stack, msgr.Config{})
		plain, _ := dialSet(t, m, members)
		hedged, set := dialSet(t, m, members, grpcmsgr.WithIdempotent(unaryMethod))
		useEveryKind(t, plain, 10)
		useEveryKind(t, hedged, 10)
		callAtOnce := func(cc grpc.ClientConnInterface) (failed int64) {
			var failures atomic.Int64
			var callers sync.WaitGroup
			for range 30 {
				callers.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), time.Second)
					defer cancel()
					var header metadata.MD
					var server peer.Peer
					r, err := pb.NewTestServiceClient(cc).UnaryCall(ctx, &request{Payload: payload(5000)}, grpc.Header(&header), grpc.Peer(&server))
					if err != nil {
						assertCode(t, codes.DeadlineExceeded, err)
						assert.NotErrorIs(t, err, msgr.ErrNotRun)
						failures.Add(1)
						return
					}
					assert.Equal(t, pattern[:5000], r.Payload.Body)
					assert.Equal(t, members[header.Get("replica")[0]].Addr, server.Addr.String())
				})
			}
			callers.Wait()
			return failures.Load()
		}
		total := func() int64 { return replicas[0].calls.Load() + replicas[1].calls.Load() + replicas[2].calls.Load() }

		replicas[0].hangs.Store(true)
		before := total()
		assert.Positive(t, callAtOnce(plain))
		assert.Equal(t, before+30, total())
		assert.Zero(t, callAtOnce(hedged))
		assert.Positive(t, set.Stats()[0].Hedges)

		replicas[0].hangs.Store(false)
		missing := status.Error(codes.NotFound, "no such object")
		for _, r := range replicas {
			r.failure.Store(&missing)
		}
		before = total()
		assert.Equal(t, missing.Error(), call(patient(t), hedged).Error())
		assert.Equal(t, before+1, total())
	})
}

func TestASetWithNoServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack := msgrtest.NewMemory()
		cc, set := dialSet(t, startOn(t, stack, msgr.Config{}), nil)
		unavailable := func(text string) {
			t.Helper()
			for _, err := range []error{call(patient(t), cc), converse(patient(t), cc, 1), download(patient(t), cc, 1)} {
				assertCode(t, codes.Unavailable, err)
				assert.ErrorIs(t, err, msgr.ErrNotRun)
				assert.ErrorContains(t, err, text)
			}
		}
		unavailable("no server")
		set.Update(map[string]peers.Peer{"osd.1": {Addr: "127.0.0.1:6801"}})
		unavailable("osd.1: ")
		assert.ErrorIs(t, call(patient(t), cc, grpcmsgr.Among("osd.9")), peers.ErrUnknownPeer)
		assertCode(t, codes.Unavailable, call(patient(t), cc, grpcmsgr.Among()))

		var waiting sync.WaitGroup
		waiting.Go(func() { assert.NoError(t, call(patient(t), cc, grpc.WaitForReady(true))) })
		waiting.Go(func() { assert.NoError(t, converse(patient(t), cc, 1, grpc.WaitForReady(true))) })
		time.Sleep(10 * time.Second)
		startReplicas(t, stack, byDefault)
		waiting.Wait()

		stream := openDuplex(patient(t), t, cc)
		require.NoError(t, cc.Close())
		_, err := stream.Recv()
		assertCode(t, codes.Canceled, err)
		assertCode(t, codes.Canceled, call(patient(t), cc))
	})
}

func TestOptionsThatASetCannotTakeAreRefused(t *testing.T) {
	m := start(t, msgr.Config{})
	set := peers.New(m, peers.Config{})
	_, err := grpcmsgr.NewSetClient(set, grpcmsgr.WithIdempotent("Get"))
	assert.ErrorContains(t, err, "full names")
	single := dialFrom(t, m, serve(t, newServer(&service{})))
	_, err = grpcmsgr.NewSetClient(set, grpcmsgr.WithFallback(single))
	assert.ErrorContains(t, err, "one address")
	assert.ErrorContains(t, call(patient(t), single, grpcmsgr.Among("osd.1")), "NewSetClient")
}
