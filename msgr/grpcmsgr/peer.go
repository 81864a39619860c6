package grpcmsgr

import (
	"net"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// AuthInfo is the AuthInfo of each peer.Peer, at either end. Its security level is
// PrivacyAndIntegrity if the conn is encrypted, and otherwise NoSecurity.
type AuthInfo struct {
	credentials.CommonAuthInfo
	// Peer's Identity is the name that authentication verified, or empty.
	msgr.Peer
}

// AuthType returns the name of the method of authentication, such as "cephx".
func (a AuthInfo) AuthType() string { return a.Auth.String() }

// describePeer describes the other end of a conn that has opened.
func describePeer(conn *msgr.Conn) *peer.Peer {
	stats := conn.Stats()
	info := AuthInfo{Peer: stats.Peer}
	info.SecurityLevel = credentials.NoSecurity
	if info.Secure {
		info.SecurityLevel = credentials.PrivacyAndIntegrity
	}
	return &peer.Peer{
		Addr:      net.TCPAddrFromAddrPort(stats.Socket.Remote),
		LocalAddr: net.TCPAddrFromAddrPort(stats.Socket.Local),
		AuthInfo:  info,
	}
}
