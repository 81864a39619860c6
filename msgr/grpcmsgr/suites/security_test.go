package suites

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/authz"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func startWithTLS(t *testing.T, config *tls.Config, dispatcher msgr.Dispatcher) *msgr.Messenger {
	auth, err := mtls.New(config)
	require.NoError(t, err)
	return start(t, tcp.Stack{}, msgr.Config{Auth: []msgr.Auth{auth}, Dispatcher: dispatcher})
}

func TestACallsAuthorityMustBeOnTheServersCertificate(t *testing.T) {
	authority, server := authtest.NewAuthority(t), grpcmsgr.NewServer()
	pb.RegisterTestServiceServer(server, funcServer{handle: func(ctx context.Context) error {
		assert.Equal(t, []string{"store.test:443"}, metadata.ValueFromIncomingContext(ctx, ":authority"))
		return nil
	}})
	config := authority.Config("server", func(c *x509.Certificate) { c.DNSNames = []string{"store.test"} })
	addr := listen(t, startWithTLS(t, config, server), anyPort)
	client := pb.NewTestServiceClient(dial(t, startWithTLS(t, authority.Config("client"), nil), addr))

	_, err := client.EmptyCall(patient(t), &pb.Empty{}, grpc.CallAuthority("store.test:443"))
	assert.NoError(t, err)
	_, err = client.EmptyCall(patient(t), &pb.Empty{}, grpc.CallAuthority("bank.test"))
	assert.Equal(t, codes.Unavailable, status.Code(err))
	assert.ErrorIs(t, err, msgr.ErrNotRun)
	_, err = client.FullDuplexCall(patient(t), grpc.CallAuthority("bank.test"))
	assert.ErrorContains(t, err, "not bank.test")

	_, err = pb.NewTestServiceClient(connect(t, server)).EmptyCall(patient(t), &pb.Empty{}, grpc.CallAuthority("store.test:443"))
	assert.NoError(t, err, "with no security, as in grpc-go, any name will do")
}

func TestGRPCsOwnAuthzPolicies(t *testing.T) {
	policy, err := authz.NewStatic(`{"name": "store", "allow_rules": [{"name": "admins", "source": {"principals": ["spiffe://store.test/admin"]}}]}`)
	require.NoError(t, err)
	authority, server := authtest.NewAuthority(t), grpcmsgr.NewServer(grpcmsgr.UnaryInterceptor(policy.UnaryInterceptor))
	pb.RegisterTestServiceServer(server, funcServer{handle: func(ctx context.Context) error {
		p, _ := peer.FromContext(ctx)
		assert.Equal(t, "spiffe://store.test/admin", p.AuthInfo.(credentials.TLSInfo).SPIFFEID.String())
		return nil
	}})
	addr := listen(t, startWithTLS(t, authority.Config("server"), server), anyPort)
	for path, want := range map[string]codes.Code{"/admin": codes.OK, "/guest": codes.PermissionDenied} {
		config := authority.Config("", func(c *x509.Certificate) { c.URIs = []*url.URL{{Scheme: "spiffe", Host: "store.test", Path: path}} })
		_, err := pb.NewTestServiceClient(dial(t, startWithTLS(t, config, nil), addr)).EmptyCall(patient(t), &pb.Empty{})
		assert.Equal(t, want, status.Code(err), "%v", err)
	}
}
