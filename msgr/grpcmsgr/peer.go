package grpcmsgr

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
)

// AuthInfo is the AuthInfo of a peer.Peer, at either end, unless the conn has mutual TLS: then
// that is a credentials.TLSInfo. The security level of each is PrivacyAndIntegrity if the conn
// is encrypted, and otherwise NoSecurity.
type AuthInfo struct {
	credentials.CommonAuthInfo
	// Peer's Identity is the name that authentication verified, or empty.
	msgr.Peer
}

// AuthType returns the name of the method of authentication, such as "cephx".
func (a AuthInfo) AuthType() string { return a.Auth.String() }

// Identity returns the name that authentication verified for a peer, or "" if there is none.
// A certificate gives the same name whether it came by the messenger or by HTTP/2.
func Identity(p *peer.Peer) string {
	if p == nil {
		return ""
	}
	switch info := p.AuthInfo.(type) {
	case AuthInfo:
		return info.Identity
	case credentials.TLSInfo:
		return mtls.Identity(info.State)
	default:
		return ""
	}
}

// PeerFromContext returns all that the messenger knows of a handler's caller. It reports false
// for a call that came by HTTP/2.
func PeerFromContext(ctx context.Context) (msgr.Peer, bool) {
	if conn, found := ctx.Value(connKey{}).(*msgr.Conn); found {
		return conn.Peer(), true
	}
	return msgr.Peer{}, false
}

type connKey struct{}

// A peerCache describes the other end of a conn that has opened, as it is now. A lossless conn
// outlives its peer's process, and the next one may have another identity.
type peerCache struct {
	conn *msgr.Conn
	last atomic.Pointer[describedPeer]
}

type describedPeer struct {
	ours   msgr.Peer
	theirs peer.Peer
}

func (c *peerCache) get() *peer.Peer {
	last := c.last.Load()
	if last == nil || last.ours != c.conn.Peer() {
		stats := c.conn.Stats()
		last = &describedPeer{stats.Peer, peer.Peer{
			Addr:      net.TCPAddrFromAddrPort(stats.Socket.Remote),
			LocalAddr: net.TCPAddrFromAddrPort(stats.Socket.Local),
			AuthInfo:  authInfoOf(stats.Peer),
		}}
		c.last.Store(last)
	}
	return &last.theirs
}

func authInfoOf(p msgr.Peer) credentials.AuthInfo {
	common := credentials.CommonAuthInfo{SecurityLevel: credentials.NoSecurity}
	if p.Secure {
		common.SecurityLevel = credentials.PrivacyAndIntegrity
	}
	state, hasTLS := mtls.ConnectionState(p)
	if !hasTLS {
		return AuthInfo{CommonAuthInfo: common, Peer: p}
	}
	info := credentials.TLSInfo{CommonAuthInfo: common, State: state}
	if uris := state.PeerCertificates[0].URIs; len(uris) == 1 && uris[0].Scheme == "spiffe" && uris[0].Host != "" && uris[0].Path != "" {
		info.SPIFFEID = uris[0]
	}
	return info
}

// checkAuthority says whether a server may be called by the name that grpc.CallAuthority gave.
func checkAuthority(server credentials.AuthInfo, authority string) (err error) {
	switch info := server.(type) {
	case credentials.TLSInfo:
		host, _, hasNoPort := net.SplitHostPort(authority)
		if hasNoPort != nil {
			host = authority
		}
		err = info.State.PeerCertificates[0].VerifyHostname(host)
	case AuthInfo:
		if info.Auth != msgr.AuthNone().Method() {
			err = fmt.Errorf("%v proves no host's name", info.Auth)
		}
	}
	if err != nil {
		return withCode(codes.Unavailable, fmt.Errorf("grpcmsgr: the server is not certified as the authority %q: %w", authority, err))
	}
	return nil
}

func unmapped(addr *net.TCPAddr) netip.AddrPort {
	return netip.AddrPortFrom(addr.AddrPort().Addr().Unmap(), addr.AddrPort().Port())
}

// A targetAddr is a server's address before grpc-go has said which one it reached.
type targetAddr string

func (targetAddr) Network() string  { return "tcp" }
func (a targetAddr) String() string { return string(a) }

// A socketEnds is all of a net.Conn that grpc-go's authz interceptors use.
type socketEnds struct {
	net.Conn
	peer *peer.Peer
}

func (s socketEnds) LocalAddr() net.Addr  { return s.peer.LocalAddr }
func (s socketEnds) RemoteAddr() net.Addr { return s.peer.Addr }
