package grpcmsgr_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// These are the manual's steps for moving a fleet, on one node that calls itself.
func TestTheManualsSteps(t *testing.T) {
	check := func(err error) { require.NoError(t, err) }
	tlsConfig, addr, ctx := asServer(authtest.NewAuthority(t).Config("osd.1", forOwnAddr)), unusedAddr(t), patient(t)

	server := grpcmsgr.NewServer() // with the options that you gave grpc.NewServer
	healthpb.RegisterHealthServer(server, health.NewServer())
	auth, err := mtls.New(tlsConfig)
	check(err)
	m, err := msgr.New(tcp.Stack{}, msgr.Config{Dispatcher: server, Auth: []msgr.Auth{auth}})
	check(err)

	http2, others := server.NewGRPCServer(credentials.NewTLS(tlsConfig)), m.OtherProtocols()
	go func() { _ = http2.Serve(others) }()
	_, err = m.Listen(addr)
	check(err)

	old, err := grpc.NewClient(addr, grpc.WithTransportCredentials(credentials.NewTLS(tlsConfig)))
	check(err)
	cc, err := grpcmsgr.NewClient(m, addr, grpcmsgr.WithFallback(old)) // with your other dial options
	check(err)
	client := healthpb.NewHealthClient(cc)

	for _, client := range []healthpb.HealthClient{client, healthpb.NewHealthClient(old)} {
		reply, err := client.Check(ctx, &healthpb.HealthCheckRequest{})
		check(err)
		assert.Equal(t, healthpb.HealthCheckResponse_SERVING, reply.Status)
	}
	check(errors.Join(cc.Close(), old.Close()))

	check(m.Shutdown(ctx))
	http2.GracefulStop()
}

func TestTheManualsSet(t *testing.T) {
	check := func(err error) { require.NoError(t, err) }
	server, ctx, request := grpcmsgr.NewServer(), patient(t), &healthpb.HealthCheckRequest{}
	healthpb.RegisterHealthServer(server, health.NewServer())
	set := peers.New(start(t, msgr.Config{}), peers.Config{})
	set.Update(map[string]peers.Peer{"osd.1": {Addr: unusedAddr(t)}, "osd.2": {Addr: serve(t, server)}})

	cc, err := grpcmsgr.NewSetClient(set, grpcmsgr.WithIdempotent(healthpb.Health_Check_FullMethodName))
	check(err)
	reply, err := healthpb.NewHealthClient(cc).Check(ctx, request, grpcmsgr.Among("osd.1", "osd.2")) // or any member
	check(errors.Join(err, cc.Close()))
	assert.Equal(t, healthpb.HealthCheckResponse_SERVING, reply.Status)
}
