package msgr

import (
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// A Policy says what a conn does when its socket fails. A conn is lossless only
// if the policies at both ends are.
type Policy uint8

const (
	// LossyClient ends the conn.
	LossyClient Policy = iota
	// StatelessServer ends the conn. It is LossyClient's other end.
	StatelessServer
	// LosslessClient dials again at once, and replays.
	LosslessClient
	// StatefulServer keeps the session, and waits for the peer to dial again.
	// It is LosslessClient's other end.
	StatefulServer
	// LosslessPeer keeps the session, and whichever end has something to send
	// dials again. Two peers share one conn, whoever dials first.
	LosslessPeer
)

var policies = [...]struct {
	name string
	proto.Policy
}{
	LossyClient:     {"lossy-client", proto.Policy{Lossy: true}},
	StatelessServer: {"stateless-server", proto.Policy{Lossy: true, Server: true}},
	LosslessClient:  {"lossless-client", proto.Policy{}},
	StatefulServer:  {"stateful-server", proto.Policy{Server: true, Standby: true}},
	LosslessPeer:    {"lossless-peer", proto.Policy{Standby: true}},
}

func (p Policy) valid() bool { return int(p) < len(policies) }

// String returns the policy's name, such as "lossless-peer".
func (p Policy) String() string {
	if !p.valid() {
		return fmt.Sprintf("policy%d", uint8(p))
	}
	return policies[p].name
}
