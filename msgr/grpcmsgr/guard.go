package grpcmsgr

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
)

// approvalLife is how long a guard goes without checking the same certificate again.
const approvalLife = 10 * time.Second

var errBypassed = errors.New("it dropped or replaced the call option grpc.PerRPCCredentials, by which it is checked")

// A guard holds the fallback to what the messenger asks of a server that it dials. Anyone who
// can break a socket can make a client fall back, so that must gain them nothing.
type guard struct {
	addr      string
	needsTLS  bool
	verifier  *mtls.Auth // nil if the messenger has none
	authorize func(msgr.Peer) error

	approved   atomic.Pointer[approval]
	isBypassed atomic.Bool
}

type approval struct {
	leaf  *x509.Certificate // nil in the clear
	addr  string
	until time.Time
}

func newGuard(config msgr.Config, addr string) *guard {
	g := &guard{addr: addr, authorize: config.Authorize}
	var hasAuth, hasNone bool
	for _, auth := range config.Auth {
		isNone := auth.Method() == msgr.AuthNone().Method()
		hasAuth, hasNone = hasAuth || !isNone, hasNone || isNone
		if verifier, is := auth.(*mtls.Auth); is && g.verifier == nil {
			g.verifier = verifier
		}
	}
	g.needsTLS = hasAuth && (!hasNone || config.Mode == msgr.ModeSecure)
	return g
}

func (g *guard) hasChecks() bool { return g.needsTLS || g.authorize != nil }

func (g *guard) refuse(cause error) error {
	return withCode(codes.Unavailable, fmt.Errorf("grpcmsgr: the fallback to %s is not as safe as the messenger: %w: %w", g.addr, msgr.ErrAuth, cause))
}

// check says whether grpc-go's connection to a server may carry a call.
func (g *guard) check(server *peer.Peer) error {
	now := time.Now()
	next := approval{addr: server.Addr.String(), until: now.Add(approvalLife)}
	info, isTLS := server.AuthInfo.(credentials.TLSInfo)
	if len(info.State.PeerCertificates) > 0 {
		next.leaf = info.State.PeerCertificates[0]
	}
	if last := g.approved.Load(); last != nil && last.leaf == next.leaf && last.addr == next.addr && now.Before(last.until) {
		return nil
	}

	described := msgr.Peer{Name: msgr.Name{ID: -1}, Auth: msgr.AuthNone().Method(), Secure: isTLS, Dialled: true}
	var err error
	switch {
	case !isTLS:
		err = errors.New("it does not use credentials.NewTLS")
	case g.verifier != nil:
		described, err = g.verifier.VerifyServer(info.State, g.addr)
	case len(info.State.VerifiedChains) == 0:
		err = errors.New("it does not verify the server's certificate")
	}
	if err != nil && g.needsTLS {
		return err
	}
	if tcp, is := server.Addr.(*net.TCPAddr); is {
		described.Addr = unmapped(tcp)
	}
	if g.authorize != nil {
		if err := g.authorize(described); err != nil {
			return fmt.Errorf("%q is not authorized: %w", described.Identity, err)
		}
	}
	g.approved.Store(&next)
	return nil
}

// A pass is the per-RPC credentials of one attempt on the fallback. grpc-go asks for those
// once it has chosen a connection and before it sends a byte, which is the time to check it.
type pass struct {
	guard       *guard
	credentials callCredentials
	wasShown    atomic.Bool
	refused     atomic.Pointer[error]
}

func (p *pass) isNeeded() bool { return p.guard.hasChecks() || !p.credentials.isEmpty() }

func (*pass) RequireTransportSecurity() bool { return false }

func (p *pass) GetRequestMetadata(ctx context.Context, audience ...string) (map[string]string, error) {
	p.wasShown.Store(true)
	pairs, err := p.fetch(ctx, audience[0])
	if err != nil {
		p.refused.Store(&err)
	}
	return pairs, err
}

func (p *pass) fetch(ctx context.Context, audience string) (map[string]string, error) {
	if p.guard.hasChecks() {
		server, found := peer.FromContext(ctx)
		if !found {
			return nil, p.guard.refuse(errors.New("it does not say who its server is"))
		}
		if err := p.guard.check(server); err != nil {
			return nil, p.guard.refuse(err)
		}
	}
	md, err := p.credentials.fetch(ctx, audience)
	pairs := make(map[string]string, len(md))
	for key, values := range md {
		pairs[key] = values[0] // There is room for one, and servers take the first.
	}
	return pairs, err
}

// confirm follows an attempt that has left. If that was not checked, it is the last to leave.
func (p *pass) confirm() error {
	if !p.isNeeded() || p.wasShown.Load() {
		return nil
	}
	p.guard.isBypassed.Store(true)
	return p.guard.refuse(errBypassed)
}
