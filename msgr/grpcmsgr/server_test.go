package grpcmsgr_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
)

func TestHandlersRunAtOnceBesideRawOnes(t *testing.T) {
	const calls, typeRaw = 600, 1
	var arrived sync.WaitGroup
	arrived.Add(calls)
	var mux msgr.Mux
	newServer(&service{beforeUnary: func(context.Context) error {
		arrived.Done()
		arrived.Wait()
		return nil
	}}).Mount(&mux)
	mux.HandleFunc(typeRaw, func(ctx context.Context, m *msgr.Message) error { return m.Reply(ctx, &msgr.Message{Front: m.Front}) })
	addr, m := serve(t, &mux), start(t, msgr.Config{})
	cc := dialFrom(t, m, addr)

	var callers sync.WaitGroup
	for range calls {
		callers.Go(func() { assert.NoError(t, call(patient(t), cc)) })
	}
	callers.Wait()
	assert.NoError(t, converse(patient(t), cc, 1))
	assert.NoError(t, download(patient(t), cc, 1))
	conn, err := m.Connect(addr)
	require.NoError(t, err)
	reply, err := conn.Call(patient(t), &msgr.Message{Type: typeRaw, Front: []byte("raw")})
	require.NoError(t, err)
	defer reply.Release()
	assert.Equal(t, "raw", string(reply.Front))
}

func TestStreamsCannotShutOutCalls(t *testing.T) {
	server := grpcmsgr.NewServer(grpcmsgr.MaxHandlers(1, 1))
	healthpb.RegisterHealthServer(server, health.NewServer())
	client := healthpb.NewHealthClient(dial(t, serve(t, server)))
	watch, err := client.Watch(patient(t), &healthpb.HealthCheckRequest{})
	require.NoError(t, err)
	_, err = watch.Recv()
	require.NoError(t, err)
	_, err = client.Check(patient(t), &healthpb.HealthCheckRequest{})
	assert.NoError(t, err)
}

// A full set of handlers waits for calls to the same server.
func TestNestedCallsAlwaysFindAHandler(t *testing.T) {
	var cc *grpcmsgr.Client
	isDialled := make(chan struct{})
	addr := serve(t, newServer(&service{beforeUnary: func(ctx context.Context) error {
		<-isDialled
		if len(metadata.ValueFromIncomingContext(ctx, "nested")) > 0 {
			return nil
		}
		return call(metadata.AppendToOutgoingContext(ctx, "nested", "yes"), cc)
	}}, grpcmsgr.MaxHandlers(1, 1)))
	cc = dial(t, addr)
	close(isDialled)
	assert.NoError(t, call(patient(t), cc))
}

func TestPriorityHoldsBothWays(t *testing.T) {
	const size = 200 // which sets values apart from a stream's other messages
	priorities := make(chan msgr.Priority, 100)
	trace := func(t msgr.Trace) {
		if t.Kind == msgr.TraceReceived && t.Size >= size {
			priorities <- t.Priority
		}
	}
	addr := listen(t, start(t, msgr.Config{Dispatcher: newServer(&service{}), Trace: trace}), anyPort)
	cc := dialFrom(t, start(t, msgr.Config{Trace: trace}), addr,
		grpcmsgr.WithMethodPriority(unaryMethod, msgr.PriorityHigh), grpcmsgr.WithMethodPriority(duplexMethod, msgr.PriorityLow))
	expect := func(want msgr.Priority, err error) {
		t.Helper()
		require.NoError(t, err)
		assert.Len(t, priorities, 2)
		for len(priorities) > 0 {
			assert.Equal(t, want, <-priorities)
		}
	}
	_, err := pb.NewTestServiceClient(cc).UnaryCall(patient(t), &request{Payload: payload(size)})
	expect(msgr.PriorityHigh, err)
	expect(msgr.PriorityLow, converse(patient(t), cc, size))
	expect(msgr.PriorityDefault, download(patient(t), cc, size))
	expect(100, converse(patient(t), cc, size, grpcmsgr.Priority(100)))
}

// A secretToken checks the conn as those of grpc-go's package oauth do.
type secretToken struct{}

func (secretToken) RequireTransportSecurity() bool { return true }
func (secretToken) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	info, _ := credentials.RequestInfoFromContext(ctx)
	return map[string]string{"method": info.Method}, credentials.CheckSecurityLevel(info.AuthInfo, credentials.PrivacyAndIntegrity)
}

func TestEachEndSeesTheOthersVerifiedIdentity(t *testing.T) {
	authority := authtest.NewAuthority(t)
	as := func(name string) []msgr.Auth { return mutualTLS(t, authority.Config(name)) }
	identities := make(chan string, 1)
	server := newServer(&service{beforeUnary: func(ctx context.Context) error {
		assert.Equal(t, []string{unaryMethod}, metadata.ValueFromIncomingContext(ctx, "method"))
		p, _ := peer.FromContext(ctx)
		caller, _ := grpcmsgr.PeerFromContext(ctx)
		assert.Equal(t, caller.Identity, p.AuthInfo.(credentials.TLSInfo).State.VerifiedChains[0][0].Subject.CommonName)
		identities <- grpcmsgr.Identity(p)
		return nil
	}})
	addr := listen(t, start(t, msgr.Config{Dispatcher: server, Auth: as("osd.3")}), anyPort)
	for _, name := range []string{"alice", "bob"} {
		cc := dialFrom(t, start(t, msgr.Config{Auth: as(name)}), addr, grpcmsgr.WithPerRPCCredentials(secretToken{}))
		var p peer.Peer
		require.NoError(t, call(patient(t), cc, grpc.Peer(&p)))
		assert.Equal(t, name, <-identities)
		assert.Equal(t, "osd.3", grpcmsgr.Identity(&p))
		assert.NotEmpty(t, p.AuthInfo.(credentials.TLSInfo).State.VerifiedChains)
	}
	err := call(patient(t), dial(t, addr))
	assertCode(t, codes.Unavailable, err)
	assert.ErrorIs(t, err, msgr.ErrAuth)
}

func TestWhatIsTooLargeFailsOnlyItsOwnCall(t *testing.T) {
	huge := metadata.Pairs("key", strings.Repeat("x", msgr.MaxMetadata))
	detailed, err := status.New(codes.NotFound, "no such chunk").WithDetails(payload(msgr.MaxDetails))
	require.NoError(t, err)
	for name, c := range map[string]struct {
		handler func(context.Context) error
		code    codes.Code
		text    string
	}{
		"header":  {func(ctx context.Context) error { return grpc.SetHeader(ctx, huge) }, codes.ResourceExhausted, "metadata"},
		"trailer": {func(ctx context.Context) error { return grpc.SetTrailer(ctx, huge) }, codes.ResourceExhausted, "metadata"},
		"details": {func(context.Context) error { return detailed.Err() }, codes.NotFound, "no such chunk [cut"},
		"an error's trailer": {func(ctx context.Context) error {
			_ = grpc.SetTrailer(ctx, huge)
			return status.Error(codes.Aborted, "stop")
		}, codes.Internal, "aborted: stop"},
	} {
		t.Run(name, func(t *testing.T) {
			cc := dial(t, serve(t, newServer(&service{beforeUnary: c.handler, duplex: func(stream duplexServer) error {
				if err := c.handler(stream.Context()); err != nil {
					return err
				}
				return echo(stream)
			}})))
			for _, err := range []error{call(patient(t), cc), converse(patient(t), cc, 1)} {
				assertCode(t, c.code, err)
				assert.ErrorContains(t, err, c.text)
			}
			assert.NoError(t, download(patient(t), cc, 1))
		})
	}

	addr := listen(t, start(t, msgr.Config{Dispatcher: newServer(&service{}, grpcmsgr.MaxSendMsgSize(1000)), MaxMessageSize: 1 << 20}), anyPort)
	cc := dial(t, addr)
	assertCode(t, codes.ResourceExhausted, call(metadata.NewOutgoingContext(patient(t), huge), cc))
	assertCode(t, codes.ResourceExhausted, converse(metadata.NewOutgoingContext(patient(t), huge), cc, 1))
	assertCode(t, codes.ResourceExhausted, converse(patient(t), cc, 1000))
	assertCode(t, codes.ResourceExhausted, converse(patient(t), cc, 2<<20))
	assert.NoError(t, converse(patient(t), cc, 900))
}

func TestAProxyOfUnknownMethods(t *testing.T) {
	backend := dial(t, serve(t, newServer(&service{})), grpcmsgr.WithDefaultCallOptions(grpc.ForceCodec(rawCodec{})))
	proxy := grpcmsgr.NewServer(grpcmsgr.ForceServerCodec(rawCodec{}), grpcmsgr.MaxRecvMsgSize(100),
		grpcmsgr.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			method, _ := grpc.MethodFromServerStream(stream)
			assert.True(t, strings.HasPrefix(method, "/"), method)
			var in, out []byte
			if err := stream.RecvMsg(&in); err != nil {
				return err
			}
			if err := backend.Invoke(stream.Context(), method, in, &out); err != nil {
				return err
			}
			return stream.SendMsg(out)
		}))
	cc := dial(t, serve(t, proxy))
	assert.NoError(t, call(patient(t), cc))
	assert.NoError(t, download(patient(t), cc, 50))
	assertCode(t, codes.ResourceExhausted, download(patient(t), cc, 100))
	assertCode(t, codes.Unimplemented, cc.Invoke(patient(t), "/no.Such/Method", &request{}, &response{}))
	assertCode(t, codes.Unimplemented, cc.Invoke(patient(t), unaryMethod[1:], &request{}, &response{}))
}

func TestAWrongRegistrationPanics(t *testing.T) {
	server := newServer(&service{})
	assert.PanicsWithValue(t, "grpcmsgr: the service grpc.testing.TestService is registered already",
		func() { pb.RegisterTestServiceServer(server, &service{}) })
	assert.PanicsWithValue(t, "grpcmsgr: string does not implement grpc_health_v1.HealthServer",
		func() { server.RegisterService(&healthpb.Health_ServiceDesc, "text") })
	assert.Len(t, server.GetServiceInfo(), 1)
}

func TestAServerForgetsItsCallers(t *testing.T) {
	met := make(chan weak.Pointer[peer.Peer], 1)
	addr := serve(t, newServer(&service{beforeUnary: func(ctx context.Context) error {
		p, _ := peer.FromContext(ctx)
		met <- weak.Make(p)
		return nil
	}}))
	client := start(t, msgr.Config{})
	require.NoError(t, call(patient(t), dialFrom(t, client, addr)))
	caller := testenv.Receive(t, met)
	isRemembered := func() bool {
		runtime.GC()
		return caller.Value() != nil
	}
	require.True(t, isRemembered())
	require.NoError(t, client.Close())
	assert.Eventually(t, func() bool { return !isRemembered() }, testenv.Patience, 10*time.Millisecond)
}

func TestRawMessagesOfTheServersTypesDoNoHarm(t *testing.T) {
	addr, m := serve(t, newServer(&service{})), start(t, msgr.Config{})
	conn, err := m.Connect(addr)
	require.NoError(t, err)
	for messageType := msgr.MessageType(0xff00); messageType <= 0xff05; messageType++ {
		for _, bad := range []msgr.Message{
			{},
			{Front: []byte("\xff\n")},
			{Front: []byte(unaryMethod), Data: []byte{0xff}},
			{Front: []byte(duplexMethod), Data: []byte{0xff}},
			{Front: []byte(unaryMethod), Middle: []byte("no such codec")},
		} {
			bad.Type = messageType
			require.NoError(t, conn.Send(patient(t), &bad))
			_, err := conn.Call(patient(t), &bad)
			assert.Contains(t, []msgr.Code{msgr.CodeUnimplemented, msgr.CodeInternal}, msgr.CodeOf(err), "%v", err)
		}
	}
	assert.NoError(t, call(patient(t), dialFrom(t, m, addr)))
}

// An unnumberedError has a status, whose code its author forgot.
type unnumberedError struct{}

func (unnumberedError) Error() string                { return "the disk is full" }
func (e unnumberedError) GRPCStatus() *status.Status { return status.New(codes.OK, e.Error()) }

func TestAnErrorWhoseCodeIsOKIsNoSuccess(t *testing.T) {
	cc := dial(t, serve(t, newServer(&service{
		beforeUnary: func(context.Context) error { return unnumberedError{} },
		duplex:      func(stream duplexServer) error { return errors.Join(echo(stream), unnumberedError{}) },
	})))
	for _, err := range []error{call(patient(t), cc), converse(patient(t), cc, 1)} {
		assertCode(t, codes.Internal, err)
		assert.ErrorContains(t, err, "the disk is full")
	}
}

func TestAServerCannotCallTheServicesOfItsClient(t *testing.T) {
	onEachPolicy(t, func(t *testing.T, clientPolicy, serverPolicy msgr.Policy) {
		own := newServer(&service{beforeUnary: func(context.Context) error { return status.Error(codes.DataLoss, "it ran") }})
		client := start(t, msgr.Config{Dispatcher: own, Policy: clientPolicy})
		listen(t, client, anyPort)
		server := start(t, msgr.Config{Dispatcher: newServer(&service{}), Policy: serverPolicy})
		addr := listen(t, server, anyPort)
		require.NoError(t, call(patient(t), dialFrom(t, client, addr)))
		plain, err := client.Connect(addr)
		require.NoError(t, err)
		_, err = plain.Ping(patient(t))
		require.NoError(t, err)

		require.Len(t, server.Conns(), 2)
		for _, conn := range server.Conns() {
			_, err := conn.Call(patient(t), &msgr.Message{Type: typeCall, Front: []byte(unaryMethod)})
			assert.Equal(t, msgr.CodePermissionDenied, msgr.CodeOf(err), "%v", err)
		}
	})
}

func TestAValueOverItsReceiversLimitStaysWithItsSender(t *testing.T) {
	const size = 4<<20 + 1
	for name, c := range map[string]struct {
		server, client int
		code           codes.Code
		crossings      uint64
	}{
		"the server's": {4 << 20, 8 << 20, codes.ResourceExhausted, 0},
		"the client's": {8 << 20, 4 << 20, codes.ResourceExhausted, 1},
		"neither":      {8 << 20, 8 << 20, codes.OK, 2},
	} {
		t.Run(name, func(t *testing.T) {
			server, client := start(t, msgr.Config{Dispatcher: newServer(&service{}, grpcmsgr.MaxRecvMsgSize(c.server))}), start(t, msgr.Config{})
			cc := dialFrom(t, client, listen(t, server, anyPort), grpcmsgr.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(c.client)))
			_, err := pb.NewTestServiceClient(cc).UnaryCall(patient(t), &request{Payload: payload(size)})
			assertCode(t, c.code, err)
			assertCode(t, c.code, converse(patient(t), cc, size))
			assertCode(t, c.code, download(patient(t), cc, size))
			require.NoError(t, call(patient(t), cc))
			assert.Equal(t, 3*c.crossings, (server.Stats().BytesReceived+client.Stats().BytesReceived)/size)
		})
	}
}

func TestMetadataThatGRPCForbidsIsRefusedFromAnyPeer(t *testing.T) {
	conn, err := start(t, msgr.Config{}).Connect(serve(t, newServer(&service{})))
	require.NoError(t, err)
	for _, md := range []msgr.Metadata{{"tenant": {"a"}, "Tenant": {"b"}}, {"key": {"a\r\nb"}}, {"": {"a"}}, {":Authority": {"a"}}} {
		_, err := conn.Call(patient(t), &msgr.Message{Type: typeCall, Front: []byte(unaryMethod), Metadata: md})
		assert.Equal(t, msgr.CodeInternal, msgr.CodeOf(err), "%q: %v", md, err)
	}
}

func TestOldGeneratedCodeRunsAtBothEnds(t *testing.T) {
	var j journal
	s := &service{}
	server := grpcmsgr.NewServer(grpcmsgr.UnaryInterceptor(func(ctx context.Context, r any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		j.note(info.FullMethod, " ", info.Server == s)
		return handler(ctx, r)
	}))
	server.RegisterWith(func(old *grpc.Server) { pb.RegisterTestServiceServer(old, s) })
	want, got := newServer(s).GetServiceInfo()["grpc.testing.TestService"], server.GetServiceInfo()["grpc.testing.TestService"]
	assert.ElementsMatch(t, want.Methods, got.Methods)
	assert.Equal(t, want.Metadata, got.Metadata)

	old := dial(t, serve(t, server)).ClientConn()
	var echoed response
	require.NoError(t, grpc.Invoke(patient(t), unaryMethod, &request{Payload: payload(9)}, &echoed, old))
	assert.Len(t, echoed.Payload.GetBody(), 9)
	assert.NoError(t, everyKind(t, old))
	assert.Equal(t, []string{unaryMethod + " true", unaryMethod + " true"}, j.read())

	deaf := func(any, context.Context, func(any) error, grpc.UnaryServerInterceptor) (any, error) { return nil, nil }
	assert.PanicsWithValue(t, "grpcmsgr: the handler of /s/m does not call its interceptor: use RegisterService", func() {
		server.RegisterWith(func(old *grpc.Server) {
			old.RegisterService(&grpc.ServiceDesc{ServiceName: "s", Methods: []grpc.MethodDesc{{MethodName: "m", Handler: deaf}}}, nil)
		})
	})
}
