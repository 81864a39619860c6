package grpcmsgr_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// serveOld starts a server that has only grpc-go.
func serveOld(t *testing.T, addr string, s pb.TestServiceServer, options ...grpc.ServerOption) (*grpc.Server, string) {
	listener, err := net.Listen("tcp", addr)
	require.NoError(t, err)
	server := grpc.NewServer(options...)
	pb.RegisterTestServiceServer(server, s)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return server, listener.Addr().String()
}

func dialOld(t *testing.T, addr string, creds credentials.TransportCredentials, options ...grpc.DialOption) *grpc.ClientConn {
	cc, err := grpc.NewClient(addr, append(options, grpc.WithTransportCredentials(creds))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = cc.Close() })
	return cc
}

// A counter is a service that counts its unary calls, by how they came.
type counter struct {
	service
	byMessenger, byHTTP2 atomic.Int32
}

func newCounter() *counter {
	c := new(counter)
	c.beforeUnary = func(ctx context.Context) error {
		if _, isOurs := grpcmsgr.PeerFromContext(ctx); isOurs {
			c.byMessenger.Add(1)
		} else {
			c.byHTTP2.Add(1)
		}
		return nil
	}
	return c
}

func everyKind(t *testing.T, cc grpc.ClientConnInterface) error {
	return errors.Join(call(patient(t), cc), converse(patient(t), cc, 10), download(patient(t), cc, 10), download(patient(t), cc, 20<<10))
}

func TestEveryStackFallsBackAndMovesOverWithTheServer(t *testing.T) {
	for name, c := range map[string]struct {
		stack  msgr.Stack
		policy msgr.Policy
	}{
		"tcp":       {tcp.Stack{}, msgr.LossyClient},
		"lossless":  {tcp.Stack{}, msgr.LosslessPeer},
		"rdma":      {rdma.Stack{Provider: rdma.SHM}, msgr.LossyClient},
		"multipath": {multipath.Stack{Stacks: map[string]msgr.Stack{"tcp": tcp.Stack{}}}, msgr.LossyClient},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newCounter()
			old, addr := serveOld(t, ownAddr, s)
			cc := dialFrom(t, startOn(t, c.stack, msgr.Config{Policy: c.policy}), addr,
				grpcmsgr.WithFallback(dialOld(t, addr, insecure.NewCredentials())), grpcmsgr.WithRestartWait(testenv.Patience))
			require.NoError(t, everyKind(t, cc))
			assert.EqualValues(t, 1, s.byHTTP2.Load())

			// The new server has no HTTP/2, and a call waits for it.
			old.GracefulStop()
			result := make(chan error)
			go func() { result <- everyKind(t, cc) }()
			m := startOn(t, c.stack, msgr.Config{Dispatcher: newServer(&s.service), Policy: c.policy})
			listen(t, m, addr)
			require.NoError(t, testenv.Receive(t, result))
			assert.EqualValues(t, 1, s.byMessenger.Load())

			require.NoError(t, m.Shutdown(patient(t)))
			go func() { result <- everyKind(t, cc) }()
			serveOld(t, addr, s)
			require.NoError(t, testenv.Receive(t, result))
			assert.EqualValues(t, 2, s.byHTTP2.Load())
		})
	}
}

func TestAClientMovesOverThoughItsFallbackNeverFails(t *testing.T) {
	s, addr := newCounter(), unusedAddr(t)
	_, elsewhere := serveOld(t, anyPort, s)
	cc := dial(t, addr, grpcmsgr.WithFallback(dialOld(t, elsewhere, insecure.NewCredentials())))
	require.NoError(t, call(patient(t), cc))
	listen(t, start(t, msgr.Config{Dispatcher: newServer(&s.service)}), addr)
	eventually(t, "it moves over", func() bool { return !assert.NoError(t, call(patient(t), cc)) || s.byMessenger.Load() > 0 })
}

func TestAServerThatSaysNothingDoesNotHoldUpTheFallback(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", anyPort)
	require.NoError(t, err)
	defer silent.Close()
	_, elsewhere := serveOld(t, anyPort, &service{})
	m := start(t, msgr.Config{HandshakeTimeout: 2 * testenv.Patience})
	assert.NoError(t, everyKind(t, dialFrom(t, m, silent.Addr().String(), grpcmsgr.WithFallback(dialOld(t, elsewhere, insecure.NewCredentials())))))
}

func TestWithNoServerOfEitherKindACallDoesNotRun(t *testing.T) {
	addr := unusedAddr(t)
	cc := dial(t, addr, grpcmsgr.WithFallback(dialOld(t, addr, insecure.NewCredentials())), grpcmsgr.WithRestartWait(2*testenv.Patience))
	for _, err := range []error{call(patient(t), cc), converse(patient(t), cc, 1), download(patient(t), cc, 1)} {
		assertCode(t, codes.Unavailable, err)
		assert.ErrorIs(t, err, msgr.ErrNotRun)
	}
	result := make(chan error)
	go func() { result <- call(patient(t), cc, grpc.WaitForReady(true)) }()
	assertCode(t, codes.Unavailable, call(patient(t), cc))
	serveOld(t, addr, &service{})
	assert.NoError(t, testenv.Receive(t, result))
}

// A forgetful wrapper passes on no call options.
type forgetful struct{ grpc.ClientConnInterface }

func (f forgetful) Invoke(ctx context.Context, method string, request, response any, _ ...grpc.CallOption) error {
	return f.ClientConnInterface.Invoke(ctx, method, request, response)
}

func TestACallThatMayHaveRunByTheFallbackIsNotRepeated(t *testing.T) {
	for name, wrap := range map[string]func(*grpc.ClientConn) grpc.ClientConnInterface{
		"grpc-go":   func(cc *grpc.ClientConn) grpc.ClientConnInterface { return cc },
		"forgetful": func(cc *grpc.ClientConn) grpc.ClientConnInterface { return forgetful{cc} },
	} {
		t.Run(name, func(t *testing.T) {
			started, next := make(chan struct{}), newCounter()
			old, elsewhere := serveOld(t, anyPort, &service{beforeUnary: func(ctx context.Context) error {
				close(started)
				<-ctx.Done()
				return nil
			}})
			addr, result := unusedAddr(t), make(chan error)
			cc := dial(t, addr, grpcmsgr.WithFallback(wrap(dialOld(t, elsewhere, insecure.NewCredentials()))))
			go func() { result <- call(patient(t), cc, grpc.WaitForReady(true)) }()
			testenv.Receive(t, started)
			listen(t, start(t, msgr.Config{Dispatcher: newServer(&next.service)}), addr)
			old.Stop()
			err := testenv.Receive(t, result)
			assertCode(t, codes.Unavailable, err)
			assert.NotErrorIs(t, err, msgr.ErrNotRun)
			assert.Zero(t, next.byMessenger.Load())
			assert.NoError(t, call(patient(t), cc))
		})
	}
}

// The stream is opened on the messenger, which refuses it only after SendMsg has returned.
func TestARefusedStreamGoesToTheFallbackAsItWasSent(t *testing.T) {
	m := start(t, msgr.Config{Dispatcher: newServer(&service{})})
	addr := listen(t, m, ownAddr)
	_, elsewhere := serveOld(t, anyPort, &service{})
	cc := dial(t, addr, grpcmsgr.WithFallback(dialOld(t, elsewhere, insecure.NewCredentials())))
	stream, err := cc.NewStream(patient(t), &grpc.StreamDesc{ServerStreams: true}, pb.TestService_StreamingOutputCall_FullMethodName)
	require.NoError(t, err)
	require.NoError(t, m.Shutdown(patient(t)))

	sent := &streamRequest{Payload: payload(7)}
	require.NoError(t, stream.SendMsg(sent))
	sent.Payload = nil
	var got streamResponse
	require.NoError(t, stream.RecvMsg(&got))
	assert.Len(t, got.GetPayload().GetBody(), 7)
	assert.Equal(t, io.EOF, stream.RecvMsg(&got))
}

func TestAClientsOptionsApplyOnTheFallback(t *testing.T) {
	_, addr := serveOld(t, anyPort, &service{beforeUnary: func(ctx context.Context) error {
		return grpc.SetHeader(ctx, metadata.MD{"seen": metadata.ValueFromIncomingContext(ctx, "authorization")})
	}})
	var heard journal
	cc := dial(t, addr, grpcmsgr.WithFallback(dialOld(t, addr, insecure.NewCredentials())),
		grpcmsgr.WithPerRPCCredentials(token{}), grpcmsgr.WithStatsHandler(&heard),
		grpcmsgr.WithUnaryInterceptor(func(ctx context.Context, method string, r, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, options ...grpc.CallOption) error {
			return next(metadata.AppendToOutgoingContext(ctx, "authorization", "intercepted"), method, r, reply, cc, options...)
		}))
	var header metadata.MD
	var server peer.Peer
	require.NoError(t, call(patient(t), cc, grpc.Header(&header), grpc.Peer(&server)))
	assert.Equal(t, []string{"https://" + addr + "/grpc.testing.TestService", "intercepted"}, header["seen"])
	assert.Equal(t, addr, server.Addr.String())
	require.NoError(t, converse(patient(t), cc, 1))
	assert.Len(t, heard.read(), 2*7, strings.Join(heard.read(), "\n"))
	assertCode(t, codes.Unauthenticated, call(patient(t), cc, grpc.PerRPCCredentials(token{needsSecurity: true})))
}

func TestFallingBackNeverWeakensSecurity(t *testing.T) {
	ours, theirs := authtest.NewAuthority(t), authtest.NewAuthority(t)
	elsewhere := func(c *x509.Certificate) { c.IPAddresses, c.DNSNames = nil, []string{"elsewhere.test"} }
	trusting := &tls.Config{InsecureSkipVerify: true}
	onlyOSDs := func(p msgr.Peer) error {
		if !strings.HasPrefix(p.Identity, "osd.") {
			return errors.New("it is no OSD")
		}
		return nil
	}
	for name, c := range map[string]struct {
		server, old *tls.Config // nil for none
		want        string      // empty if the call may go
	}{
		"verified":                       {ours.Config("osd.1"), ours.Config("client"), ""},
		"verified by us alone":           {ours.Config("osd.1"), trusting, ""},
		"in the clear":                   {nil, nil, "does not use credentials.NewTLS"},
		"from another authority":         {theirs.Config("osd.1"), theirs.Config("client"), "unknown authority"},
		"for another host":               {ours.Config("osd.1", elsewhere), trusting, "127.0.0.1"},
		"expired":                        {ours.Config("osd.1", authtest.Expired), trusting, "expired"},
		"with a name that is not let in": {ours.Config("guest"), ours.Config("client"), "it is no OSD"},
	} {
		t.Run(name, func(t *testing.T) {
			serverCreds, oldCreds := insecure.NewCredentials(), insecure.NewCredentials()
			if c.server != nil {
				serverCreds, oldCreds = credentials.NewTLS(c.server), credentials.NewTLS(c.old)
			}
			var heard journal
			_, addr := serveOld(t, anyPort, &service{}, grpc.Creds(serverCreds), grpc.StatsHandler(&heard))
			m := start(t, msgr.Config{Auth: mutualTLS(t, ours.Config("client")), Authorize: onlyOSDs})
			cc := dialFrom(t, m, addr, grpcmsgr.WithFallback(dialOld(t, addr, oldCreds)))
			if c.want == "" {
				assert.NoError(t, everyKind(t, cc))
				return
			}
			for _, err := range []error{call(patient(t), cc), converse(patient(t), cc, 1), download(patient(t), cc, 1)} {
				assertCode(t, codes.Unavailable, err)
				assert.ErrorIs(t, err, msgr.ErrAuth)
				assert.ErrorIs(t, err, msgr.ErrNotRun)
				assert.ErrorContains(t, err, c.want)
			}
			assert.NotContains(t, strings.Join(heard.read(), "\n"), "InHeader")
		})
	}
}

func TestAFallbackThatCannotBeCheckedIsGivenUp(t *testing.T) {
	s := newCounter()
	_, addr := serveOld(t, anyPort, s)
	m := start(t, msgr.Config{Auth: mutualTLS(t, authtest.NewAuthority(t).Config("client"))})
	cc := dialFrom(t, m, addr, grpcmsgr.WithFallback(forgetful{dialOld(t, addr, insecure.NewCredentials())}))
	for range 3 {
		assert.ErrorContains(t, call(patient(t), cc), "grpc.PerRPCCredentials")
	}
	assert.EqualValues(t, 1, s.byHTTP2.Load())
}

func TestAClientThatItsServerRefusesDoesNotFallBack(t *testing.T) {
	authority, s := authtest.NewAuthority(t), newCounter()
	server := newServer(&s.service)
	m := start(t, msgr.Config{Dispatcher: server, Auth: mutualTLS(t, authority.Config("osd.1")), Authorize: func(msgr.Peer) error { return errors.New("no") }})
	serveHTTP2(t, server, credentials.NewTLS(authority.Config("osd.1")), m.OtherProtocols())
	addr, config := listen(t, m, anyPort), authority.Config("client")
	cc := dialFrom(t, start(t, msgr.Config{Auth: mutualTLS(t, config)}), addr, grpcmsgr.WithFallback(dialOld(t, addr, credentials.NewTLS(config))))
	eventually(t, "the dial is refused", func() bool { return m.Stats().Rejected > 0 })
	assert.ErrorIs(t, call(patient(t), cc), msgr.ErrAuth)
	assert.Zero(t, s.byHTTP2.Load())
}
