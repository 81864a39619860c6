package cephx

import (
	"maps"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// Caps returns the capabilities that our keyring gives a client, by service, such as
// "mon": "allow r". It returns nil for a key that has none, and for any other peer.
func Caps(peer msgr.Peer) map[string]string {
	if p, ok := peer.Proof.(*proof); ok {
		return maps.Clone(p.caps)
	}
	return nil
}

// A proof says that a peer holds the key of a name.
type proof struct{ caps map[string]string }

func (*proof) CheckName(msgr.Name) error { return nil }
