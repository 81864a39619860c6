package admin

import (
	"context"
	"maps"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
)

// ShowPeers has "msgrctl peers" and "msgrctl top" show the members of a set. It replaces any set
// of the same name, and nil removes that.
func (s *Server) ShowPeers(name string, set *peers.Set) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sets[name] = set; set == nil {
		delete(s.sets, name)
	}
}

func (s *Server) peerSets(context.Context, Args) (any, error) {
	s.mu.Lock()
	sets := maps.Clone(s.sets)
	s.mu.Unlock()

	type member struct {
		Set string `json:"set"`
		peers.PeerStats
	}
	members := []member{}
	for _, name := range slices.Sorted(maps.Keys(sets)) {
		for _, stats := range sets[name].Stats() {
			members = append(members, member{name, stats})
		}
	}
	return members, nil
}
