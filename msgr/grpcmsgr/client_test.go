package grpcmsgr_test

import (
	"context"
	"crypto/x509"
	"fmt"
	"io"
	"math/big"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
)

func onEachPolicy(t *testing.T, test func(t *testing.T, client, server msgr.Policy)) {
	for _, p := range [][2]msgr.Policy{
		{msgr.LossyClient, msgr.StatelessServer}, {msgr.LosslessClient, msgr.StatefulServer}, {msgr.LosslessPeer, msgr.LosslessPeer},
	} {
		t.Run(p[0].String(), func(t *testing.T) { test(t, p[0], p[1]) })
	}
}

// ownAddr is an address on which other packages' tests do not bind ports, so one that is
// free stays so.
const ownAddr = "127.0.15.1:0"

func forOwnAddr(c *x509.Certificate) { c.IPAddresses = []net.IP{{127, 0, 15, 1}} }

func unusedAddr(t *testing.T) string {
	m := start(t, msgr.Config{})
	defer m.Close()
	return listen(t, m, ownAddr)
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, testenv.Patience, time.Millisecond, what)
}

func TestTargets(t *testing.T) {
	addr, m := serve(t, newServer(&service{})), start(t, msgr.Config{})
	for _, target := range []string{addr, "dns:///" + addr, "passthrough:///" + addr, "v2:" + addr, "[v2:" + addr + "/0]", " dns:///" + addr + "\n"} {
		assert.NoError(t, call(patient(t), dialFrom(t, m, target)), target)
	}
	if own, err := m.Listen("[::1]:0"); err == nil { // A zone is not valid in grpc-go's own targets.
		dialFrom(t, m, fmt.Sprint("[::1%lo]:", own.Port()))
	}
	for _, target := range []string{"", "no-port", "xds:///store", "unix:/run/store.sock", "dns://192.0.2.1/store:6800"} {
		_, err := grpcmsgr.NewClient(m, target)
		assert.ErrorContains(t, err, target)
	}
}

func TestOnlyWaitForReadyWaitsForAServerThatIsNotThere(t *testing.T) {
	onEachPolicy(t, func(t *testing.T, client, server msgr.Policy) {
		addr := unusedAddr(t)
		cc := dialFrom(t, start(t, msgr.Config{Policy: client}), addr)
		for _, err := range []error{call(patient(t), cc), converse(patient(t), cc, 1), download(patient(t), cc, 1)} {
			assertCode(t, codes.Unavailable, err)
			assert.ErrorIs(t, err, syscall.ECONNREFUSED)
		}
		short, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		err := call(short, cc, grpc.WaitForReady(true))
		assertCode(t, codes.DeadlineExceeded, err)
		assert.ErrorIs(t, err, syscall.ECONNREFUSED)

		results := make(chan error)
		go func() { results <- call(patient(t), cc, grpc.WaitForReady(true)) }()
		go func() { results <- converse(patient(t), cc, 1, grpc.WaitForReady(true)) }()
		assertCode(t, codes.Unavailable, call(patient(t), cc))
		listen(t, start(t, msgr.Config{Dispatcher: newServer(&service{}), Policy: server}), addr)
		assert.NoError(t, testenv.Receive(t, results))
		assert.NoError(t, testenv.Receive(t, results))
		assert.NoError(t, call(patient(t), cc))
	})
}

func TestACallThatMayHaveRunIsNotRepeated(t *testing.T) {
	var runs atomic.Int32
	started := make(chan struct{})
	proxy := testproxy.Start(t, serve(t, newServer(&service{beforeUnary: func(ctx context.Context) error {
		if runs.Add(1) == 1 {
			close(started)
			<-ctx.Done()
		}
		return nil
	}})), testproxy.Config{})
	cc := dial(t, proxy.Addr().String())
	go func() {
		<-started
		proxy.Cut()
	}()
	err := call(patient(t), cc, grpc.WaitForReady(true))
	assertCode(t, codes.Unavailable, err)
	assert.NotErrorIs(t, err, msgr.ErrNotRun)
	assert.EqualValues(t, 1, runs.Load())
	assert.NoError(t, call(patient(t), cc), "the client outlives its conn")
}

func TestALosslessClientOutlivesItsServersCrash(t *testing.T) {
	started := make(chan struct{})
	crashing := start(t, msgr.Config{Policy: msgr.StatefulServer, Dispatcher: newServer(&service{beforeUnary: func(ctx context.Context) error {
		close(started)
		<-ctx.Done()
		return nil
	}})})
	addr := listen(t, crashing, ownAddr)
	cc := dialFrom(t, start(t, msgr.Config{Policy: msgr.LosslessClient}), addr)
	result := make(chan error)
	go func() { result <- call(patient(t), cc) }()
	testenv.Receive(t, started)
	require.NoError(t, crashing.Close())

	listen(t, start(t, msgr.Config{Policy: msgr.StatefulServer, Dispatcher: newServer(&service{})}), addr)
	assertCode(t, codes.Unavailable, testenv.Receive(t, result))
	assert.NoError(t, call(patient(t), cc))
	assert.NoError(t, converse(patient(t), cc, 1))
}

func TestARollingRestartFailsNoRequest(t *testing.T) {
	onEachPolicy(t, func(t *testing.T, client, policy msgr.Policy) {
		var ran, succeeded atomic.Int64
		server := newServer(&service{},
			grpcmsgr.UnaryInterceptor(func(ctx context.Context, r any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
				ran.Add(1)
				return handler(ctx, r)
			}),
			grpcmsgr.StreamInterceptor(func(s any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
				ran.Add(1)
				return handler(s, stream)
			}))
		config := msgr.Config{Dispatcher: server, Policy: policy}
		m := start(t, config)
		addr := listen(t, m, ownAddr)
		cc := dialFrom(t, start(t, msgr.Config{Policy: client}), addr, grpcmsgr.WithRestartWait(testenv.Patience))

		var callers sync.WaitGroup
		var isOver atomic.Bool
		stop := func() {
			isOver.Store(true)
			callers.Wait()
		}
		defer stop()
		ctx := patient(t)
		for range 3 {
			for _, run := range []func() error{
				func() error { return call(ctx, cc) },
				func() error { return converse(ctx, cc, 10) },
				func() error { return download(ctx, cc, 10) },
				func() error { return download(ctx, cc, 20<<10) },
			} {
				callers.Go(func() {
					for !isOver.Load() && assert.NoError(t, run()) {
						succeeded.Add(1)
					}
				})
			}
		}
		progress := func() {
			goal := succeeded.Load() + 100
			eventually(t, "requests succeed", func() bool { return succeeded.Load() > goal || t.Failed() })
		}
		for range 5 {
			progress()
			require.NoError(t, m.Shutdown(ctx))
			m = start(t, config)
			listen(t, m, addr)
		}
		progress()
		stop()
		assert.Equal(t, succeeded.Load(), ran.Load(), "each ran once")
	})
}

func TestNewCallsGoToTheNextServerWhileTheLastOneDrains(t *testing.T) {
	old := start(t, msgr.Config{Dispatcher: newServer(&service{})})
	addr := listen(t, old, ownAddr)
	cc := dial(t, addr, grpcmsgr.WithRestartWait(testenv.Patience))
	stream := openDuplex(patient(t), t, cc)
	require.NoError(t, stream.Send(&streamRequest{Payload: payload(1)}))
	_, err := stream.Header()
	require.NoError(t, err)

	shutDown := make(chan error)
	go func() { shutDown <- old.Shutdown(patient(t)) }()
	var hasServed atomic.Bool
	next := start(t, msgr.Config{Dispatcher: newServer(&service{beforeUnary: func(context.Context) error {
		hasServed.Store(true)
		return nil
	}})})
	eventually(t, "the port is free", func() bool {
		_, err := next.Listen(addr)
		return err == nil
	})
	for !hasServed.Load() {
		require.NoError(t, call(patient(t), cc))
	}
	require.NoError(t, stream.CloseSend())
	assert.NoError(t, receiveOne(stream, 1))
	assert.NoError(t, testenv.Receive(t, shutDown))
}

func TestAServerThatDoesNotComeBackIsUnavailable(t *testing.T) {
	m := start(t, msgr.Config{Dispatcher: newServer(&service{})})
	cc := dial(t, listen(t, m, ownAddr), grpcmsgr.WithRestartWait(50*time.Millisecond))
	require.NoError(t, call(patient(t), cc))
	require.NoError(t, m.Shutdown(patient(t)))
	ctx := patient(t)
	assertCode(t, codes.Unavailable, call(ctx, cc))
	assert.NoError(t, ctx.Err())
}

func TestCloseCancelsEverythingAndLeavesNothing(t *testing.T) {
	testenv.NoLeaks(t)
	steps := make(chan struct{}, 4)
	wait := func(ctx context.Context) error {
		steps <- struct{}{}
		<-ctx.Done()
		steps <- struct{}{}
		return ctx.Err()
	}
	m := start(t, msgr.Config{})
	cc := dialFrom(t, m, serve(t, newServer(&service{beforeUnary: wait, duplex: func(s duplexServer) error { return wait(s.Context()) }})))
	nowhere := dialFrom(t, m, unusedAddr(t))
	results := make(chan error)
	go func() { results <- call(patient(t), cc) }()
	go func() { results <- converse(patient(t), cc, 1) }()
	go func() { results <- call(patient(t), nowhere, grpc.WaitForReady(true)) }()
	testenv.Receive(t, steps)
	testenv.Receive(t, steps)

	require.NoError(t, cc.Close())
	require.NoError(t, nowhere.Close())
	for range 3 {
		assertCode(t, codes.Canceled, testenv.Receive(t, results))
	}
	testenv.Receive(t, steps)
	testenv.Receive(t, steps)
	assertCode(t, codes.Canceled, call(patient(t), cc))
	eventually(t, "no conn is left", func() bool { return len(m.Conns()) == 0 })
}

func TestAClientOfAClosedMessengerDoesNotWait(t *testing.T) {
	testenv.NoLeaks(t)
	m := start(t, msgr.Config{})
	cc, err := grpcmsgr.NewClient(m, serve(t, newServer(&service{})))
	require.NoError(t, err)
	require.NoError(t, call(patient(t), cc))
	require.NoError(t, m.Close())
	err = call(patient(t), cc, grpc.WaitForReady(true))
	assertCode(t, codes.Unavailable, err)
	assert.ErrorIs(t, err, msgr.ErrClosed)
}

func TestAMessengerWithNoServerIsUnimplemented(t *testing.T) {
	cc := dial(t, serve(t, nil), grpcmsgr.WithDefaultCallOptions(grpc.WaitForReady(true)))
	assertCode(t, codes.Unimplemented, call(patient(t), cc))
	assertCode(t, codes.Unimplemented, converse(patient(t), cc, 1))
	assertCode(t, codes.Unimplemented, download(patient(t), cc, 1))
}

func TestACancelledStreamNeverSeemsCompleteToItsHandler(t *testing.T) {
	steps := make(chan error)
	s := &service{duplex: func(stream duplexServer) error {
		steps <- nil
		_, err := stream.Recv()
		steps <- err
		return nil
	}}
	cc := dial(t, serve(t, newServer(s)))
	for range 100 {
		ctx, cancel := context.WithCancel(patient(t))
		stream := openDuplex(ctx, t, cc)
		_ = testenv.Receive(t, steps)
		cancel()
		require.NoError(t, stream.CloseSend())
		assertCode(t, codes.Canceled, testenv.Receive(t, steps))
	}
}

func TestAnErrorSaysWhetherItsCallDidNotRun(t *testing.T) {
	fail := func(ctx context.Context) error { return call(ctx, dial(t, unusedAddr(t))) }
	addr := serve(t, newServer(&service{beforeUnary: fail, duplex: func(s duplexServer) error { return fail(s.Context()) }}))
	cc, closed, nowhere := dial(t, addr), dial(t, addr), dial(t, unusedAddr(t))
	require.NoError(t, closed.Close())
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		ctx    context.Context
		cc     grpc.ClientConnInterface
		option grpc.CallOption
		code   codes.Code
	}{
		"no server":      {patient(t), nowhere, grpc.EmptyCallOption{}, codes.Unavailable},
		"no service":     {patient(t), dial(t, serve(t, grpcmsgr.NewServer())), grpc.EmptyCallOption{}, codes.Unimplemented},
		"no dispatcher":  {patient(t), dial(t, serve(t, nil)), grpc.EmptyCallOption{}, codes.Unimplemented},
		"closed":         {patient(t), closed, grpc.EmptyCallOption{}, codes.Canceled},
		"cancelled":      {cancelled, cc, grpc.EmptyCallOption{}, codes.Canceled},
		"no credentials": {patient(t), cc, grpc.PerRPCCredentials(token{needsSecurity: true}), codes.Unauthenticated},
		"bad metadata":   {metadata.AppendToOutgoingContext(patient(t), "key", "\r\n"), cc, grpc.EmptyCallOption{}, codes.Internal},
	} {
		for _, err := range []error{call(c.ctx, c.cc, c.option), converse(c.ctx, c.cc, 1, c.option)} {
			assertCode(t, c.code, err)
			assert.ErrorIs(t, err, msgr.ErrNotRun, name)
		}
	}
	for _, err := range []error{call(patient(t), cc), converse(patient(t), cc, 1)} {
		assertCode(t, codes.Unavailable, err)
		assert.NotErrorIs(t, err, msgr.ErrNotRun, "the handler ran, though its own call did not")
	}
}

func TestAServerThatHangsUpIsNoGoodEnd(t *testing.T) {
	_, addr := serveOld(t, anyPort, &service{}, grpc.Creds(credentials.NewTLS(authtest.NewAuthority(t).Config("server"))))
	err := download(patient(t), dial(t, addr), 1)
	assertCode(t, codes.Unavailable, err)
	assert.NotErrorIs(t, err, io.EOF)
}

func TestAClientSeesWhoItsServerIsNow(t *testing.T) {
	authority, addr := authtest.NewAuthority(t), ownAddr
	client := start(t, msgr.Config{Policy: msgr.LosslessClient, Auth: mutualTLS(t, authority.Config("client"))})
	var cc *grpcmsgr.Client
	for serial := range int64(2) {
		config := authority.Config("server", func(c *x509.Certificate) { c.SerialNumber = big.NewInt(serial + 1) }, forOwnAddr)
		server := start(t, msgr.Config{Policy: msgr.StatefulServer, Auth: mutualTLS(t, config), Dispatcher: newServer(&service{})})
		if addr = listen(t, server, addr); cc == nil {
			cc = dialFrom(t, client, addr)
		}
		var p peer.Peer
		eventually(t, "the server answers", func() bool { return call(patient(t), cc) == nil })
		require.NoError(t, call(patient(t), cc, grpc.Peer(&p)))
		assert.Equal(t, serial+1, p.AuthInfo.(credentials.TLSInfo).State.PeerCertificates[0].SerialNumber.Int64())
		require.NoError(t, server.Close())
	}
}

func TestATokenNeverGoesInTheClearAfterAReconnect(t *testing.T) {
	authority := authtest.NewAuthority(t)
	s := newCounter()
	config := msgr.Config{Policy: msgr.StatefulServer, Auth: mutualTLS(t, authority.Config("server", forOwnAddr)), Dispatcher: newServer(&s.service)}
	first := start(t, config)
	addr := listen(t, first, ownAddr)
	client := start(t, msgr.Config{Policy: msgr.LosslessClient, Mode: msgr.ModePreferSecure, Auth: mutualTLS(t, authority.Config("client"))})
	cc := dialFrom(t, client, addr, grpcmsgr.WithPerRPCCredentials(token{needsSecurity: true}))
	require.NoError(t, call(patient(t), cc))
	require.NoError(t, first.Close())

	config.Mode = msgr.ModeCRC
	listen(t, start(t, config), addr)
	eventually(t, "the credentials are refused", func() bool {
		return status.Code(call(patient(t), cc)) == codes.Unauthenticated || s.byMessenger.Load() > 1
	})
	assert.EqualValues(t, 1, s.byMessenger.Load())
}
