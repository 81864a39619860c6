package cephx

import (
	"fmt"
	"maps"
	"strconv"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// Caps returns the capabilities that our keyring gives to a peer's identity, by service,
// such as "mon": "allow r". It returns nil if there are none, or no such identity.
func Caps(peer msgr.Peer) map[string]string {
	if p, ok := peer.Proof.(*proof); ok {
		return maps.Clone(p.caps)
	}
	return nil
}

// A proof says that a peer holds the key of a name.
type proof struct {
	holder entityName
	caps   map[string]string
}

func (p *proof) CheckName(name msgr.Name) error { return p.holder.checkClaim(name) }

// checkClaim refuses to let the holder of n's key pass for another of Ceph's kinds of daemon,
// or for another daemon of its kind. Anyone may be a client.
func (n entityName) checkClaim(claim msgr.Name) error {
	kind := service(claim.Type)
	if kind == serviceClient || serviceNames[kind] == "" {
		return nil
	}
	// Only an OSD must be named by its number. That of mon.a is a rank, which may change.
	_, err := strconv.ParseUint(n.id, 10, 64)
	numbered := err == nil || kind == serviceOSD && n.id != ""
	if kind != n.service || numbered && claim.ID >= 0 && n.id != strconv.FormatInt(claim.ID, 10) {
		return fmt.Errorf("cephx: the key of %v is not that of %v, which Config.Name claims", n, claim)
	}
	return nil
}
