package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// startMember starts a cluster of one, which listens for no clients, and knows its users by their certificates.
func startMember(t *testing.T) *etcdserver.EtcdServer {
	config, peers := embed.NewConfig(), []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	config.Dir, config.UnsafeNoFsync = t.TempDir(), true
	config.ListenPeerUrls, config.AdvertisePeerUrls, config.ListenClientUrls = peers, peers, nil
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	config.ClientTLSInfo.ClientCertAuth = true
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	member, err := embed.StartEtcd(config)
	require.NoError(t, err)
	t.Cleanup(member.Close)
	testenv.Receive(t, member.Server.ReadyNotify())
	return member.Server
}

// A cluster has etcd's services on a messenger, and on HTTP/2 at the same port.
type cluster struct {
	stack     msgr.Stack
	authority *authtest.Authority
	addr      string
}

func (c *cluster) start(t *testing.T, config *tls.Config, dispatcher msgr.Dispatcher) *msgr.Messenger {
	auth, err := mtls.New(config)
	require.NoError(t, err)
	m, err := msgr.New(c.stack, msgr.Config{Auth: []msgr.Auth{auth}, Dispatcher: dispatcher})
	require.NoError(t, err)
	t.Cleanup(func() { _ = m.Close() })
	return m
}

func startCluster(t *testing.T, stack msgr.Stack) *cluster {
	member, server := startMember(t), grpcmsgr.NewServer()
	pb.RegisterKVServer(server, v3rpc.NewQuotaKVServer(member))
	pb.RegisterWatchServer(server, v3rpc.NewWatchServer(member))
	pb.RegisterLeaseServer(server, v3rpc.NewQuotaLeaseServer(member))
	pb.RegisterAuthServer(server, v3rpc.NewAuthServer(member))

	c := &cluster{stack: stack, authority: authtest.NewAuthority(t)}
	config := c.authority.Config("etcd")
	config.ClientCAs, config.ClientAuth = config.RootCAs, tls.RequireAndVerifyClientCert
	m, http2 := c.start(t, config, server), server.NewGRPCServer(credentials.NewTLS(config))
	others := m.OtherProtocols()
	go func() { _ = http2.Serve(others) }()
	t.Cleanup(http2.Stop)
	addr, err := m.Listen("127.0.0.1:0")
	require.NoError(t, err)
	c.addr = addr.String()
	return c
}

func (c *cluster) dialHTTP2(t *testing.T, user string, options ...grpc.DialOption) *clientv3.Client {
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{"https://" + c.addr}, TLS: c.authority.Config(user), DialOptions: options, Logger: zap.NewNop(),
	})
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// dial returns etcd's client with its calls diverted to a messenger. It cannot open a socket of its own.
func (c *cluster) dial(t *testing.T, user string) *clientv3.Client {
	cc, err := grpcmsgr.NewClient(c.start(t, c.authority.Config(user), nil), c.addr)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cc.Close()) })
	noSockets := grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return nil, errors.ErrUnsupported })
	return c.dialHTTP2(t, user, append(cc.DialOptions(), noSockets)...)
}

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return v
	}
}

func TestEtcdWithClientCertificates(t *testing.T) {
	for name, stack := range map[string]msgr.Stack{"tcp": tcp.Stack{}, "shm": rdma.Stack{Provider: rdma.SHM}} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
			defer cancel()
			c := startCluster(t, stack)
			root := c.dial(t, "root")
			for user, prefix := range map[string]string{"root": "", "alice": "alice/"} {
				must(root.UserAddWithOptions(ctx, user, "", &clientv3.UserAddOptions{NoPassword: true}))(t)
				must(root.RoleAdd(ctx, user))(t)
				must(root.UserGrantRole(ctx, user, user))(t)
				if prefix != "" {
					must(root.RoleGrantPermission(ctx, user, prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(clientv3.PermReadWrite)))(t)
				}
			}
			must(root.AuthEnable(ctx))(t)

			alice := c.dial(t, "alice")
			t.Run("KV", func(t *testing.T) { testKV(ctx, t, alice, c.dialHTTP2(t, "alice")) })
			t.Run("watch", func(t *testing.T) { testWatch(ctx, t, alice, root) })
			t.Run("lease", func(t *testing.T) { testLease(ctx, t, alice) })
			t.Run("permissions", func(t *testing.T) { testPermissions(ctx, t, alice, c.dial(t, "stranger")) })
		})
	}
}

func testKV(ctx context.Context, t *testing.T, client, byHTTP2 *clientv3.Client) {
	large := strings.Repeat("x", 1<<20)
	first := must(client.Put(ctx, "alice/key", large))(t).Header.Revision
	for _, reader := range []*clientv3.Client{client, byHTTP2} {
		assert.Len(t, must(reader.Get(ctx, "alice/key"))(t).Kvs[0].Value, len(large))
	}
	swap := func() bool {
		isFirst := clientv3.Compare(clientv3.ModRevision("alice/key"), "=", first)
		return must(client.Txn(ctx).If(isFirst).Then(clientv3.OpPut("alice/key", "small")).Commit())(t).Succeeded
	}
	assert.True(t, swap())
	assert.False(t, swap())
	assert.EqualValues(t, 1, must(client.Delete(ctx, "alice/key"))(t).Deleted)

	_, err := client.Get(ctx, "alice/key", clientv3.WithRev(first+1000))
	assert.ErrorIs(t, err, rpctypes.ErrFutureRev)
	_, err = client.Put(ctx, "alice/key", large+large[:600<<10])
	assert.ErrorIs(t, err, rpctypes.ErrRequestTooLarge)
}

func testWatch(ctx context.Context, t *testing.T, client, root *clientv3.Client) {
	const puts = 2000
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watch := client.Watch(ctx, "alice/watched/", clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	require.True(t, testenv.Receive(t, watch).Created)
	var last int64
	for i := range puts {
		last = must(client.Put(ctx, fmt.Sprint("alice/watched/", i), "value"))(t).Header.Revision
	}
	for seen := 0; seen < puts; {
		batch := testenv.Receive(t, watch)
		require.NoError(t, batch.Err())
		for _, event := range batch.Events {
			require.Equal(t, fmt.Sprint("alice/watched/", seen), string(event.Kv.Key))
			seen++
		}
	}
	must(root.Compact(ctx, last))(t)
	late := testenv.Receive(t, client.Watch(ctx, "alice/watched/0", clientv3.WithRev(1)))
	assert.ErrorIs(t, late.Err(), rpctypes.ErrCompacted)
}

func testLease(ctx context.Context, t *testing.T, client *clientv3.Client) {
	kept, dropped := must(client.Grant(ctx, 2))(t).ID, must(client.Grant(ctx, 2))(t).ID
	renewals := must(client.KeepAlive(ctx, kept))(t)
	must(client.Put(ctx, "alice/leased/kept", "", clientv3.WithLease(kept)))(t)
	put := must(client.Put(ctx, "alice/leased/dropped", "", clientv3.WithLease(dropped)))(t)
	deletions := client.Watch(ctx, "alice/leased/", clientv3.WithPrefix(), clientv3.WithRev(put.Header.Revision+1))

	assert.Equal(t, "alice/leased/dropped", string(testenv.Receive(t, deletions).Events[0].Kv.Key))
	assert.Equal(t, kept, testenv.Receive(t, renewals).ID)
	assert.Len(t, must(client.Get(ctx, "alice/leased/kept"))(t).Kvs, 1)
	must(client.Revoke(ctx, kept))(t)
	assert.Equal(t, "alice/leased/kept", string(testenv.Receive(t, deletions).Events[0].Kv.Key))
}

func testPermissions(ctx context.Context, t *testing.T, alice, stranger *clientv3.Client) {
	_, err := alice.Put(ctx, "bob/key", "")
	assert.ErrorIs(t, err, rpctypes.ErrPermissionDenied)
	refused := testenv.Receive(t, alice.Watch(ctx, "bob/key"))
	assert.ErrorContains(t, refused.Err(), "permission denied")
	_, err = stranger.Get(ctx, "alice/key")
	assert.ErrorIs(t, err, rpctypes.ErrPermissionDenied)
}
