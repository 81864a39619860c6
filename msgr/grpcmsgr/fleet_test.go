package grpcmsgr_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
)

func serveHTTP2(t *testing.T, server *grpcmsgr.Server, creds credentials.TransportCredentials, on net.Listener) *grpc.Server {
	twin := server.NewGRPCServer(creds)
	go func() { _ = twin.Serve(on) }()
	t.Cleanup(twin.Stop)
	return twin
}

// asServer has a configuration demand its client's certificate.
func asServer(config *tls.Config) *tls.Config {
	config = config.Clone()
	config.ClientCAs, config.ClientAuth = config.RootCAs, tls.RequireAndVerifyClientCert
	return config
}

// serveEverything serves one registration in every way, on one port. Each call's trailer names its caller.
func serveEverything(t *testing.T, authority *authtest.Authority) (addr string) {
	server := newServer(&service{}, grpcmsgr.MaxRecvMsgSize(1000), grpcmsgr.UnaryInterceptor(
		func(ctx context.Context, r any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			p, _ := peer.FromContext(ctx)
			_ = grpc.SetTrailer(ctx, metadata.Pairs("caller", "<"+grpcmsgr.Identity(p)+">"))
			return handler(ctx, r)
		}))
	config := authority.Config("osd.1")
	m := start(t, msgr.Config{Dispatcher: server, Auth: mutualTLS(t, config)})
	secure, plain := server.NewGRPCServer(credentials.NewTLS(asServer(config))), server.NewGRPCServer(insecure.NewCredentials())
	healthpb.RegisterHealthServer(server, health.NewServer())
	metrics := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "this is ", r.URL.Path) })}
	for serve, on := range map[interface{ Serve(net.Listener) error }]net.Listener{
		secure: m.OtherProtocol(msgr.OpeningTLS), plain: m.OtherProtocol(msgr.OpeningHTTP2), metrics: m.OtherProtocols(),
	} {
		go func() { _ = serve.Serve(on) }()
	}
	t.Cleanup(func() {
		secure.Stop()
		plain.Stop()
		_ = metrics.Close()
	})
	return listen(t, m, anyPort)
}

func TestOnePortServesEveryClient(t *testing.T) {
	authority := authtest.NewAuthority(t)
	addr := serveEverything(t, authority)
	for caller, cc := range map[string]grpc.ClientConnInterface{
		"<>":      dialOld(t, addr, insecure.NewCredentials()),
		"<alice>": dialOld(t, addr, credentials.NewTLS(authority.Config("alice"))),
		"<bob>":   dialFrom(t, start(t, msgr.Config{Auth: mutualTLS(t, authority.Config("bob"))}), addr),
	} {
		var trailer metadata.MD
		_, err := healthpb.NewHealthClient(cc).Check(patient(t), &healthpb.HealthCheckRequest{}, grpc.Trailer(&trailer))
		require.NoError(t, err, caller)
		assert.Equal(t, []string{caller}, trailer["caller"])
		assert.NoError(t, converse(patient(t), cc, 900))
		assertCode(t, codes.ResourceExhausted, converse(patient(t), cc, 1000))
	}

	response, err := http.Get("http://" + addr + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Equal(t, "this is /metrics", string(body))
}

func TestPythonCallsTheSamePort(t *testing.T) {
	const python = "/usr/bin/python3"
	if exec.Command(python, "-c", "import grpc").Run() != nil {
		testenv.Missing(t, "python", "Debian's python3-grpcio is not installed")
	}
	authority, dir := authtest.NewAuthority(t), t.TempDir()
	own := authority.Issue("python")
	key, err := x509.MarshalPKCS8PrivateKey(own.PrivateKey)
	require.NoError(t, err)
	for name, block := range map[string]*pem.Block{
		"root": {Type: "CERTIFICATE", Bytes: authority.Root.Certificate[0]}, "cert": {Type: "CERTIFICATE", Bytes: own.Certificate[0]}, "key": {Type: "PRIVATE KEY", Bytes: key},
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(block), 0o600))
	}
	client := exec.CommandContext(patient(t), python, "testdata/client.py", serveEverything(t, authority), dir)
	client.Stderr = t.Output()
	output, err := client.Output()
	require.NoError(t, err)
	assert.Equal(t, "<> serving 3 echoes\n<python> serving 3 echoes\n", string(output))
}

// A fleet is three nodes that call each other all the time.
type fleet struct {
	t      *testing.T
	addrs  [3]string
	config func(node int) *tls.Config // nil in the clear

	stopLoad [3]func()

	lastID atomic.Int64
	ran    sync.Map // of each RPC's id
	// served counts RPCs by client, by server, and by whether they came by the messenger.
	served [3][3][2]atomic.Int64
}

func (f *fleet) note(ctx context.Context, server int) error {
	if _, hasRun := f.ran.LoadOrStore(metadata.ValueFromIncomingContext(ctx, "id")[0], true); hasRun {
		return status.Error(codes.DataLoss, "it has run twice")
	}
	client, _ := strconv.Atoi(metadata.ValueFromIncomingContext(ctx, "node")[0])
	way := 0
	if _, isOurs := grpcmsgr.PeerFromContext(ctx); isOurs {
		way = 1
	}
	f.served[client][server][way].Add(1)
	return nil
}

func (f *fleet) interceptors(node int) (grpc.UnaryServerInterceptor, grpc.StreamServerInterceptor) {
	unary := func(ctx context.Context, r any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if err := f.note(ctx, node); err != nil {
			return nil, err
		}
		return handler(ctx, r)
	}
	return unary, func(s any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		if err := f.note(stream.Context(), node); err != nil {
			return err
		}
		return handler(s, stream)
	}
}

func (f *fleet) credentials(node int) (ofServer, ofClient credentials.TransportCredentials) {
	if f.config == nil {
		return insecure.NewCredentials(), insecure.NewCredentials()
	}
	return credentials.NewTLS(asServer(f.config(node))), credentials.NewTLS(f.config(node))
}

// startOld starts a node on grpc-go, whose calls would fail during a restart unless they waited for ready.
func (f *fleet) startOld(node int) (stop func()) {
	unary, stream := f.interceptors(node)
	ofServer, ofClient := f.credentials(node)
	server, _ := serveOld(f.t, f.addrs[node], &service{}, grpc.Creds(ofServer), grpc.UnaryInterceptor(unary), grpc.StreamInterceptor(stream))
	f.load(node, func(addr string) grpc.ClientConnInterface {
		return dialOld(f.t, addr, ofClient, grpc.WithDefaultCallOptions(grpc.WaitForReady(true)), grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1, MaxDelay: 10 * time.Millisecond}, MinConnectTimeout: testenv.Patience,
		}))
	})
	return server.GracefulStop
}

// startNew starts a node as the manual says to.
func (f *fleet) startNew(node int) (stop func()) {
	unary, stream := f.interceptors(node)
	ofServer, ofClient := f.credentials(node)
	server := newServer(&service{}, grpcmsgr.UnaryInterceptor(unary), grpcmsgr.StreamInterceptor(stream))
	config := msgr.Config{Dispatcher: server}
	if f.config != nil {
		config.Auth = mutualTLS(f.t, f.config(node))
	}
	m := start(f.t, config)
	twin := serveHTTP2(f.t, server, ofServer, m.OtherProtocols())
	listen(f.t, m, f.addrs[node])
	f.load(node, func(addr string) grpc.ClientConnInterface {
		return dialFrom(f.t, m, addr, grpcmsgr.WithFallback(dialOld(f.t, addr, ofClient)), grpcmsgr.WithRestartWait(testenv.Patience))
	})
	return func() {
		assert.NoError(f.t, m.Shutdown(patient(f.t)))
		twin.GracefulStop()
	}
}

// load keeps a call and two kinds of stream going from a node to each of the others.
func (f *fleet) load(node int, dial func(addr string) grpc.ClientConnInterface) {
	var callers sync.WaitGroup
	var isOver atomic.Bool
	ctx := metadata.AppendToOutgoingContext(patient(f.t), "node", strconv.Itoa(node))
	for other, addr := range f.addrs {
		if other == node {
			continue
		}
		cc := dial(addr)
		for _, run := range []func(context.Context) error{
			func(ctx context.Context) error { return call(ctx, cc) },
			func(ctx context.Context) error { return converse(ctx, cc, 10<<10) },
			func(ctx context.Context) error { return download(ctx, cc, 10) },
		} {
			callers.Go(func() {
				for !isOver.Load() && !f.t.Failed() {
					err := run(metadata.AppendToOutgoingContext(ctx, "id", strconv.FormatInt(f.lastID.Add(1), 10)))
					assert.NoError(f.t, err, "from %d to %d", node, other)
				}
			})
		}
	}
	f.stopLoad[node] = func() {
		isOver.Store(true)
		callers.Wait()
	}
}

// settle waits for each pair's RPCs to flow: by the messenger if both have one, and otherwise by HTTP/2.
func (f *fleet) settle(isNew [3]bool) {
	for client := range isNew {
		for server := range isNew {
			served := &f.served[client][server][0]
			if isNew[client] && isNew[server] {
				served = &f.served[client][server][1]
			}
			goal := served.Load() + 10
			eventually(f.t, "RPCs flow", func() bool { return client == server || served.Load() > goal || f.t.Failed() })
		}
	}
}

func TestAFleetMovesOverAndBackWithNoFailedCall(t *testing.T) {
	authority := authtest.NewAuthority(t)
	for name, config := range map[string]func(int) *tls.Config{
		"in the clear": nil,
		"mutual TLS":   func(node int) *tls.Config { return authority.Config(fmt.Sprint("osd.", node), forOwnAddr) },
	} {
		t.Run(name, func(t *testing.T) {
			f, finder := &fleet{t: t, config: config}, start(t, msgr.Config{})
			for node := range f.addrs {
				f.addrs[node] = listen(t, finder, ownAddr)
			}
			require.NoError(t, finder.Close())
			var isNew [3]bool
			stops := [3]func(){f.startOld(0), f.startOld(1), f.startOld(2)}
			defer func() {
				for _, stop := range f.stopLoad {
					stop()
				}
			}()
			f.settle(isNew)
			for _, node := range []int{0, 1, 2, 0, 1, 2} {
				f.stopLoad[node]()
				stops[node]()
				if isNew[node] = !isNew[node]; isNew[node] {
					stops[node] = f.startNew(node)
				} else {
					stops[node] = f.startOld(node)
				}
				f.settle(isNew)
			}
		})
	}
}
